"""The reverse proxy before the primary: it forwards, samples, mirrors and routes the canary."""

from gateway._server import serve

__all__ = ["serve"]
