"""What a shadow process does with a request that is no replay: users are refused."""

import re
from collections.abc import Mapping

from dryrun.runtime._process import log, process
from dryrun.runtime._recorder import current_run
from dryrun.safety.own_requests import OWN_HEADER, own_mark
from shadow_core.replay import TOKEN_HEADER
from shadow_core.tokens import matches

REFUSAL = "this is a shadow process, whose writes never run: send users to the primary"

_PROBES = ("kube-probe/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC", "Consul Health Check")
_HEALTH = r"_?health(?:z|[-_]?checks?)?"
_STATES = r"livez?|liveness|alive|readyz?|readiness|startupz?|started|ping|heartbeat|metrics"
_PATH = re.compile(
    rf"(?:/(?:api|v\d+|-|_|_ah|internal|actuator|system))*"
    rf"(?:/(?:{_HEALTH}(?:/[a-z_-]+)?|{_STATES}|status|up|ok|ht|version))?/?"
    rf"|(?:/[a-z_-]+)(?:/v\d+)?/(?:{_HEALTH}|livez|readyz)/?",
    re.IGNORECASE,
)


def is_health_check(method: str, path: str, has_query: bool, user_agent: str) -> bool:
    if method not in ("GET", "HEAD"):
        return False
    if user_agent.startswith(_PROBES):
        return True
    return bool(_PATH.fullmatch(path)) and not (has_query and not path.strip("/"))


def refuses(method: str, path: str, has_query: bool, headers: Mapping[str, str]) -> bool:
    """Whether a shadow process must turn the request away. A user would be told of false writes."""
    run = current_run.get()
    if process.intercept is not None or (run and not run.closed):  # a test, or a replay's own
        return False
    if is_health_check(method, path, has_query, headers.get("user-agent", "")):
        return False
    if matches(headers.get(OWN_HEADER), own_mark()):
        return False
    if (token := process.settings.token) and matches(headers.get(TOKEN_HEADER), token):
        return False
    note_refusal()
    return True


def note_refusal() -> None:
    if process.count("refused_requests") == 1:
        log.warning("refused a request that is no replay and no health check: %s", REFUSAL)
