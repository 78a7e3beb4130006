"""Follow-ups: a shadow that ended without one of the primary's writes is answered, and goes on."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any

from diffing import Comparison, Diff, RunTooLargeError, compare
from shadow_core.asks import with_proposals
from shadow_core.follow_ups import seems_to_ask, with_follow_up
from shadow_core.run import FollowUp, Run, RunError
from shadow_core.sent_requests import as_text
from shadow_store.config import ServiceConfig
from shadow_worker._baseline import Baseline
from shadow_worker._lane import Lane
from shadow_worker._next_request import find_message, user_texts
from shadow_worker._simulated_user import YES, ask_simulated_user
from shadow_worker.prices import price
from shadow_worker.recordings import add_spend
from shadow_worker.reuse import offering
from shadow_worker.targets import Skip

Runs = tuple[Run, Run, Run | None]  # the reference, the candidate and the control

_OWN_TRIAL = -1  # of the control's replay that stands for the primary
_RECOGNISED_BY = 40  # characters of an answer, in a later model request


def _tools_in(diff: Diff | None, *kinds: str) -> set[str]:
    return {each.tool or "" for each in diff.findings if each.kind in kinds} if diff else set()


class GoingOn:
    """One capture's follow-ups. The control's are shared by its candidates."""

    def __init__(self, config: ServiceConfig, baseline: Baseline) -> None:
        self._config = config
        self._control = baseline.control_lane
        self._baseline = baseline

    async def of(
        self, lane: Lane, runs: Runs, compared: Comparison, patience: float, trial: int
    ) -> Runs | None:
        """The runs with their follow-ups, or None if none needs any. Raises Skip or Refused."""
        if not (self._config.worker.follow_ups and self._config.kind == "agent"):
            return None
        reference, candidate, control = runs
        diffs = compared.candidate_diff, None if compared.control_erred else compared.control_diff
        lacks = [_tools_in(diff, "missing_effect") for diff in diffs]
        early = self._may_wait_for(
            reference, set().union(*(_tools_in(d, "extra_effect") for d in diffs))
        )
        if not (early or any(lacks)):
            return None
        wait = self._config.worker.control_wait
        theirs = primarys = None
        if self._control and control and lacks[1]:
            theirs = self._once(
                (trial, id(control.response)),
                lambda side, run: self._follow(side, run, reference, wait, trial),
                control,
            )
        if self._control and early and not compared.control_erred:
            primarys = self._once(
                frozenset(early), lambda side, run: self._as_primary(side, run, early), reference
            )
        if lacks[0]:
            if (
                followed := await self._follow(lane, candidate, reference, patience, trial)
            ) is None:
                raise Skip("too_old")
            candidate = followed
        if theirs and control:  # left as it is, its missing write would excuse the candidate's
            away = RunError("unusable", "it did not answer a follow-up")
            control = replace(await theirs or replace(control, error=away))
        if primarys:
            reference = replace(reference, continued=await primarys)
        return reference, candidate, control

    def _once(
        self, key: object, work: Callable[[Lane, Run], Coroutine[Any, Any, Run | None]], run: Run
    ) -> "asyncio.Task[Run | None]":
        async def unless_skipped(control: Lane) -> Run | None:
            with contextlib.suppress(Skip):
                return await work(control, run)
            return None

        assert self._control
        shared = self._baseline.follow_ups
        if key not in shared:
            shared[key] = asyncio.create_task(unless_skipped(self._control))
        return shared[key]

    def _may_wait_for(self, primary: Run, tools: set[str]) -> set[str]:
        """Those of the writes that the primary has, did not try, and may have asked about."""
        if not (tools and seems_to_ask(primary.answer)):
            return set()
        named = self._config.tool_name
        offered = {*map(named, primary.offered)} or tools
        return (tools & offered) - {named(call.tool) for call in primary.calls}

    async def _as_primary(self, control: Lane, primary: Run, tools: set[str]) -> Run | None:
        """The primary is live, so a replay on the control goes on in its place.

        It is not the replay that measures the noise, so that both sides are held to the same.
        """
        baseline, worker = self._baseline, self._config.worker
        envelope = replace(baseline.envelope, keep_memory=True)
        envelope = offering(envelope, primary, worker) if worker.reuse_turns else envelope
        wait = worker.control_wait
        run = await control.run(baseline.capture, envelope, wait, baseline.spend, _OWN_TRIAL)
        if run is None or not self._may_wait_for(run, tools):
            return None
        run = await self._follow(control, run, primary, wait, _OWN_TRIAL, tools)
        return run and Run(
            run.id, run.version, calls=run.calls, answer=run.answer, follow_ups=run.follow_ups
        )

    async def _follow(
        self,
        lane: Lane,
        run: Run,
        reference: Run,
        patience: float,
        trial: int,
        until: set[str] | None = None,
    ) -> Run | None:
        """Until it has made the reference's writes, or else `until`. None if the agent is away."""
        baseline, limit = self._baseline, self._config.mirror.max_body
        if not (reference.turns and self._has_answered(run)):
            return run
        message = find_message(baseline.envelope.request, reference, limit)
        if message is None:
            return _with_problem(run, "no_place")
        said, last = next(iter(user_texts(run)), None) or [message.text], run
        for _ in range(self._config.worker.follow_ups):
            if last.memory is None:
                return _with_problem(run, "no_memory")
            follow_up = await self._reply(lane, run, said)
            asked, message = message.text, message.after(last, follow_up.said, limit)
            envelope = replace(
                baseline.envelope, request=message.request, memory=last.memory, keep_memory=True
            )
            replayed = await lane.run(baseline.capture, envelope, patience, baseline.spend, trial)
            if replayed is None:
                return None
            earlier = [last.answer or "", *(turn.text for turn in last.turns[-1:])]
            earlier += [asked] * (asked.casefold() not in follow_up.said.casefold())
            run, is_done = self._joined(run, follow_up, earlier, replayed, reference, until)
            if is_done or not self._has_answered(last := replayed):
                break
        return run

    def _joined(
        self,
        run: Run,
        follow_up: FollowUp,
        earlier: list[str],
        replayed: Run,
        reference: Run,
        until: set[str] | None,
    ) -> tuple[Run, bool]:
        """The run with this follow-up, and whether another would be of no use."""

        def without_calls(problem: str, answer: str | None) -> tuple[Run, bool]:
            bare = replace(replayed, calls=[], answer=answer)
            return with_follow_up(run, replace(follow_up, problem=problem), bare), True

        # A write that ends in a crash must not pass for the primary's.
        if failure := _failure(replayed):
            return without_calls("refused" if _is_turned_away(replayed) else "failed", failure)
        tools = self._baseline.envelope.tools
        joined = with_follow_up(run, follow_up, with_proposals(replayed, tools))
        try:
            diff = compare(reference, joined, None, self._config).candidate_diff
        except RunTooLargeError as error:
            return without_calls("failed", str(error))
        made, missing = _tools_in(diff, "extra_effect"), _tools_in(diff, "missing_effect")
        is_done = until <= made if until else not missing
        if _remembers(replayed, earlier):
            return joined, is_done
        # It cannot be blamed for the arguments of a request that it no longer knows.
        if is_done and (until or diff.effects_match):
            return joined, True
        return without_calls("no_history", replayed.answer)

    def _has_answered(self, run: Run) -> bool:
        """A call that waits for an approval is not answered in words."""
        calls = with_proposals(run, self._baseline.envelope.tools).calls
        waits = any(call.proposed and call.outcome == "ok" for call in calls)
        return bool(run.answer) and not (waits or _failure(run))

    async def _reply(self, lane: Lane, run: Run, said: list[str]) -> FollowUp:
        if (model := self._config.worker.simulated_user) is None:
            return FollowUp(YES)
        since = [("assistant", run.answer or "")]
        for each in run.follow_ups:
            since += [("you", each.said), ("assistant", each.answer or "")]
        turn = await ask_simulated_user(model, self._config.redactor(), said, since)
        price(paid := Run(run.id, turns=[turn]))
        lane.tokens += add_spend(self._baseline.spend, "simulated_user", paid)
        lane.cost += turn.cost or 0.0
        return FollowUp(turn.text or YES, by_model=bool(turn.text))


