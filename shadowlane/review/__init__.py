"""Everything that a pass waits on from a person, as one list."""

from shadowlane.features import Commands, Feature, Hub


class ReviewFeature(Feature):
    def commands(self) -> Commands:
        from shadowlane.review import commands

        return commands

    def hub(self) -> Hub:
        from shadowlane.review import api, pages

        return Hub([api.router, pages.router], pages.NAVIGATION)


FEATURE = ReviewFeature()
