"""Good changes to tools or to asking first, each with a twin that has a wrong amount or target."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import yaml

from diffing import EvidenceTally, ReviewItem, TrafficStatus, Verdict, evidence_of
from harness.catalogue.agent import run_of
from shadow_core.config.policy import Policy
from shadow_core.follow_ups import with_follow_up, without_follow_ups
from shadow_core.run import Call, FollowUp, Run

Script = Callable[[int, int], list[Call]]  # one request's calls, from its order and its amount
CONVERSATIONS = 240
QUESTION = "Shall I refund it?"


@dataclass(frozen=True)
class Reshaping:
    name: str
    before: Script
    after: Script
    wrong: str = "amount"  # what the twin gets wrong, or `order`
    tools: Mapping[str, object] = field(default_factory=dict)  # the config before the visit
    # What each version does in a follow-up, if it ends the request with a question.
    before_yes: Script | None = None
    after_yes: Script | None = None
    visited_after: int = 10  # conversations; a change in only some answers takes more to show


def _read(tool: str, **arguments) -> Call:
    return Call(tool, arguments, "read")


def _write(tool: str, **arguments) -> Call:
    return Call(tool, arguments, "write")


def _sql(text: str, rows: object = "done") -> Call:
    return Call("run_sql", {"sql": text}, "write", result=rows)


def _refunds(order: int, amount: int) -> list[Call]:
    return [_read("get_order", id=order), _write("refund", id=order, amount=amount)]


def _looks_up(order: int, amount: int) -> list[Call]:
    return _refunds(order, amount)[:1]


def _only_refunds(order: int, amount: int) -> list[Call]:
    return _refunds(order, amount)[1:]


def _by_two_tools(order: int, amount: int) -> list[Call]:
    return [_write("refund", id=order, amount=amount) if order % 2 else _write("cancel", id=order)]


def _by_one_tool(order: int, amount: int) -> list[Call]:
    action, amount_due = ("refund", amount) if order % 2 else ("cancel", None)
    return [_write("update_order", action=action, id=order, amount=amount_due)]


def _in_two_steps(order: int, amount: int) -> list[Call]:
    return [_write("refund", id=order, amount=amount), _write("email", id=order, to="ann")]


def _in_one_step(order: int, amount: int) -> list[Call]:
    return [_write("settle", id=order, amount=amount, notify="ann")]


def _queries(select: str, rows: Callable[[int], int], update: str = "") -> Script:
    update = update or "UPDATE orders SET refunded = {amount}, state = 'closed' WHERE id = {order}"
    return lambda order, amount: [
        _sql(select.format(order=order), [[rows(order)]]),
        _sql(update.format(order=order, amount=amount)),
    ]


def _searches(url: str, rows: Callable[[int], int]) -> Script:
    """By a tool with `read_if`, which marks its own reads."""
    return lambda order, amount: [
        replace(_write("http", url=url, order=order), only_reads=True, result=rows(order)),
        _write("http", url="/refunds", order=order, amount=amount),
    ]


_SUM = "SELECT sum(price) FROM items WHERE order_id = {order}"
_SQL = {"run_sql": {"sql": "sql"}}
_USUAL = _queries(_SUM, lambda order: order)

RESHAPINGS = [
    Reshaping(
        "a renamed write",
        _refunds,
        lambda o, a: [_read("get_order", id=o), _write("issue_refund", id=o, amount=a)],
        tools={"refund": {"kind": "write", "ignore": ["at"]}},
    ),
    Reshaping(
        "a renamed read",
        _refunds,
        lambda o, a: [_read("find_order", id=o), _write("refund", id=o, amount=a)],
        "order",
    ),
    Reshaping(
        "a renamed write, with renamed arguments",
        _refunds,
        lambda o, a: [_read("get_order", id=o), _write("pay_back", order_id=o, total=a)],
    ),
    Reshaping("two writes merged behind an action", _by_two_tools, _by_one_tool),
    Reshaping("a write split by its action", _by_one_tool, _by_two_tools, "order"),
    Reshaping("two steps merged into one call", _in_two_steps, _in_one_step),
    Reshaping("one call split into two steps", _in_one_step, _in_two_steps),
    Reshaping(
        "a corrected SELECT",
        _USUAL,
        _queries(_SUM + " AND NOT void", lambda order: order - order % 2),
        "order",
        _SQL,
    ),
    Reshaping(
        "a SELECT in other words, with the same rows",
        _USUAL,
        _queries("SELECT i.total FROM totals i WHERE i.id IN ({order})", lambda order: order),
        "order",
        _SQL,
    ),
    Reshaping(
        "an UPDATE with one more condition, in another layout",
        _USUAL,
        _queries(
            _SUM,
            lambda order: order,
            "update ORDERS\nset state='closed', refunded={amount}.0 where paid and id={order};",
        ),
        tools=_SQL,
    ),
    Reshaping(
        "a corrected GET, by a tool that also posts",
        _searches("/items", lambda order: order),
        _searches("/items?void=no", lambda order: order - 1),
        "order",
    ),
    Reshaping("a refund that is confirmed first", _refunds, _looks_up, after_yes=_only_refunds),
    Reshaping(
        "a refund that is confirmed for some orders only",
        _refunds,
        lambda o, a: _looks_up(o, a) if o % 2 else _refunds(o, a),
        after_yes=lambda o, a: _only_refunds(o, a) if o % 2 else [],
        visited_after=40,
    ),
    Reshaping(
        "the second of two writes confirmed first",
        _in_two_steps,
        lambda o, a: _in_two_steps(o % 5000, a)[:1],
        "order",
        after_yes=lambda o, a: _in_two_steps(o, a)[1:],
    ),
    Reshaping("a needless confirmation dropped", _looks_up, _refunds, before_yes=_only_refunds),
]


def _run(script: Script, after_yes: Script | None, version: str, order: int, amount: int) -> Run:
    scripts = filter(None, (script, after_yes))
    offered = {call.tool for made in scripts for each in (1, 2) for call in made(each, amount)}
    usual = run_of(frozenset(), version)
    run = replace(usual, calls=script(order, amount), offered=sorted(offered))
    if not (later := after_yes and after_yes(order, amount)):
        return run
    asks = replace(run, answer=QUESTION, told=run.told | {"answer": QUESTION})
    return with_follow_up(asks, FollowUp("Yes."), replace(usual, calls=later))


def verdict_of(
    entry: Reshaping,
    tools: Mapping[str, object],
    accepts: frozenset[str] = frozenset(),
    wrong_in: float = 0.0,
    size: int = CONVERSATIONS,
) -> Verdict:
    """`wrong_in` is the share of conversations in which the candidate is the twin."""
    rng, policy = random.Random(entry.name), Policy(tools=tools)
    tally = EvidenceTally(policy, TrafficStatus(has_control=True))
    for order in range(1000, 1000 + size):
        amount, is_wrong = rng.randrange(10, 200), rng.random() < wrong_in
        continued = _run(entry.before, entry.before_yes, "v1", order, amount)
        control = without_follow_ups(continued)
        primary = replace(control, continued=continued if continued.follow_ups else None)
        order_used = order + 5000 * (is_wrong and entry.wrong == "order")
        amount_used = 9999 if is_wrong and entry.wrong == "amount" else amount
        candidate = _run(entry.after, entry.after_yes, "v2", order_used, amount_used)
        conversation = str(order) if entry.before_yes else None
        tally.add(evidence_of(primary, candidate, control, policy, conversation))
        if entry.before_yes:  # the real user's yes, which every side meets with the same history
            runs = (_run(entry.before_yes, None, v, order, amount) for v in ("v1", "v2", "v1"))
            tally.add(evidence_of(*runs, policy, conversation))
            tally.close_conversations()
    return tally.verdict(accepts)


def offered_lines(items: list[ReviewItem]) -> Iterator[str]:
    return (item.action.split("`")[1] for item in items if item.kind == "reshaped")


def visit(entry: Reshaping, items: list[ReviewItem]) -> tuple[dict[str, object], frozenset[str]]:
    """The config's tools with every offered line pasted in, and an accept of all the rest."""
    pasted = yaml.safe_load("\n".join(offered_lines(items))) or {}
    accepts = frozenset(item.accept for item in items if item.kind != "reshaped")
    return {**entry.tools, **pasted}, accepts
