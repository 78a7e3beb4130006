"""Why a request was not compared."""

from collections.abc import Mapping

from diffing import TrafficStatus

SHADOWS_ANSWERED = "shadows_answered_"  # and their status

# Requests that nobody meant to compare, which therefore leave no gap in the evidence.
_CHOSEN = {
    "not_sampled": "outside mirror.sample",
    "paced": "the verdict did not need them (mirror.sample: auto)",
    "excluded": "left out by the include and exclude rules",
    "websocket": "WebSockets are not mirrored",
    "canary": "served by the new version",
    "erased": "their conversation was erased while they waited",
    "paused": "shadowing was paused",
    "primary_only": "judge.primary_only is set, so nothing is replayed",
    "no_candidate": "the config has no candidate, so traffic is only captured",
    "bad_request": "not valid HTTP, so it never reached the primary",
    "refused_by_primary": "the primary answered with an error, and neither version ran the agent",
    "client_left": "the client left before the response ended, as when a user presses Stop",
    "no_agent": "a GET, HEAD or OPTIONS for which no version ran the agent, such as a status poll",
    "opens_session": "a request that only opens a session, for which no version ran the agent",
    "no_own_pause": (
        "they resume a pause that a shadow did not make, which counts at the request that paused"
    ),
    "not_a_turn": "a request to the model's API that is no turn, such as for embeddings",
    "other_model": "a request for another model than primary.model",
}
_MISSED = {
    "body_too_large": "a body was over mirror.max_body",
    "queue_full": "the mirror's queue was full, because Redis or the hub was away or slow",
    "too_many_open": (
        "too many bytes of requests were open at once; raise gateway.max_captured or max_buffered"
    ),
    "primary_unreachable": "the gateway could not reach the primary",
    "primary_timeout": "the primary did not answer in time",
    "primary_broken": "the primary's response broke off",
    "shutdown": "the gateway stopped before the response ended",
    "gateway_error": "a bug in the gateway; its log has the traceback",
    "body_unread": "the primary answered before the request's body had arrived",
    "hub_refused": "the hub refused what the primary mirrored; raise hub.max_body",
    "mirror_error": "a bug in the primary's mirroring; its log has the traceback",
    "backlog_full": "the backlog was full; add workers or lower mirror.sample",
    "trimmed": "something other than Shadowlane deleted them from the stream",
    "too_old": "they waited longer than worker.max_age; add workers or lower mirror.sample",
    "budget_spent": "worker.tokens_per_day was spent; raise it or lower mirror.sample",
    "primary_not_instrumented": "the primary recorded nothing; wrap its app in dryrun.Middleware",
    "primary_crashed": (
        "the primary's server or a proxy answered with a 5xx, as after an unhandled exception; "
        "see the primary's log"
    ),
    "no_primary_run": "the primary's run never arrived; check its SHADOWLANE_HUB and token",
    "runs_full": "the primary's run was evicted; add workers or raise retention.runs_bytes",
    "primary_exited": "the primary exited before the hub had taken them",
    "primary_run_cut_short": "the primary's run was past a recording limit",
    "nothing_recorded": (
        "neither run recorded a turn or a tool call; call dryrun.instrument(), "
        "or list paths that do not run the agent in mirror.exclude"
    ),
    "credentials_refused": (
        "the shadow agents refused or redirected the request, as they do when its credentials are "
        "missing or expired; "
        "use @dryrun.user or dryrun.replay_logins(), or set candidate.headers and control.headers; "
        "if they need a body's secret as it was sent, add `mirror: {keep_fields: [NAME]}`"
    ),
    f"{SHADOWS_ANSWERED}4xx": (
        "both shadow agents gave the status in this name before the agent ran, so they lack "
        "something that the primary had, such as a session in its memory or a request's signature; "
        "the worker's log has their answer; declare a store with dryrun.state.store"
    ),
    "stand_in_refused": (
        "a read missed the tape and ran for real, and its service refused the stand-in for a "
        "secret; let the read fetch its own credentials, or add `mirror: {keep_fields: [NAME]}`"
    ),
    "hosted_tool": "they would write through a provider's own tools or stored conversations",
    "rate_limited": "the model's API refused the replay with 429; set worker.rate",
    "primary_failed": "the primary model answered with a 5xx",
    "unreadable_request": "the request to the model could not be parsed",
    "unreadable_response": "the primary model's response could not be parsed",
    "not_replayable": "the request cannot be put to the candidate model",
    "envelope_too_large": "the request and its tape were too large for the middleware",
    "no_reference": "in a backtest, the control failed where it stood in for an earlier primary",
    "pause_missing": (
        "they resume a pause, the candidate could not go on from the primary's, and its own was "
        "not to be had; set mirror.conversation so that both requests are sampled, and "
        "worker.max_age to as long as approvals take"
    ),
    "uncovered_tool": "a tool that dryrun does not cover would have run for real; declare it",
    "unlisted_model": "the primary asked an endpoint that is no known model; see model_endpoints",
    "too_large_to_diff": "the primary's run was past diff.max_calls or diff.max_values",
    "too_many_turns": "the primary took more turns than worker.max_turns lets a replay take",
    "corrupt": "the stream entry or the primary's run was unreadable, and was set aside",
    "newer_format": "a later release wrote them, and they were set aside; upgrade the workers",
    "kept_failing": "no worker finished them in worker.max_attempts, and they were set aside",
}
# These hide no run of the candidate that is likelier to be harmful than the rest. Every other gap
# may: a large or slow request is where a candidate goes wrong.
_HARMLESS = frozenset({
    "queue_full", "primary_unreachable", "shutdown", "backlog_full", "trimmed", "too_old",
    "budget_spent", "primary_not_instrumented", "no_primary_run", "nothing_recorded",
    "newer_format", "primary_crashed", "runs_full", "primary_exited",
})  # fmt: skip
SKIP_REASONS = _CHOSEN | _MISSED


def explain_skip(reason: str) -> str:
    if reason.startswith(SHADOWS_ANSWERED):
        reason = f"{SHADOWS_ANSWERED}4xx"
    return SKIP_REASONS.get(reason, reason.replace("_", " "))


def against_coverage(skipped: Mapping[str, int]) -> dict[str, int]:
    return {reason: count for reason, count in skipped.items() if reason not in _CHOSEN}


def against_a_pass(skipped: Mapping[str, int]) -> dict[str, int]:
    """Those that depend on the request, and so count as harmful until a person accepts them."""
    return {why: count for why, count in against_coverage(skipped).items() if why not in _HARMLESS}


def note_skips(status: TrafficStatus, skipped: Mapping[str, int]) -> None:
    """Tell the gate of all skips so far. `status.compared` must be up to date."""
    status.skipped, status.unknown = against_coverage(skipped), against_a_pass(skipped)
    status.skip_causes = {reason: explain_skip(reason) for reason in status.skipped}
    status.sampled = status.compared + sum(status.skipped.values())
