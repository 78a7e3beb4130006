"""Is the candidate safe, and if not, why not?"""

from typing import Any

from dashboards._panels import ALL_OR_RED, bars, graph, stat, table
from dashboards._queries import age, hub, hub_rate, hub_steps, pair, pair_rate, per_comparison

TITLE = "Promotion"

_SHARE = "percentunit"
_CANDIDATE = 'side="candidate"'
_EFFECTS = 'aspect="effects"'
_NONE_OR_ORANGE = ((None, "green"), (1, "orange"))


def _verdict() -> list[Any]:
    verdict = " - ".join(pair("verdict", f'verdict="{each}"') for each in ("pass", "fail"))
    words = {1: ("pass", "green"), 0: ("wait", "yellow"), -1: ("fail", "red")}
    checks = {
        "": pair("check_verdict", by="check, verdict"),
        **{
            name: pair(f"check_{name}", by="check") for name in ("estimate", "low", "high", "limit")
        },
    }
    findings = {
        f"shown by {side}": pair("finding_comparisons", f'side="{side}"', by="finding")
        for side in ("candidate", "control")
    }
    return [
        stat(
            "Verdict", "The console and `shadowlane check` give its reason.", verdict, words=words
        ),
        stat(
            "Versions",
            "The primary and the candidate being shadowed.",
            pair("comparisons_total", by="primary"),
            label="{{primary}} → {{candidate}}",
        ),
        stat("Compared", "Requests compared for these versions.", pair("comparisons_total")),
        stat("Conversations", "The gate counts each once it is idle.", pair("conversations")),
        stat(
            "Still needed",
            "An estimate of the conversations until a verdict. Empty when there is no telling.",
            f"{pair('conversations_needed')} or 0 * (abs({verdict}) == 1)",
        ),
        stat(
            "Coverage",
            "Sampled requests that were compared. Under gate.min_coverage, the verdict waits.",
            pair("coverage_ratio"),
            _SHARE,
            steps=((None, "orange"), (0.95, "green")),
        ),
        table(
            "Checks",
            "Excess over the control. A check passes once `high` is under its limit, and fails "
            "once `low` is over it. Tokens, turns, latency and cost are times the primary's.",
            checks,
            "check",
        ),
        table("Findings", "The top 20, in comparisons.", findings, "shown by candidate"),
        graph(
            "Effects that differ from the primary's",
            "The control shows how often the agent differs from itself.",
            {"{{side}}": per_comparison(pair_rate("divergences_total", _EFFECTS, by="side"))},
            _SHARE,
            width=12,
            by_side=True,
        ),
        graph(
            "Upper bound less the limit",
            "Every check must sink below zero for a pass.",
            {"{{check}}": f"{pair('check_high', by='check')} - {pair('check_limit', by='check')}"},
            width=12,
        ),
    ]


def _review() -> list[Any]:
    return [
        stat(
            "To review",
            "What the pass waits on from a person. `shadowlane review` lists it.",
            f"sum by (candidate) ({pair('review_items', by='kind')})",
            steps=_NONE_OR_ORANGE,
            width=6,
        ),
        stat(
            "Untested changes",
            "Tools whose changed code no replay ran. `shadowlane review` shows each diff.",
            pair("review_items", 'kind="untested"'),
            steps=_NONE_OR_ORANGE,
            width=6,
        ),
        stat(
            "Labels needed",
            "About how many more the current candidate needs. Run `shadowlane label`.",
            hub("labels_needed"),
            width=6,
        ),
        stat(
            "Shown to be better",
            "Whether blind labels have shown the current candidate to be better than the primary.",
            hub("candidate_better"),
            words={0: ("not shown", "text"), 1: ("yes", "green")},
            width=6,
        ),
        graph(
            "The review list",
            "Its items by kind. One goes when it is accepted, or turns out to be chance.",
            {"{{kind}}": f"{pair('review_items', by='kind')} > 0"},
            width=6,
            stacked=True,
        ),
        bars(
            "How the answers changed",
            "Conversations with each kind of theme. `shadowlane check` gives the words.",
            {"{{theme}}, {{side}}": pair("theme_ratio", by="theme, side")},
            _SHARE,
            width=6,
        ),
        bars(
            "Blind labels",
            "How people found the current candidate, against the primary.",
            {"{{result}}": hub("labels", by="result")},
            width=6,
        ),
        bars(
            "Follow-ups",
            "Simulated replies to a candidate that left out a write. Any outcome but `wrote` and "
            "`no_write` means that it could not be seen whether it only asks first.",
            {"{{outcome}}": pair("follow_ups_total", _CANDIDATE, by="outcome")},
            width=6,
        ),
    ]


