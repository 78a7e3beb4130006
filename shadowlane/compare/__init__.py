"""The diff and the gate on files of transcripts, with no server."""

from shadowlane.features import Commands, Feature


class CompareFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.compare import commands

        return commands

    def eraser(self) -> None:
        """It keeps nothing."""


FEATURE = CompareFeature()
