"""What changed in the model requests, and which of those changes causes a finding."""

from shadowlane.features import Commands, Eraser, Feature, Hub, Worker


class ExplainFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.explain import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.explain import pages, routes

        return Hub([routes.router], panels=pages.panels)

    def worker(self) -> Worker:
        from shadowlane.explain import worker

        return worker

    def eraser(self) -> Eraser:
        from shadowlane.explain import erasing

        return Eraser(stored=erasing.from_redis)


FEATURE = ExplainFeature()
