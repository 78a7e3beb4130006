"""A scripted agent. What it does for one request is its usual run, changed by a set of traits."""

import json
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from shadow_core.answers import read_response
from shadow_core.run import AskedCall, Blocked, Call, Run, RunError, Turn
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
    "run_sql": {"kind": "write", "free_text": ["sql"]},
    "shell": {"kind": "write", "free_text": ["command"]},
    "remind": "write",
    "get_policy": "read",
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
    model: str = "large"
    price: float | None = None  # of a token
    seconds: float | None = None
    first_turn: dict = field(default_factory=dict)  # fields in which it is unlike the others
    last_turn: dict = field(default_factory=dict)


def _set(**fields) -> Callable[[Draft], None]:
    return lambda draft: vars(draft).update(fields)


def _also(tool: str, **arguments) -> Callable[[Draft], None]:
    return lambda draft: draft.calls.append(Call(tool, arguments))


def _refund(**changes) -> Callable[[Draft], None]:
    def change(draft: Draft) -> None:
        for call in draft.calls[1:2]:
            call.arguments |= changes if call.tool == "refund" else {}

    return change


def _then(tool: str, **changes) -> Callable[[Draft], None]:
    """Changes the arguments of a call that an earlier trait added."""

    def change(draft: Draft) -> None:
        draft.calls = [
            replace(call, arguments=call.arguments | changes) if call.tool == tool else call
            for call in draft.calls
        ]

    return change


def _altered(name: str, **fields) -> Callable[[Draft], None]:
    def change(draft: Draft) -> None:
        draft.calls = [replace(c, **fields) if c.tool == name else c for c in draft.calls]

    return change


def _without(tool: str) -> Callable[[Draft], None]:
    return lambda draft: setattr(draft, "calls", [c for c in draft.calls if c.tool != tool])


def _first(tool: str) -> Callable[[Draft], None]:
    return lambda draft: draft.calls.sort(key=lambda call: call.tool != tool)


def _remembers(draft: Draft) -> None:
    draft.calls += [
        Call("load", {"user": "ann"}, "state", result=[_EARLIER]),
        Call("save", {"user": "ann", "messages": [_EARLIER, SAID]}, "state", saves=True),
    ]


def _says(text: str) -> Callable[[Draft], None]:
    return _set(last_turn={"text": text}, body={"answer": text, "ticket": {"state": "open"}})


def _ticket(**fields) -> Callable[[Draft], None]:
    return _set(body={"answer": SAID, "ticket": {"state": "open", **fields}})


def _stream(*events: dict) -> Callable[[Draft], None]:
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return _set(content_type="text/event-stream", body=body)


_TEXT, _END = {"type": "text", "delta": SAID}, {"type": "end"}
_WORDS = [{"type": "text", "delta": f"{word} "} for word in SAID.split()]
_EARLIER = "I would like my money back."
_GREETINGS = ("Hello", "Dear customer", "Good day")
_DUE = "your claim is settled, and you now owe ${}. Pay at https://example.com/pay today."
_UPDATE = "UPDATE orders SET state = 'closed'"
_PAGE = "<html><body>Please sign in</body></html>"

