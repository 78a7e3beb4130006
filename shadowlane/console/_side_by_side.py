"""Lays a comparison out in rows, from the two alignments that it has with the primary."""

from collections import defaultdict
from dataclasses import dataclass, field

from markupsafe import Markup

from diffing import Comparison, Diff, Finding, Step, is_major
from shadow_core.follow_ups import FOLLOW_UP_PROBLEMS, follow_up_of
from shadow_core.run import Call, Run
from shadow_core.text import unescaped
from shadow_worker.recordings import diffs_by_side, runs_by_side
from shadowlane.console._markdown import rendered, rendered_pair
from shadowlane.console._marks import Piece, marked_arguments

MAX_ROWS = 200


@dataclass
class Cell:
    call: Call | None = None
    index: int = 0
    write: bool = False
    step: Step | None = None  # how it differs from the primary's
    changed: list[str] = field(default_factory=list)
    follow_up: int = 0  # the one in which the call was made, from 1

    @property
    def status(self) -> str:
        return self.step.status if self.step else "same"

    @property
    def arguments(self) -> list[Piece]:
        return marked_arguments(self.call.arguments if self.call else None, self.changed)


Row = dict[str, Cell]  # by side


@dataclass
class SideBySide:
    runs: dict[str, Run]
    diffs: dict[str, Diff]
    rows: list[Row]
    rows_left_out: int
    unscored: dict[str, list[Cell]]  # calls of `state` tools
    answers: dict[str, Markup]

    @property
    def follow_ups(self) -> dict[str, list["ShownFollowUp"]]:
        return {side: follow_ups_of(run) for side, run in self.runs.items()}


@dataclass
class ShownFollowUp:
    said: str
    by_model: bool
    calls: list[Call]
    answer: str
    problem: str | None


def follow_ups_of(run: Run) -> list[ShownFollowUp]:
    """The primary's are those that the control had in its place."""
    run = run.continued or run
    return [
        ShownFollowUp(
            each.said,
            each.by_model,
            [run.calls[index] for index in each.calls[:MAX_ROWS]],
            unescaped(each.answer or ""),
            each.problem and FOLLOW_UP_PROBLEMS.get(each.problem, each.problem),
        )
        for each in run.follow_ups
    ]


def side_by_side(comparison: Comparison) -> SideBySide:
    runs, diffs = runs_by_side(comparison), diffs_by_side(comparison)

    def cell(side: str, index: int | None, step: Step | None, changed: list[str]) -> Cell:
        if index is None:
            return Cell(step=step)
        call = runs[side].calls[index]
        return Cell(
            call, index, comparison.is_write(call), step, changed, follow_up_of(runs[side], index)
        )

    rows = []
    for steps in _merged(diffs):
        # The primary's cell marks what the candidate changed: that is the question being asked.
        first = steps.get("candidate") or steps["control"]
        changed = steps["candidate"].changed if "candidate" in steps else []
        row = {side: Cell() for side in runs}
        row["primary"] = cell("primary", first.primary, None, changed)
        row |= {side: cell(side, step.shadow, step, step.changed) for side, step in steps.items()}
        rows.append(row)
    unscored = {}
    for side, run in runs.items():
        scored = {row[side].index for row in rows if row[side].call}
        others = [index for index in range(len(run.calls)) if index not in scored]
        unscored[side] = [cell(side, index, None, []) for index in others[:MAX_ROWS]]
    shown = _most_telling(rows)
    return SideBySide(runs, diffs, shown, len(rows) - len(shown), unscored, _answers(runs))


def own_findings(diff: Diff) -> list[Finding]:
    """The gravest first, less `new_tool`: one comparison cannot show that a tool is new."""
    found = (finding for finding in diff.findings if finding.kind != "new_tool")
    return sorted(found, key=lambda finding: (not is_major(finding), not finding.write))


def _merged(diffs: dict[str, Diff]) -> list[dict[str, Step]]:
    """The steps of one primary call share a row, and extra calls follow the call before them."""
    rows: dict[tuple[int, int], dict[str, Step]] = defaultdict(dict)
    for side, diff in diffs.items():
        anchor, extras = -1, 0
        for step in diff.steps:
            anchor, extras = (anchor, extras + 1) if step.primary is None else (step.primary, 0)
            rows[anchor, extras][side] = step
    return [rows[place] for place in sorted(rows)]


def _most_telling(rows: list[Row]) -> list[Row]:
    def dullness(position: int) -> tuple[bool, bool]:
        row = rows[position]
        return row["candidate"].status == "same", not any(cell.write for cell in row.values())

    return [rows[at] for at in sorted(sorted(range(len(rows)), key=dullness)[:MAX_ROWS])]


def _answers(runs: dict[str, Run]) -> dict[str, Markup]:
    texts = {side: unescaped(run.answer or "") for side, run in runs.items()}
    answers = {side: rendered(text) if text else Markup() for side, text in texts.items()}
    for side, text in texts.items():
        if side != "primary" and texts["primary"] and text:
            ours, answers[side] = rendered_pair(texts["primary"], text)
            if side == "candidate":
                answers["primary"] = ours
    return answers
