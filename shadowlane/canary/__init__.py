"""A staged rollout: some users get the new version, which is judged against the primary."""

from shadowlane.features import Commands, Doctor, Eraser, Feature, Gateway, Hub, Jobs, Rollouts


class CanaryFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.canary import commands

        return commands

    def doctor(self) -> Doctor:
        from shadowlane.canary import doctor

        return Doctor(live_agents=doctor.live_agents)

    def hub(self) -> Hub:
        from shadowlane.canary import metrics, pages, routes, writes

        return Hub(
            [routes.router, pages.router],
            pages.NAVIGATION,
            panels=pages.panels,
            metrics=metrics.collect,
            observe_runs=writes.observe_runs,
        )

    def jobs(self) -> Jobs:
        from shadowlane.canary import conditions, jobs

        return Jobs([jobs.canary_step], alerts=conditions)

    def gateway(self) -> Gateway:
        from shadowlane.canary import gateway

        return gateway

    def rollouts(self) -> Rollouts:
        from shadowlane.canary import standing

        return standing

    def eraser(self) -> Eraser:
        from shadowlane.canary import erasing

        return Eraser(stored=erasing.from_redis)


FEATURE = CanaryFeature()
