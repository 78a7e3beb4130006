"""A read that runs for real may be refused only because a replay's secrets are stand-ins."""

import json
import re
from collections.abc import Sequence

from shadow_core.record import Json
from shadow_core.run import Call, Run
from shadow_core.secret_names import PLACEHOLDER
from shadow_core.secret_shapes import STAND_IN
from shadow_worker._trials import Weighed

_REFUSAL = re.compile(
    r"\b40[13]\b|unauthori[sz]ed|authenticat|forbidden|denied|(?:invalid|bad|expired|incorrect"
    r"|malformed|wrong)[ _-]?(?:\w+[ _-])?(?:token|key|credential|password|auth|jwt)",
    re.IGNORECASE,
)
_OF_AN_ERROR = frozenset({"error", "errors", "detail", "message", "status", "status_code", "code"})
_LONGEST_ERROR = 120  # characters of a text that a tool returns in place of raising


def is_spoilt_by_a_stand_in(weighed: Weighed) -> bool:
    """Whether a shadow went on from a refusal that production would not have met.

    A wrong write that the candidate had made by then is its own, so that request still counts.
    """
    listed, comparison = weighed.reference.stand_ins, weighed.evidence.comparison
    ours = _first_refused(weighed.candidate, listed)
    if ours is None and _first_refused(weighed.control, listed) is None:
        return False
    before = {at for at in comparison.effects(comparison.candidate) if ours is None or at < ours}
    steps = comparison.candidate_diff.steps
    return not any(step.shadow in before and step.status in ("extra", "changed") for step in steps)


def _first_refused(run: Run | None, listed: Sequence[str]) -> int | None:
    """The code may have put the secret from an earlier result into its client."""
    calls = run.calls if run else []
    for index, call in enumerate(calls):
        if call.source == "live" and not call.delegated and _REFUSAL.search(_text(_error(call))):
            given = _text([call.arguments, *(each.result for each in calls[:index])])
            if STAND_IN.search(given) or any(each in given for each in (PLACEHOLDER, *listed)):
                return index
    return None


def _error(call: Call) -> Json:
    if call.raised:
        return [call.raised.type, call.raised.message]
    result = call.result
    is_error = isinstance(result, dict) and result.keys() <= _OF_AN_ERROR
    is_short = isinstance(result, str) and len(result) <= _LONGEST_ERROR
    return result if call.outcome != "ok" or is_error or is_short else None


def _text(value: Json) -> str:
    return json.dumps(value, default=str)
