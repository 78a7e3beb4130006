"""The part of Shadowlane that runs inside an agent.

In a live process it records what the agent does. In a shadow process it replays the primary's
tool results and holds every write back.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dryrun._instrument import instrument, replay_logins
from dryrun.runtime._errors import SideEffectBlocked
from dryrun.runtime._process import is_shadow
from dryrun.runtime._recorder import hold, turn
from dryrun.serve._asgi import Middleware
from dryrun.tools._decorators import read, state, write

if TYPE_CHECKING:
    from dryrun.serve._entries import entry
    from dryrun.serve._wsgi import WSGIMiddleware
    from dryrun.tools._taped_values import now, uuid4
    from dryrun.tools._users import user

# Loaded at first use, so that an agent pays only for what it uses.
_LATER = {
    "WSGIMiddleware": "serve._wsgi",
    "entry": "serve._entries",
    "now": "tools._taped_values",
    "user": "tools._users",
    "uuid4": "tools._taped_values",
}

__all__ = [
    "Middleware",
    "SideEffectBlocked",
    "WSGIMiddleware",
    "entry",
    "hold",
    "instrument",
    "is_shadow",
    "now",
    "read",
    "replay_logins",
    "state",
    "turn",
    "user",
    "uuid4",
    "write",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATER})


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'dryrun' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"dryrun.{_LATER[name]}"), name)
    return globals()[name]
