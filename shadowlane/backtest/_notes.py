"""What a backtest cannot tell, in sentences that every form of its report carries."""

import time
from collections import Counter
from collections.abc import Iterator

from diffing import ALPHA, percent
from shadow_store.skips import explain_skip
from shadowlane._money import dollars
from shadowlane.backtest.results import BacktestResult, Spent


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(at))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def limits_of(
    result: BacktestResult, earlier: Counter[str], noise_replays: int, done: int
) -> Iterator[str]:
    window, candidates = result.window, result.candidates
    if result.stopped:
        yield f"Stopped early: {result.stopped}."
    span = f"{moment(window.first)} to {moment(window.last)} UTC" if window.last else window.source
    yield (
        f"Window: {span}, "
        f"{counted(window.captures, 'capture')} in {counted(window.conversations, 'conversation')}."
        f" {done:,} of them were taken, in the order of seed {result.seed}."
    )
    if window.earlier_backtests:
        yield (
            f"This window has been used {counted(window.earlier_backtests, 'time')} before, for "
            f"{counted(window.earlier_candidates, 'candidate')}. Tuning against one window "
            "overfits, so confirm a pass on newer traffic."
        )
    else:
        yield "This window has not been used before."
    if reads := sum(each.reads for each in candidates):
        share = percent(sum(each.reads_off_tape for each in candidates) / reads)
        yield f"{share} of the candidates' reads missed the tape and met today's data."
    yield from _reference(result, earlier, noise_replays)
    if candidates[1:]:
        yield f"The error rate of {percent(ALPHA)} is split over {len(candidates)} candidates."
    if window.missed:
        yield f"The archive missed {counted(window.missed, 'capture')} around this window."
    for problem in window.problems:
        yield f"Not read: {problem}."
    skipped: Counter[str] = Counter()
    for each in candidates:
        skipped |= Counter(each.skipped)
    for reason, count in skipped.most_common():
        yield f"Skipped as {reason}: {count:,} ({explain_skip(reason)})."
    yield _spend([each.spent for each in candidates] + [*filter(None, [result.control])])


def _reference(result: BacktestResult, earlier: Counter[str], noise_replays: int) -> Iterator[str]:
    versions = result.window.versions
    if result.control is None:
        yield "There is no control, so noise cannot be told from a difference: add --control URL."
        if len(versions) > 1:
            yield "Each request was set against the primary of its time, whichever that was."
    elif count := earlier.total():
        named = ", ".join(sorted(earlier)[:5]) + (" and others" if len(earlier) > 5 else "")
        yield (
            f"{counted(count, 'capture')} came from another primary ({named}). For those, the "
            f"control, {result.reference}, is the reference"
            + (
                f", and {noise_replays:,} ran on it twice to measure noise."
                if noise_replays
                else "."
            )
        )


def _spend(sides: list[Spent]) -> str:
    replays, tokens = sum(each.replays for each in sides), sum(each.tokens for each in sides)
    line = f"Spent: {counted(replays, 'replay')}, {counted(tokens, 'token')}"
    if cost := sum(each.cost for each in sides):
        line += f", {dollars(cost)}"
    if kept := sum(each.kept for each in sides):
        line += f"; {kept:,} more had been kept from earlier backtests"
    return line + "."
