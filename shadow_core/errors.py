class ShadowlaneError(Exception):
    """A problem whose message tells a user the cause, so it is shown without a traceback."""


class ConfigError(ShadowlaneError):
    """A config file, flag or environment variable is wrong."""


class RecordError(ShadowlaneError):
    """A record is malformed, or past a limit."""


class NewerFormatError(RecordError):
    """A record was written by a later release."""


class MovedOn(ShadowlaneError):
    """A person's action was offered for a state that no longer holds, so it was not taken."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} since that page was shown, so nothing was changed")
