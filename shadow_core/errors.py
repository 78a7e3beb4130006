class ShadowlaneError(Exception):
    """A problem whose message tells a user the cause, so it is shown without a traceback."""


class ConfigError(ShadowlaneError):
    """A config file, flag or environment variable is wrong."""


class RecordError(ShadowlaneError):
    """A record is malformed, or past a limit."""


class NewerFormatError(RecordError):
    """A record was written by a later release."""
