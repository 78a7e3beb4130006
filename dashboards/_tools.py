"""What does each version do, and what does that cost?"""

from typing import Any

from dashboards._panels import bars, graph, table
from dashboards._queries import hub, pair, pair_rate, per_comparison

TITLE = "Tools and effects"

_SIDES = ("primary", "candidate", "control")
_SHARE = "percentunit"
_CANDIDATE = 'side="candidate"'


def _by_tool(name: str) -> dict[str, str]:
    return {f"by {side}": pair(name, f'side="{side}"', by="tool") for side in _SIDES}


def _each(name: str, by: str, *matchers: str) -> str:
    return per_comparison(pair_rate(name, *matchers, by=by))


def _tools() -> list[Any]:
    return [
        table(
            "Effects",
            "Writes that succeeded, or that a shadow process pretended had.",
            _by_tool("effects_total"),
            "by candidate",
        ),
        table("Calls", "Reads and writes.", _by_tool("tool_calls_total"), "by candidate"),
        graph(
            "Effects a request",
            "A candidate's line that leaves the other two is a change of behaviour.",
            {"{{side}} {{tool}}": _each("effects_total", "side, tool")},
            width=12,
        ),
        graph(
            "Calls that differ from the primary's",
            "Paths differ far more often than effects do, for the control too.",
            {"{{side}}": _each("divergences_total", "side", 'aspect="tools"')},
            _SHARE,
            width=12,
            by_side=True,
        ),
    ]


def _containment() -> list[Any]:
    return [
        graph(
            "Where the candidate's results came from",
            "The primary's tape, a simulated write, or a live read.",
            {"{{source}}": pair_rate("tool_results_total", _CANDIDATE, by="source")},
            "ops",
            stacked=True,
        ),
        graph(
            "Tainted comparisons",
            "A read ran for real after a write, so it may have seen a changed world.",
            {"tainted": _each("tainted_comparisons_total", "")},
            _SHARE,
        ),
        bars(
            "Blocked side effects",
            "Attempts outside any declared tool, which the tripwire stopped.",
            {"{{side}} {{kind}}": pair("blocked_side_effects_total", by="side, kind")},
            steps=((None, "green"), (1, "red")),
        ),
        graph(
            "Runs that end in an error",
            "Crashes, timeouts, the turn cap and 5xx answers.",
            {"{{side}}": f"sum by (candidate, side) ({_each('run_errors_total', 'side, kind')})"},
            _SHARE,
            width=12,
            by_side=True,
        ),
        bars(
            "Fault drills",
            "How each side behaved after an injected fault. Drills never enter the gate.",
            {
                "{{side}} drills": hub("drills_total", by="side"),
                "{{side}} {{kind}}": hub("drill_findings_total", by="side, kind"),
            },
            width=12,
        ),
    ]


def _cost() -> list[Any]:
    tokens = f"sum by (candidate, side) ({_each('tokens_total', 'side, direction')})"
    durations = pair_rate("run_duration_seconds_bucket", by="side, le")
    return [
        graph(title, about, {"{{side}}": expr}, unit, width=6, by_side=True)
        for title, about, expr, unit in (
            ("Tokens a request", "A run without usage adds none.", tokens, "short"),
            ("Turns a request", "Model calls.", _each("turns_total", "side"), "short"),
            (
                "Cost of 1,000 requests",
                "Only for models with a listed price.",
                f"1000 * {_each('cost_dollars_total', 'side')}",
                "currencyUSD",
            ),
            (
                "Duration, 95th percentile",
                "Shadow runs get tool results from the tape, so compare them with each other.",
                f"histogram_quantile(0.95, {durations})",
                "s",
            ),
        )
    ]


def rows() -> dict[str, list[Any]]:
    return {"Tools": _tools(), "Containment and errors": _containment(), "Cost": _cost()}
