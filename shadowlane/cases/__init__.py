"""Exports comparisons as cases, and runs cases on a shadow agent, once or as smoke runs."""

from shadowlane.features import Commands, Eraser, Feature, Hub, Jobs


class CasesFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.cases import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.cases import metrics, pages, routes

        routers = [routes.router, pages.router]
        return Hub(routers, pages.NAVIGATION, panels=pages.panels, metrics=metrics.collect)

    def jobs(self) -> Jobs:
        from shadowlane.cases import conditions, jobs

        return Jobs([jobs.smoke], alerts=conditions)

    def eraser(self) -> Eraser:
        from shadowlane.cases import erasing

        return Eraser(files=erasing.from_files, stored=erasing.from_redis)


FEATURE = CasesFeature()
