import hmac
import os


def token() -> str | None:
    """The secret that agents, roles and the command line share."""
    return os.environ.get("SHADOWLANE_TOKEN", "").strip() or None


def ingest_token() -> str | None:
    """A secret that lets an agent send runs and read nothing."""
    return os.environ.get("SHADOWLANE_INGEST_TOKEN", "").strip() or None


def matches(given: str | None, expected: str | None) -> bool:
    if not given or not expected:
        return False
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))
