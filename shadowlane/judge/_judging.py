"""Takes the samples that are due to the judge, and records what it says."""

import asyncio
import time

import httpx
import structlog

from diffing import tally_judged
from shadow_core.errors import NewerFormatError, RecordError
from shadow_core.record import Json
from shadow_core.run import Run, Turn
from shadow_worker.prices import price
from shadowlane.config import Store
from shadowlane.judge import _questions as questions
from shadowlane.judge._client import ask, http_client, most_tokens
from shadowlane.judge._questions import Preference, Question
from shadowlane.judge.config import JudgeConfig
from shadowlane.judge.store import JudgedScore, Judgement, Judgements
from shadowlane.judge.worker import Sample

log = structlog.get_logger()

_CLAIM_MARGIN = 30  # seconds past the judge's timeout, after which a claim is taken for dead
_Key = tuple[str, str]  # the side, and "score", "primary_first" or "primary_second"


async def judge_due(store: Store, seconds: float) -> None:
    """Begin no sample after `seconds`, so that other jobs on the queue get their turn."""
    config = store.config.judge
    if config is None:
        return
    judgements = Judgements(store.link, config)
    stop_at, lease = time.monotonic() + seconds, config.timeout + _CLAIM_MARGIN
    if (first := await judgements.claim(lease)) is None:
        return

    async def work(judge: _Judge, claimed: tuple[str, bytes] | None) -> None:
        claimed = claimed or await judgements.claim(lease)
        while claimed:
            await judge.finish(*claimed)
            claimed = await judgements.claim(lease) if time.monotonic() < stop_at else None

    async with http_client(config) as client, asyncio.TaskGroup() as group:
        judge = _Judge(store, config, judgements, client)
        for lane in range(config.concurrency):
            group.create_task(work(judge, None if lane else first))


class _Judge:
    def __init__(
        self, store: Store, config: JudgeConfig, judgements: Judgements, client: httpx.AsyncClient
    ) -> None:
        self._config = config
        self._judgements = judgements
        self._client = client
        self._max_age = store.config.worker.max_age + store.config.worker.conversation_idle

    async def finish(self, name: str, stored: bytes) -> None:
        outcome = Judgement()
        try:
            end = await self._judge(Sample.from_json(stored), outcome)
        except RecordError as error:
            end = "newer_format" if isinstance(error, NewerFormatError) else "corrupt"
            log.warning("judge_sample_unreadable", error=str(error))
        outcome.add("samples", end)
        await self._judgements.finish(name, outcome)

    async def _judge(self, sample: Sample, outcome: Judgement) -> str:
        if time.time() - sample.at > self._max_age:
            return "too_old"
        asked = self._questions(sample)
        if not asked:
            return "no_answer"
        # All of a sample or none, or the budget's end would cut off the control's half.
        most = {key: most_tokens(self._config, question) for key, question in asked.items()}
        day = await self._judgements.reserve(sum(most.values()))
        if day is None:
            return "budget_spent"
        answers = await asyncio.gather(
            *(ask(self._client, self._config, q) for q in asked.values())
        )
        turns = dict(zip(asked, answers, strict=True))
        spent = sum(most[key] if t.tokens is None else t.tokens for key, t in turns.items())
        await self._judgements.settle(day, spent - sum(most.values()))
        price(Run(sample.id, turns=answers))
        outcome.add("tokens", amount=spent)
        outcome.add("cuts", amount=sample.cuts)
        replies = {key: self._read(sample, key, turn, outcome) for key, turn in turns.items()}
        self._add_scores(sample, replies, outcome)
        self._add_preferences(sample, replies, outcome)
        return "judged"

    def _questions(self, sample: Sample) -> dict[_Key, Question]:
        config, runs = self._config, sample.runs
        about = (config.criteria, sample.request)
        asked: dict[_Key, Question] = {
            (side, "score"): questions.score_question(*about, runs[side])
            for side in config.scored_sides
            if side in runs
        }
        if config.compare and not config.primary_only and "candidate" in runs:
            primary = runs["primary"]
            for side, run in runs.items():
                if side != "primary":
                    asked[side, "primary_first"] = questions.compare_question(*about, primary, run)
                    asked[side, "primary_second"] = questions.compare_question(*about, run, primary)
        return asked

    def _read(self, sample: Sample, key: _Key, turn: Turn, outcome: Judgement) -> dict[str, Json]:
        if turn.cost is not None and turn.error is None:
            outcome.add("cost", amount=turn.cost)
        if turn.error is not None:
            outcome.add("calls", "failed")
            log.warning("judge_failed", run_id=sample.id, error=self._without_keys(turn.error))
            return {}
        reply = questions.read_reply(turn.text)
        criteria = self._config.criteria
        if key[1] == "score":
            usable = len(questions.scores_in(reply, criteria)) == len(criteria)
        else:
            usable = questions.choice_in(reply) is not None
        outcome.add("calls", "ok" if usable else "unusable")
        if not usable:
            log.warning("judge_reply_unusable", run_id=sample.id, reply=turn.text[:200])
        return reply

    def _without_keys(self, message: str) -> str:
        """Some servers quote the key that they refuse."""
        for value in self._config.headers.values():
            if len(key := value.rpartition(" ")[2]) >= 8:
                message = message.replace(key, "[secret]")
        return message

    def _add_scores(
        self, sample: Sample, replies: dict[_Key, dict[str, Json]], outcome: Judgement
    ) -> None:
        for side, run in sample.runs.items():
            reply = replies.get((side, "score"), {})
            if scores := questions.scores_in(reply, self._config.criteria):
                outcome.scored[side] = JudgedScore(
                    sample.id, sample.at, run.version, run.build, scores
                )
                for criterion, score in scores.items():
                    outcome.add("score", side, criterion, score)
                reason = questions.reason_in(reply)
                log.info("scored", run_id=sample.id, side=side, scores=scores, reason=reason)

    def _add_preferences(
        self, sample: Sample, replies: dict[_Key, dict[str, Json]], outcome: Judgement
    ) -> None:
        found: dict[str, Preference] = {}
        for side in sample.runs:
            if (first := replies.get((side, "primary_first"))) is not None:
                choices = map(questions.choice_in, (first, replies[side, "primary_second"]))
                found[side] = questions.preference(*choices)
                outcome.add("preference", side, found[side])
                reason = questions.reason_in(first)
                log.info("judged", run_id=sample.id, side=side, result=found[side], reason=reason)
        # Leaving out both sides when either is unknown favours neither.
        if found and not {"unknown", "contradictory"} & set(found.values()):
            control_worse = found["control"] == "worse" if "control" in found else None
            outcome.counts = tally_judged(found["candidate"] == "worse", control_worse)
            outcome.pair_id = sample.pair_id
