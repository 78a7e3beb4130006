"""Tells people when a shadow process could change something real, or has tried to."""

from shadowlane.features import Feature, Holds, Hub, Jobs


class SafetyFeature(Feature):
    def hub(self) -> Hub:
        from shadowlane.safety import metrics, pages

        return Hub(panels=pages.panels, metrics=metrics.collect)

    def jobs(self) -> Jobs:
        from shadowlane.safety import conditions

        return Jobs(alerts=conditions)

    def holds(self) -> Holds:
        from shadowlane.safety import holds

        return holds

    def eraser(self) -> None:
        """It keeps the names of tools and hosts."""


FEATURE = SafetyFeature()
