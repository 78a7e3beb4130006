"""Judges candidates on captured traffic, and looks after the archive that holds it."""

from shadowlane.features import Commands, Doctor, Eraser, Feature, Hub


class BacktestFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.backtest import commands

        return commands

    def doctor(self) -> Doctor:
        from shadowlane.backtest import doctor

        return Doctor(lines=doctor.lines)

    def hub(self) -> Hub:
        from shadowlane.backtest import metrics, pages, passes, routes

        return Hub(
            [routes.router, pages.router],
            pages.NAVIGATION,
            metrics=metrics.collect,
            passing=passes.passing,
        )

    def eraser(self) -> Eraser:
        from shadowlane.backtest import erasing

        return Eraser(files=erasing.from_files, stored=erasing.from_redis)


FEATURE = BacktestFeature()
