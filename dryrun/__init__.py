"""The part of Shadowlane that runs inside an agent.

In a live process it records what the agent does. In a shadow process it replays the primary's
tool results and holds every write back.
"""

from dryrun._asgi import Middleware
from dryrun._decorators import read, state, write
from dryrun._errors import SideEffectBlocked
from dryrun._instrument import instrument
from dryrun._process import is_shadow
from dryrun._recorder import hold, turn
from dryrun._wsgi import WSGIMiddleware

__all__ = [
    "Middleware",
    "SideEffectBlocked",
    "WSGIMiddleware",
    "hold",
    "instrument",
    "is_shadow",
    "read",
    "state",
    "turn",
    "write",
]
