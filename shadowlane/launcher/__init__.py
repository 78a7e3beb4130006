"""Starts shadow agents from a folder or a git ref, behind the wall, on free ports."""

from shadowlane.features import Commands, Feature


class LauncherFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.launcher import commands

        return commands


FEATURE = LauncherFeature()
