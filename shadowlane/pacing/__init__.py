"""`mirror.sample: auto`, which replays only what the verdict needs, and what a `wait` will cost."""

from shadowlane.features import Feature, Worker


class PacingFeature(Feature):
    def worker(self) -> Worker:
        from shadowlane.pacing import worker

        return worker

    def eraser(self) -> None:
        """It keeps rates, and short digests for an hour."""


FEATURE = PacingFeature()