def _pace() -> list[Any]:
    return [
        graph(
            "Waiting for a person",
            "1 while more traffic alone will not give a pass. `shadowlane check` says what to do.",
            {"held": pair("pass_held")},
            width=6,
        ),
        graph(
            "Pacing",
            "With `mirror.sample: auto`, the requests that the verdict did not need are left out.",
            {
                "compared": hub_rate("requests_compared_total"),
                "left out": hub_rate("requests_skipped_total", 'reason="paced"'),
            },
            "reqps",
            width=6,
            stacked=True,
        ),
        graph(
            "Turns reused",
            "The candidate's model calls that the primary's answers stood in for, at no cost.",
            {"reused": pair("reused_turns"), "all": pair("turns_total", _CANDIDATE)},
            width=6,
        ),
        bars(
            "Latest backtest",
            "Each candidate's verdict and comparisons, from `shadowlane backtest --report`.",
            {
                "{{candidate}}: {{verdict}}": f"{hub('backtest_verdict', by='candidate, verdict')}"
                f" * on (candidate) group_left {hub('backtest_compared', by='candidate')}"
            },
            width=6,
        ),
    ]


def _rungs() -> list[Any]:
    differing, compared = pair("divergences_total", _EFFECTS, by="side"), pair("comparisons_total")
    return [
        bars(
            "Recorded cases",
            "Trials that passed in the latest `shadowlane cases run --report`.",
            {
                "all": hub("cases_pass_ratio"),
                "{{category}}": hub("cases_category_pass_ratio", by="category"),
            },
            _SHARE,
            steps=ALL_OR_RED,
        ),
        bars(
            "Smoke runs",
            "Whether each case passed its latest run against real read tools.",
            {"{{case}}": hub("smoke_passing", by="case")},
            _SHARE,
            steps=ALL_OR_RED,
        ),
        bars(
            "Shadow traffic",
            "Comparisons whose effects match the primary's.",
            {"{{side}}": f"1 - {differing} / on (candidate) group_left {compared}"},
            _SHARE,
        ),
    ]


def _canary() -> list[Any]:
    return [
        stat(
            "Rollout",
            "The latest rollout's status.",
            f"{hub('canary_status', by='status')} == 1",
            label="{{status}}",
        ),
        stat(
            "As its status says",
            "`shadowlane canary status` names the problem, and whom users meet.",
            hub("canary_problem"),
            words={0: ("yes", "green"), 1: ("no", "red")},
        ),
        stat(
            "Stage",
            "Its version and stage.",
            hub("canary_info", by="version, stage"),
            label="{{version}} at {{stage}}",
            width=6,
        ),
        stat(
            "Time in the stage",
            "A stage needs both its time and its traffic.",
            age("canary_stage_start_timestamp_seconds"),
            "s",
            width=5,
        ),
        stat(
            "Traffic in the stage",
            "As a share of the stage's min_traffic.",
            f"{hub('canary_stage_traffic')} / {hub('canary_stage_min_traffic')}",
            _SHARE,
            width=5,
        ),
        graph(
            "Share on the canary",
            "Conversations that the live canary serves.",
            {"share": hub("canary_share_ratio")},
            _SHARE,
        ),
        graph(
            "Transitions",
            "`shadowlane canary status` gives each one's reason.",
            {"{{action}}": hub_steps("canary_transitions_total", "action")},
            events=True,
        ),
        graph(
            "Evidence of harm",
            "A check that reaches 100% rolls the canary back.",
            {"{{check}}": hub("canary_check_evidence_ratio", by="check")},
            _SHARE,
        ),
    ]


def _judge() -> list[Any]:
    return [
        graph(
            "Recent scores",
            "The mean of the judge's latest scores, from 1 to 5.",
            {"{{side}} {{criterion}}": hub("judge_recent_score", by="side, criterion")},
        ),
        graph(
            "The candidate's answers against the primary's",
            "Asked in both orders; `contradictory` and `unknown` are no evidence.",
            {"{{result}}": hub_rate("judge_preferences_total", _CANDIDATE, by="result")},
            "ops",
            stacked=True,
        ),
        graph(
            "Budget left",
            "Of judge.tokens_per_day, which starts again at midnight UTC.",
            {"tokens": hub("judge_budget_left_tokens")},
        ),
    ]


def rows() -> dict[str, list[Any]]:
    return {
        "Verdict": _verdict(),
        "Review, answers and follow-ups": _review(),
        "Holds, pacing, reuse and backtests": _pace(),
        "Recorded cases, smoke runs and shadow traffic": _rungs(),
        "Canary": _canary(),
        "Judge": _judge(),
    }