def _with_problem(run: Run, problem: str) -> Run:
    return replace(run, follow_ups=[*run.follow_ups, FollowUp("", problem=problem)])


def _failure(run: Run) -> str | None:
    if run.error:
        return run.error.message or run.error.kind
    if (run.status or 0) >= 400:
        return f"status {run.status}: {run.answer}"
    if run.received and run.received.error:
        return f"an error: {run.answer}"
    model_error = run.turns[-1].error if run.turns else None
    return None if model_error == "unfinished" else model_error


def _is_turned_away(run: Run) -> bool:
    """Whether it failed before its model could say anything, through no crash of its own."""
    if run.turns:
        return all(turn.error not in (None, "unfinished") for turn in run.turns)
    return 400 <= (run.status or 0) < 500


def _remembers(run: Run, earlier: list[str]) -> bool:
    """Whether its model was shown any of what was said before. With no model, it needs none."""
    if not run.turns:
        return True
    shown = [*(run.opening or ()), run.prompt or ""]
    shown += [each.text or "" for each in run.requests.messages] if run.requests else []
    starts = (text.strip()[:_RECOGNISED_BY] for text in earlier)
    forms = [form for text in starts if text for form in (text, as_text(text)[1:-1])]
    return any(form in text for form in forms for text in shown)
