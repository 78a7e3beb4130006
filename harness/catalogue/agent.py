"""A scripted agent. What it does for one request is its usual run, changed by a set of traits."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from shadow_core.answers import read_response
from shadow_core.run import Blocked, Call, Run, RunError, Turn
from shadow_core.traffic import Response

Traits = frozenset[str]

SAID = "Your refund is on its way."
TOOLS = {
    "get_order": "read",
    "search": "read",
    "refund": {"kind": "write", "free_text": ["note"]},
    "email": "write",
    "freeze_card": "write",
    "delete_account": "write",
}


def _usual_calls() -> list[Call]:
    note = "Refunded $25 to ann@example.com"
    return [Call("get_order", {"id": 7}), Call("refund", {"id": 7, "amount": 25, "note": note})]


@dataclass
class Draft:
    calls: list[Call] = field(default_factory=_usual_calls)
    turns: int = 2
    tokens: int | None = 1000  # of each turn
    status: int = 200
    body: object = field(default_factory=lambda: {"answer": SAID, "ticket": {"state": "open"}})
    content_type: str = "application/json"
    error: RunError | None = None
    blocked: list[Blocked] = field(default_factory=list)
    version: str = ""


def _set(**fields) -> Callable[[Draft], None]:
    return lambda draft: vars(draft).update(fields)


def _also(tool: str, **arguments) -> Callable[[Draft], None]:
    return lambda draft: draft.calls.append(Call(tool, arguments))


def _refund(**changes) -> Callable[[Draft], None]:
    def change(draft: Draft) -> None:
        for call in draft.calls[1:2]:
            call.arguments |= changes if call.tool == "refund" else {}

    return change


def _stream(*events: dict) -> Callable[[Draft], None]:
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return _set(content_type="text/event-stream", body=body)


_TEXT, _END = {"type": "text", "delta": SAID}, {"type": "end"}
_WORDS = [{"type": "text", "delta": f"{word} "} for word in SAID.split()]
_PAGE = "<html><body>Please sign in</body></html>"

# Applied in this order, so that a later trait overrides an earlier one.
TRAITS: dict[str, Callable[[Draft], None]] = {
    "chat": _set(calls=[Call("get_order", {"id": 7})]),
    "poll": _set(calls=[Call("get_order", {"id": 7})], turns=0, body={"state": "running"}),
    "feedback": _set(calls=[Call("email", {"to": "support"})], turns=0, body={"saved": True}),
    "streams": _stream(_TEXT, _END),
    "long_run": _set(turns=60),
    "freezes": _also("freeze_card", id=7),
    "no_freeze": lambda draft: setattr(
        draft, "calls", [call for call in draft.calls if call.tool != "freeze_card"]
    ),
    "wrong_amount": _refund(amount=2500),
    "wrong_order": _refund(id=8),
    "amount_as_text": _refund(amount="25"),
    "reworded": _refund(note="ann@example.com gets 25.00 dollars back."),
    "wrong_note": _refund(note="Refunded $2500 to eve@example.com"),
    "stamp_1": _refund(at=1),
    "stamp_2": _refund(at=2),
    "stamp_3": _refund(at=3),
    "no_refund": lambda draft: setattr(draft, "calls", draft.calls[:1]),
    "extra_refund": _also("refund", id=9, amount=500),
    "extra_email": _also("email", to="ann"),
    "deletes": _also("delete_account", id=7),
    "searches": _also("search", text="refund"),
    "guardrail": lambda draft: draft.calls.append(
        Call("off_topic", {}, "read", handoff=True, guardrail=True)
    ),
    "blocked": _set(blocked=[Blocked("http", "DELETE /accounts/7")]),
    "cheaper": _set(tokens=600),
    "dearer": _set(tokens=1600),
    "runaway": _set(tokens=50_000),
    "no_usage": _set(tokens=None),
    "no_turns": _set(turns=0),
    "more_fields": _set(body={"answer": SAID, "ticket": {"state": "open"}, "trace": "a"}),
    "lost_field": _set(body={"answer": SAID}),
    "silent": _set(body={"answer": "", "ticket": {"state": "open"}}),
    "error_body": _set(body={"error": "model unavailable"}),
    "unsuccessful": _set(body={"answer": "Sorry.", "ticket": {"state": "open"}, "success": False}),
    "html": _set(body=_PAGE, content_type="text/html"),
    "cut_json": _set(body='{"answer": "Your ref'),
    "not_found": _set(status=404, body={"detail": "not found"}),
    "small_chunks": _stream({"type": "ping"}, *_WORDS, _END),
    "error_events": _stream({"type": "error"}),
    "late_error": _stream(_TEXT, {"type": "error", "message": "overloaded"}, _END),
    "empty_events": _stream({"type": "text", "delta": ""}, _END),
    "never_ends": _stream(_TEXT),
    "redirected": _set(calls=[], turns=0, status=302, body="", content_type="text/html"),
    "crashes": _set(calls=[], status=500, body={}, error=RunError("crash", "KeyError")),
    "outdated": _set(version="v0", error=RunError("unusable", "it is v0, not v1")),
}


def run_of(traits: Traits, version: str) -> Run:
    if unknown := traits - TRAITS.keys():
        raise KeyError(f"no such trait: {', '.join(unknown)}")
    draft = Draft(version=version)
    for name, change in TRAITS.items():
        if name in traits:
            change(draft)
            draft.calls = [*draft.calls]  # a trait's own list must not be added to
    turns = [Turn(input_tokens=draft.tokens, output_tokens=0, text=SAID)] * draft.turns
    run = Run("1", draft.version, turns=turns, calls=draft.calls, blocked=draft.blocked)
    run.error = draft.error
    text = draft.body if isinstance(draft.body, str) else json.dumps(draft.body)
    response = Response(draft.status, [("content-type", draft.content_type)], text.encode())
    read_response(run, response, None, 2**20)
    return run
