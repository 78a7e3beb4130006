"""The conversations behind a result: one way to keep them, and one way to open them."""

from shadowlane.features import Commands, Eraser, Feature, Hub, Worker


class ExamplesFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.examples import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.examples import pages, routes

        return Hub([routes.router, pages.router])

    def worker(self) -> Worker:
        from shadowlane.examples import worker

        return worker

    def eraser(self) -> Eraser:
        from shadowlane.examples import erasing

        return Eraser(erasing.from_files, erasing.from_redis)


FEATURE = ExamplesFeature()
