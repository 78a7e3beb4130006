"""Has the judge compare the pairs that people's labels are drawn from, in the same order."""

import asyncio
import contextlib
import time
from functools import partial

import structlog

from diffing import ANSWERS, Judged
from shadow_core.errors import RecordError
from shadowlane.config import Store
from shadowlane.judge import _questions as questions
from shadowlane.judge._asking import Asker
from shadowlane.judge._comparing import has_enough, questions_about, read_comparison, still_wanted
from shadowlane.judge._writer import Writer
from shadowlane.judge.store import Judgement
from shadowlane.review.labels.records import Label
from shadowlane.review.labels.store import Labels, NoSuchPair
from shadowlane.verdict.live import assess, current_pair

log = structlog.get_logger()

_RETRY_SECONDS = 10  # between tries of a judge that is not working


async def compare_due(store: Store, asker: Asker, stop_at: float, lease: float) -> None:
    labels, config = Labels(store.link), asker.config
    if not config.compares or not (pair := current_pair(store.config, await store.status.read())):
        return
    if await labels.judged.trouble() and not await store.status.lease("judge", _RETRY_SECONDS):
        return
    drawn = [
        label.id
        for label in await labels.of(pair.id)
        if label.drawn_for == ANSWERS and label.score_by(labels.judge) is None
    ]
    waiting = await labels.pools.ready(pair.id, ANSWERS)
    if has_enough(await labels.judged.said(pair.id)):
        # All are judged while the check is undecided, which is costly to find out.
        is_due = await store.status.lease("judge-check", _RETRY_SECONDS)
        checks = (await assess(store)).verdict.checks if is_due else []
        if not any(check.name == "judge" and check.verdict == "wait" for check in checks):
            waiting = still_wanted(waiting, config)
    while time.monotonic() < stop_at:
        ids = await labels.judged.claim(pair.id, drawn + waiting, config.concurrency, lease)
        worked = await asyncio.gather(*(_compare(store, labels, asker, id) for id in ids))
        drawn += [id for id in ids if id not in drawn and await labels.get(id)]
        if not any(worked):
            break
    for id in drawn:
        if judged := await labels.judged.of(id):
            with contextlib.suppress(NoSuchPair):  # erased meanwhile
                await labels.change(id, partial(_note_judged, labels.judge, judged))


def _note_judged(judge: str, judged: Judged, label: Label) -> None:
    label.judge, label.judged = judge, judged


async def _compare(store: Store, labels: Labels, asker: Asker, id: str) -> bool:
    try:
        stored = await labels.pools.kept(id)
    except RecordError as error:
        log.warning("judge_sample_unreadable", error=str(error))
        stored = None
    if stored is None:
        return True
    outcome, writer = Judgement(), Writer(asker.config)
    asked = questions_about(stored, writer, store.config)
    if (turns := await asker.ask(stored.id, asked, outcome, _has_choice)) is None:
        return False
    reason = read_comparison(turns, asker.config)
    outcome.add("cuts", amount=writer.cuts)
    if await labels.judged.finish(id, reason):
        outcome.add("preference", "candidate", reason.judged)
        log.info("judged", run_id=stored.id, result=reason.judged, reason=reason.reason)
    await asker.judgements.add_totals(outcome)
    return reason.judged != "unknown"


def _has_choice(text: str) -> bool:
    return questions.choice_in(questions.read_reply(text)) is not None
