"""One explanation, from the examples to its sentences."""

import contextlib
import time
from collections.abc import Iterable, Iterator

from shadow_core.capture import Captured
from shadow_core.errors import ShadowlaneError
from shadow_store.config import AgentConfig
from shadow_worker.agent_target import client_session
from shadow_worker.door import Door
from shadowlane.backtest.candidates import lane_for
from shadowlane.backtest.config import SpendLimit
from shadowlane.config import Config
from shadowlane.explain._replays import ExampleReplays
from shadowlane.explain.search import NONE, CauseSearch, Conclusion, SearchStopped
from shadowlane.verdict.causes import Explanation, Outcome, ShownChange, Suspect


async def explain(
    key: str,
    config: Config,
    candidate: AgentConfig,
    captures: Iterable[Captured],
    budget: SpendLimit,
    are_examples: bool,
    is_known_real: bool = False,
) -> Explanation:
    """Unless `are_examples`, the captures are first searched for some that show the finding."""
    door = Door.of(config)
    async with client_session() as session, contextlib.AsyncExitStack() as stack:
        lane = lane_for("candidate", candidate, config, session, door)
        control = (
            lane_for("control", config.control, config, session, door) if config.control else None
        )
        replays = ExampleReplays(key, config, door, lane, control, budget)
        await stack.enter_async_context(door.watching(config.worker.handshake_every))
        assert lane.watch.last is not None
        result = Explanation(key, "undecided", [], candidate=lane.watch.last.version)
        try:
            await replays.gather(captures, are_examples)
            if not replays.examples:
                others = ", ".join(each for each, _ in replays.other_keys.most_common(8))
                raise ShadowlaneError(
                    f"none of {lane.replays:,} replays showed a finding {key!r}"
                    + f"; they showed: {others}" * bool(others)
                )
            await replays.list_changes()
        except SearchStopped as stop:
            result.summary = [f"Undecided: {stop}."]
        else:
            has_control = replays.control is not None
            search = CauseSearch(len(replays.changes), replays.try_with, has_control, is_known_real)
            _conclude(result, await search.run(), search, replays)
    result.at, result.examples = time.time(), len(replays.examples)
    for each in replays.lanes:
        result.replays += each.replays
        result.tokens += each.tokens
        result.cost += each.cost
    return result


def _suspect(shown: ShownChange) -> Suspect:
    change = shown.change
    return Suspect(shown.text, change.part, change.name, change.before, change.after)


def _conclude(
    result: Explanation, found: Conclusion, search: CauseSearch, replays: ExampleReplays
) -> None:
    suspects = dict(enumerate(map(_suspect, replays.changes)))
    for cause in found.causes:
        group = [suspects.pop(number) for number in cause.changes]
        for each, without in zip(group, cause.without, strict=True):
            each.with_it, each.without_it = cause.with_all, without
            each.together_with = [other.text for other in group if other is not each]
        result.causes += group
        result.summary.append(_cause_sentence(group))
    result.cleared = [suspects.pop(number) for number in sorted(found.cleared)]
    result.untested = [*suspects.values(), *map(_suspect, replays.fixed)]
    outcome: Outcome = found.outcome
    if outcome == "code" and (replays.fixed or replays.too_large):
        outcome = "undecided"
    result.outcome = outcome
    result.summary += _sentences(found, search, replays)


def _cause_sentence(group: list[Suspect]) -> str:
    if len(group) == 1:
        (only,) = group
        return f"Caused by {only.text}: {only.with_it} with it, {only.without_it} without."
    names = " and ".join(each.text for each in group)
    without = ", ".join(f"{each.without_it} without {each.text}" for each in group)
    return f"Caused by {names}, only together: {group[0].with_it} with them all, {without}."


def _sentences(found: Conclusion, search: CauseSearch, replays: ExampleReplays) -> Iterator[str]:
    as_it_is, put_back, control = (search.seen[kept] for kept in (search.everything, NONE, None))
    figures = [f"{as_it_is} on the candidate"] * bool(as_it_is.replays)
    if replays.changes and put_back.replays:
        figures.append(f"{put_back} with its changes put back")
    figures += [f"{control} on the control"] * bool(control.replays)
    counts = ", ".join(figures)
    where = "in code"
    if replays.fixed:
        where += ", or in " + " or ".join(each.text for each in replays.fixed)
        where += ", which cannot be put back"
    if replays.too_large:
        where += ", or in a prompt that was past max_model_bytes"
    if found.stopped:
        lead = "There may be more causes" if found.causes else "Undecided"
        yield f"{lead}: {found.stopped}." + f" So far: {counts}." * bool(counts)
    elif found.code_too:
        yield f"Part of the cause lies {where}: {counts}."
    elif found.outcome == "code":
        yield f"The cause lies {where}: {counts}."
        yield "Code includes the tools' own work, and any text outside the system prompt."
        for each in replays.changes:
            if each.change.part == "tool" and each.change.after is None:
                yield f"The model was offered {each.change.name} again, but its code may be gone."
    elif found.outcome == "noise":
        yield f"It is only noise, as far as these replays can tell: {counts}."
    elif not found.causes and replays.control is None and (found.cleared or not replays.changes):
        yield (
            f"No change in the model requests explains it{f' ({counts})' * bool(counts)}. The "
            f"cause lies {where}, or it is noise: a control of the primary's version would tell."
        )
    elif not found.causes:
        yield f"Undecided: the replays single out no cause: {counts}."
