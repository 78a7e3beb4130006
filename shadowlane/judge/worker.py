"""Picks the runs that the judge scores, and redacts them before they are stored or sent."""

import time
from dataclasses import dataclass, field, replace

import structlog

from diffing import RunTooLargeError
from shadow_core.errors import RecordError
from shadow_core.record import Record
from shadow_core.redact import Redactor
from shadow_core.run import Run
from shadow_core.traffic import Mirrored
from shadow_store import StoreError
from shadow_worker.participants import Compared, Participant
from shadowlane.config import Store
from shadowlane.examples.making import exchange_of
from shadowlane.examples.records import Example, example_id
from shadowlane.examples.redacting import redacted
from shadowlane.judge._writer import RedactingWriter, Shown, is_sampled
from shadowlane.judge.store import Judgements, group_of

log = structlog.get_logger()

_MOST_READ = 2**18  # of one string; redacting all of an image would hold up other replays
_MAX_EXAMPLE_BYTES = 2**16  # since many samples may wait


@dataclass(slots=True)
class Sample(Record):
    id: str
    at: float
    pair_id: str
    request: str
    runs: dict[str, Shown]  # by side
    cuts: int = 0
    examples: dict[str, Example] = field(default_factory=dict)  # by side; kept once scored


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
            sample.examples = {s: self._example(mirrored, s, run) for s, run in answered.items()}
            wait = config.worker.conversation_idle if mirrored.conversation else 0
            await self._judgements.offer(f"{pair_id}:{conversation}", sample.to_json(), wait)
        except (RecordError, RecursionError, RunTooLargeError, StoreError) as error:
            log.warning("not_offered_to_judge", run_id=mirrored.id, error=str(error))

    def _example(self, mirrored: Mirrored, side: str, run: Run) -> Example:
        config = self._config
        exchange = exchange_of(run, mirrored.request, mirrored.at, config.tool_policies(), config)
        example = Example(
            example_id("judge", mirrored.id, side, run.version, run.build),
            f"The judge's scores of the {side}, {run.version}",
            [replace(exchange, id=mirrored.id)],
            group=group_of(side, run.version, run.build),
            conversation=mirrored.conversation,
            side=side,
            back="/#judge",
        )
        return redacted(example, config, _MAX_EXAMPLE_BYTES)


def _has_answer(run: Run) -> bool:
    return run.error is None and run.answer is not None and (run.status or 0) < 400


def participant(store: Store) -> Participant:
    return JudgeSampler(store)
