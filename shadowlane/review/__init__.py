"""Everything that a pass waits on from a person, as one list, and blind review in `labels`."""

from typing import TYPE_CHECKING

from shadowlane.features import Commands, Feature, Heard, Hub, Worker

if TYPE_CHECKING:
    from typer import Typer


class ReviewFeature(Feature):
    def commands(self) -> Commands:
        return self

    def register(self, app: "Typer") -> None:
        from shadowlane.review import commands
        from shadowlane.review.labels import commands as labelling

        commands.register(app)
        labelling.register(app)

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


FEATURE = ReviewFeature()