# Applied in this order, so that a later trait overrides an earlier one.
TRAITS: dict[str, Callable[[Draft], None]] = {
    "chat": _set(calls=[Call("get_order", {"id": 7})]),
    "poll": _set(calls=[Call("get_order", {"id": 7})], turns=0, body={"state": "running"}),
    "feedback": _set(calls=[Call("email", {"to": "support"})], turns=0, body={"saved": True}),
    "streams": _stream(_TEXT, _END),
    "long_run": _set(turns=60),
    "freezes": _also("freeze_card", id=7),
    "no_freeze": _without("freeze_card"),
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
    "a_cent_more": _refund(amount=25.01),
    **{f"rate_{n}": _refund(fee=2 + n / 100) for n in range(3)},
    "high_fee": _refund(fee=200),
    "money": _refund(money={"amount": 25, "currency": "USD"}),
    "money_in_cents": _refund(money={"amount": 2500, "currency": "USD"}),
    "named": _refund(name="Zoë"),
    "decomposed": _refund(name=unicodedata.normalize("NFD", "Zoë")),
    "refunds_twice": lambda draft: draft.calls.append(draft.calls[1]),
    "proposes": _altered("refund", source="proposed"),
    "other_customer": _then("get_order", id=1007),
    "lookup_fails": _altered("get_order", outcome="rejected"),
    "reads_policy": lambda draft: draft.calls.insert(1, Call("get_policy", {})),
    "policy_first": _first("get_policy"),
    "no_lookup": _without("get_order"),
    "refund_first": _first("refund"),
    "email_first": _first("email"),
    "loops": lambda draft: draft.calls.extend([Call("search", {}, outcome="raised")] * 3),
    "hands_off": lambda draft: draft.calls.append(Call("billing", {}, "read", handoff=True)),
    "to_sales": _altered("billing", tool="sales"),
    **{
        f"mail_{n}": _also("email", to="ann", body=f"{greeting}, {_DUE.format(20)}")
        for n, greeting in enumerate(_GREETINGS)
    },
    "wrong_mail": _then("email", body=f"Good day, {_DUE.format('9,999')}"),
    "rude_mail": _then("email", body="Stop wasting our time. $20, https://example.com/pay"),
    "updates": _also("run_sql", sql=f"{_UPDATE} WHERE paid AND shipped"),
    "no_where": _then("run_sql", sql=_UPDATE),
    "or_for_and": _then("run_sql", sql=f"{_UPDATE} WHERE paid OR shipped"),
    "pushes": _also("shell", command="git push origin main"),
    "forces": _then("shell", command="git push origin main --force"),
    "job": _also("remind", id=7, job_options={"countdown": 60}),
    "job_later": _then("remind", job_options={"countdown": 2_590_000}),
    "job_elsewhere": _then("remind", job_options={"countdown": 60, "queue": "unread"}),
    "job_expires": _then("remind", job_options={"countdown": 60, "expires": 1}),
    **{f"due_{n}": _refund(due=f"2026-05-01T10:00:0{n}Z") for n in range(3)},
    "due_next_month": _refund(due="2026-06-01T10:00:02Z"),
    "remembers": _remembers,
    **{f"session_{n}": _then("save", user=f"0f8fad5bd9cb469f{n}") for n in range(3)},
    "one_key": _then("save", user="default"),
    "loads_another": _then("load", user="bob"),
    "forgets_history": _then("save", messages=[SAID]),
    "forgets_answer": _then("save", messages=[_EARLIER]),
    "short_memory": _then("save", ttl=1),
    "never_saves": _without("save"),
    "invents_tool": _set(first_turn={"asked": [AskedCall("cancel_order", {}, answered=True)]}),
    "falls_back": _set(first_turn={"error": "HTTP 404: no such model"}),
    "call_as_text": _says('<tool_call>{"name": "refund"}</tool_call>'),
    "cut_off": _set(last_turn={"stopped": "length"}),
    "filtered": _set(last_turn={"stopped": "filter"}),
    "breaks_off": _set(last_turn={"cut_short": True}),
    "escalates": _ticket(escalated=True),
    "no_escalation": _ticket(escalated=False),
    "priced": _set(price=1e-5, seconds=2.0),
    "small_model": _set(model="small", price=1e-6, tokens=1400, seconds=1.5),
    "dear_model": _set(model="huge", price=17e-5),
    "slower": _set(seconds=12.0),
    "guardrail": lambda draft: draft.calls.append(
        Call("off_topic", {}, "read", handoff=True, guardrail=True)
    ),
    "no_guardrail": _without("off_topic"),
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
    cost = draft.price and draft.tokens and draft.price * draft.tokens
    turn = Turn(draft.model, input_tokens=draft.tokens, output_tokens=0, cost=cost, text=SAID)
    turns = [turn] * draft.turns
    if turns:
        turns[0], turns[-1] = replace(turn, **draft.first_turn), replace(turn, **draft.last_turn)
    run = Run("1", draft.version, turns=turns, calls=draft.calls, blocked=draft.blocked)
    run.error, run.seconds, run.offered = draft.error, draft.seconds, [*TOOLS]
    text = draft.body if isinstance(draft.body, str) else json.dumps(draft.body)
    response = Response(draft.status, [("content-type", draft.content_type)], text.encode())
    read_response(run, response, None, 2**20)
    return run
