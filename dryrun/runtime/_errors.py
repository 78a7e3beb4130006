from types import SimpleNamespace

from shadow_core.errors import ShadowlaneError


class SideEffectBlocked(PermissionError, ShadowlaneError):
    """A shadow process tried to change something outside any declared tool."""


class NotOnTape(LookupError):
    """A read missed the tape in a replay that allows no live reads."""


class InjectedStatus(Exception):
    """A drill's HTTP failure, with the attributes that retry code tends to look at."""

    def __init__(self, status_code: int, reason: str) -> None:
        super().__init__(f"{status_code} {reason}")
        self.status_code = self.status = status_code
        self.response = SimpleNamespace(status_code=status_code, text=reason, headers={})


class RunStopped(BaseException):
    """Unwinds a replay that is past its deadline or a cap.

    It is no Exception, because an agent that retries on any Exception would spin for ever.
    """
