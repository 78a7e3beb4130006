"""Takes what is due to the judge: samples to score, and pairs to compare."""

import asyncio
import contextlib
import time

import structlog

from shadow_core.errors import NewerFormatError, RecordError
from shadowlane.config import Store
from shadowlane.examples.store import Examples
from shadowlane.judge import _questions as questions
from shadowlane.judge._asking import Asker
from shadowlane.judge._pairs import compare_due
from shadowlane.judge.store import JudgedScore, Judgement
from shadowlane.judge.worker import Sample

log = structlog.get_logger()

_CLAIM_MARGIN = 30  # seconds past the judge's timeout, after which a claim is taken for dead


async def judge_due(store: Store, seconds: float) -> None:
    """Begin nothing after `seconds`, so that other jobs on the queue get their turn."""
    if (config := store.config.judge) is None:
        return
    asker, started = Asker(store.link, config), time.monotonic()
    lease = config.timeout + _CLAIM_MARGIN
    max_age = store.config.worker.max_age + store.config.worker.conversation_idle

    async def score_due() -> None:
        while time.monotonic() < started + seconds and (due := await asker.judgements.claim(lease)):
            outcome = Judgement()
            outcome.add("samples", await _score(asker, due[1], max_age, outcome))
            # Not if its conversation was erased while the judge was reading it.
            if await asker.judgements.finish(due[0], outcome):
                await Examples(store.link).keep(outcome.examples)

    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(asker.close)
        await compare_due(store, asker, started + seconds / 2, lease)
        await asyncio.gather(*(score_due() for _ in range(config.concurrency)))


async def _score(asker: Asker, stored: bytes, max_age: float, outcome: Judgement) -> str:
    """Answers how the sample ended."""
    try:
        sample = Sample.from_json(stored)
    except RecordError as error:
        log.warning("judge_sample_unreadable", error=str(error))
        return "newer_format" if isinstance(error, NewerFormatError) else "corrupt"
    if time.time() - sample.at > max_age:
        return "too_old"
    criteria = asker.config.criteria
    runs = {side: sample.runs[side] for side in asker.config.scored_sides if side in sample.runs}
    if not runs:
        return "no_answer"

    def is_usable(text: str) -> bool:
        return len(questions.scores_in(questions.read_reply(text), criteria)) == len(criteria)

    asked = [questions.score_question(criteria, sample.request, run) for run in runs.values()]
    if (turns := await asker.ask(sample.id, asked, outcome, is_usable)) is None:
        return "budget_spent"
    outcome.add("cuts", amount=sample.cuts)
    for (side, run), turn in zip(runs.items(), turns, strict=True):
        reply = questions.read_reply("" if turn.error else turn.text)
        if scores := questions.scores_in(reply, criteria):
            outcome.scored[side] = JudgedScore(sample.id, sample.at, run.version, run.build, scores)
            for criterion, score in scores.items():
                outcome.add("score", side, criterion, score)
            reason = questions.reason_in(reply)
            if example := sample.examples.get(side):
                said = ", ".join(f"`{name}` {score} of 5" for name, score in scores.items())
                example.tags, example.notes = [*scores], [*filter(None, (said, reason))]
                outcome.scored[side].example = example.id
                outcome.examples.append(example)
            log.info("scored", run_id=sample.id, side=side, scores=scores, reason=reason)
    return "judged"
