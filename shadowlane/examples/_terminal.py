"""An example as a chat, for a terminal."""

import json
from collections.abc import Mapping

from shadow_core.record import Json
from shadow_core.run import Call, Run
from shadow_core.text import unescaped
from shadowlane.cli.printing import say
from shadowlane.console import user_message
from shadowlane.examples.records import Example, Exchange

_MAX_VALUE = 300  # characters; --json has the rest


def show_example(example: Example) -> None:
    say(example.title, "bold")
    for note in example.notes:
        say(f"  {note}", "yellow")
    for exchange in example.exchanges:
        say()
        said = exchange.said or (exchange.request and user_message(exchange.request))
        _text("user: ", said or "(not recorded)", "bold")
        if exchange.run:
            _run(example.side or "agent", exchange.run, exchange, {})
        if comparison := exchange.comparison:
            diff = comparison.candidate_diff
            steps = [step for step in diff.steps if step.status != "same"]
            _run("primary", comparison.primary, exchange, {s.primary: s.status for s in steps})
            _run("candidate", comparison.candidate, exchange, {s.shadow: s.status for s in steps})
            control = comparison.control_diff
            noise = {finding.key for finding in control.findings} if control else set()
            for finding in diff.findings:
                if finding.kind != "new_tool":  # one comparison cannot show that a tool is new
                    too = " (the control too)" * (finding.key in noise)
                    say(f"  finding: {finding.title}{too}", "yellow")
        if exchange.cut:
            say("  Some of it was too long, and was cut when it was kept.", "dim")
    if example.left_out:
        say(f"Requests of this conversation that are not shown: {example.left_out:,}", "dim")


def _run(side: str, run: Run, exchange: Exchange, marks: Mapping[int | None, str]) -> None:
    say(f"  {side} {run.version}", "cyan")
    for index, call in enumerate(run.calls):
        if call.kind == "state" and not call.fault:
            continue
        is_write, mark = exchange.is_write(call), marks.get(index)
        labels = [
            "write" * is_write,
            "handoff" * call.handoff,
            "the candidate did not" if mark == "missing" else mark,
            call.fault and f"fault: {call.fault}",
            call.outcome != "ok" and call.outcome,
        ]
        shown = "".join(f" [{label}]" for label in labels if label)
        style = "red" if call.fault or (is_write and mark) else ""
        say(f"    {call.tool} {_value(call.arguments)}{shown}", style)
        if not call.handoff:
            say(f"      {call.source}: {_result(call)}", "dim")
    for blocked in run.blocked:
        say(f"    blocked {blocked.kind}: {blocked.target}", "red")
    if run.error:
        say(f"    {run.error.kind}: {run.error.message}", "red")
    answer = run.answer or (run.turns[-1].text if run.turns else "")
    _text("    answer: ", unescaped(answer) or "(none)")


def _result(call: Call) -> str:
    return _value(f"{call.raised.type}: {call.raised.message}" if call.raised else call.result)


def _value(value: Json) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_MAX_VALUE] + "…" * (len(text) > _MAX_VALUE)


def _text(lead: str, text: str, style: str = "") -> None:
    """Later lines are indented, so that none can pass for another speaker's."""
    for number, line in enumerate(text.splitlines() or [""]):
        say((" " * len(lead) if number else lead) + line, style)
