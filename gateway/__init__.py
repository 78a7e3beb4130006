"""The reverse proxy before the primary: it forwards, samples, mirrors and routes the canary."""

__all__: list[str] = []
