"""Alerts: conditions are polled, and each receiver is told what has changed."""

from shadowlane.features import Commands, Feature, Hub, Jobs


class AlertsFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.alerts import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.alerts import metrics, pages, routes

        return Hub([routes.router], panels=pages.panels, metrics=metrics.collect)

    def jobs(self) -> Jobs:
        from shadowlane.alerts import jobs

        return Jobs([jobs.watch_alerts, jobs.deliver_alerts])

    def eraser(self) -> None:
        """Alerts hold names and counts."""


FEATURE = AlertsFeature()
