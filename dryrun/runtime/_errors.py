from shadow_core.errors import ShadowlaneError


class SideEffectBlocked(PermissionError, ShadowlaneError):
    """A shadow process tried to change something outside any declared tool."""


class NotOnTape(LookupError):
    """A read missed the tape in a replay that allows no live reads."""


class RunStopped(BaseException):
    """Unwinds a replay that is past its deadline or a cap.

    It is no Exception, because an agent that retries on any Exception would spin for ever.
    """
