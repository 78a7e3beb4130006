"""Everything that a pass waits on from a person, as one list, and blind review in `labels`."""

from shadowlane.features import Commands, Eraser, Feature, Heard, Hub, Worker


class ReviewFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.review import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.review import api, pages
        from shadowlane.review.labels import api as labels_api, metrics, pages as labels_pages

        return Hub(
            [api.router, pages.router, labels_api.router, labels_pages.router],
            pages.NAVIGATION,
            panels=labels_pages.panels,
            comparison_panels=labels_pages.comparison_panels,
            metrics=metrics.collect,
        )

    def worker(self) -> Worker:
        from shadowlane.review.labels import worker

        return worker

    def heard(self) -> Heard:
        from shadowlane.review.labels import store

        return store

    def eraser(self) -> Eraser:
        from shadowlane.review import erasing

        return Eraser(stored=erasing.from_redis)


FEATURE = ReviewFeature()
