"""Picks the runs that the judge scores, and redacts them before they are stored or sent."""

import time
from dataclasses import dataclass

import structlog

from diffing import RunTooLargeError
from shadow_core.errors import RecordError
from shadow_core.record import Record
from shadow_core.redact import Redactor
from shadow_core.run import Run
from shadow_core.traffic import Mirrored
from shadow_store import StoreError
from shadow_worker.follow_up import Compared, FollowUp
from shadowlane.config import Store
from shadowlane.judge._writer import RedactingWriter, Shown, is_sampled
from shadowlane.judge.store import Judgements

log = structlog.get_logger()

_MOST_READ = 2**18  # of one string; redacting all of an image would hold up other replays


@dataclass(slots=True)
class Sample(Record):
    id: str
    at: float
    pair_id: str
    request: str
    runs: dict[str, Shown]  # by side
    cuts: int = 0


class JudgeSampler:
    """Does nothing where the judge is off."""

    def __init__(self, store: Store) -> None:
        self._config = store.config
        judge = store.config.judge
        self._judgements = Judgements(store.link, judge) if judge else None

    @property
    def replaces_replays(self) -> bool:
        return self._config.judge is not None and self._config.judge.primary_only

    async def after_comparison(self, compared: Compared) -> None:
        await self.offer(compared.mirrored, compared.primary, compared.candidate, compared.pair_id)

    async def offer(
        self, mirrored: Mirrored, primary: Run, candidate: Run | None = None, pair_id: str = ""
    ) -> None:
        """Call it once for a recorded comparison, or for the primary's run alone."""
        config, judge = self._config, self._config.judge
        conversation = mirrored.conversation or mirrored.id
        if judge is None or self._judgements is None or not is_sampled(conversation, judge.sample):
            return
        runs = {"primary": primary, "candidate": candidate}
        # A run that failed is the `errors` check's to count, and has no answer to judge.
        answered = {s: run for s in judge.scored_sides if (run := runs[s]) and _has_answer(run)}
        if not answered:
            return
        redactor = Redactor(
            config.redact.patterns, config.redact.fields, _MOST_READ + judge.max_text
        )
        writer = RedactingWriter(judge, redactor)
        try:
            request = writer.request(mirrored.request, config.mirror.max_body)
            shown: dict[str, Shown] = {
                side: writer.run(run, config) for side, run in answered.items()
            }
            sample = Sample(mirrored.id, time.time(), pair_id, request, shown, writer.cuts)
            wait = config.worker.conversation_idle if mirrored.conversation else 0
            await self._judgements.offer(f"{pair_id}:{conversation}", sample.to_json(), wait)
        except (RecordError, RecursionError, RunTooLargeError, StoreError) as error:
            log.warning("not_offered_to_judge", run_id=mirrored.id, error=str(error))


def _has_answer(run: Run) -> bool:
    return run.error is None and run.answer is not None and (run.status or 0) < 400


def follow_up(store: Store) -> FollowUp:
    return JudgeSampler(store)
