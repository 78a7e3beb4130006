"""Replays a share of the compared requests once more, with faults in their tools."""

from shadowlane.features import Commands, Eraser, Feature, Hub, Worker


class DrillsFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.drills import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.drills import metrics, pages, routes

        return Hub([routes.router], panels=pages.panels, metrics=metrics.collect)

    def worker(self) -> Worker:
        from shadowlane.drills import worker

        return worker

    def eraser(self) -> Eraser:
        from shadowlane.drills import erasing

        return Eraser(stored=erasing.from_redis)


FEATURE = DrillsFeature()
