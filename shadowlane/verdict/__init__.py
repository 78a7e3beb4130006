"""The live verdict: from the stored evidence to `check`, the API, metrics and alerts."""

from shadowlane.features import Commands, Feature, Hub, Jobs


class VerdictFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.verdict import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.verdict import api, flagger, metrics

        return Hub([api.router, flagger.router], metrics=metrics.collect)

    def jobs(self) -> Jobs:
        from shadowlane.verdict import conditions

        return Jobs(alerts=conditions)

    def eraser(self) -> None:
        """It only reads the store's evidence."""


FEATURE = VerdictFeature()
