"""Starts shadow agents from a folder or a git ref, behind the wall, on free ports."""

from shadowlane.features import Commands, Eraser, Feature


class LauncherFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.launcher import commands

        return commands

    def eraser(self) -> Eraser:
        from shadowlane.launcher import erasing

        return Eraser(files=erasing.from_files)


FEATURE = LauncherFeature()
