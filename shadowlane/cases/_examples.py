"""The trials that are kept, so that a person can read what the agent did."""

from collections.abc import Sequence

from diffing.cases.summary import Trial
from shadow_core.cases.play import CaseSetup
from shadow_core.cases.summary import CasesSummary
from shadowlane.examples.making import exchange_of
from shadowlane.examples.records import Example, example_id
from shadowlane.examples.redacting import Rules, redacted

FAILED = "failed"  # a tag

_MAX_FAILED, _MAX_PASSED = 100, 20  # cases of one run


def example_of(
    id: str, title: str, trial: Trial, side: str, at: float, setup: CaseSetup, rules: Rules
) -> Example:
    case, tools = trial.case, trial.case.policy(setup.policy).tool_policies()
    exchanges = [
        exchange_of(run, request, at, tools, rules)
        for request, run in zip(trial.requests, trial.runs, strict=True)
    ]
    return Example(
        id,
        title,
        exchanges,
        tags=[FAILED] * (not trial.grade.passed),
        notes=[*trial.grade.problems] or ["It passed."],
        conversation=case.source.get("conversation"),
        side=side,
        back="/cases",
        case=case.name,
    )


def examples_of(
    summary: CasesSummary,
    trials: Sequence[Trial],
    side: str,
    setup: CaseSetup,
    rules: Rules,
    with_passed: bool,
) -> list[Example]:
    """Each case's first failing trial, or else its first, redacted. Their ids go in `summary`."""
    chosen: dict[str, Trial] = {}
    for trial in sorted(trials, key=lambda each: each.grade.passed):
        chosen.setdefault(trial.case.name, trial)
    failed = [case for case in summary.cases if case.passed < case.trials]
    passed = [case for case in summary.cases if with_passed and case.passed == case.trials]
    examples = []
    for case in (*sorted(failed, key=lambda c: c.passed)[:_MAX_FAILED], *passed[:_MAX_PASSED]):
        case.example = example_id("case", summary.version, summary.at, case.name)
        title = f"The case {case.name} on {summary.version}"
        example = example_of(case.example, title, chosen[case.name], side, summary.at, setup, rules)
        example.group = summary.name
        examples.append(redacted(example, rules))
    return examples
