"""Picks what the judge sees, and redacts it before it is stored or sent."""

import hashlib
import json
import time
from dataclasses import dataclass
from urllib.parse import unquote_plus

import structlog

from shadow_core.errors import RecordError
from shadow_core.record import Json, Record
from shadow_core.redact import Redactor
from shadow_core.run import Call, Run
from shadow_core.traffic import Mirrored, Request, decoded_body, header
from shadow_core.wire.shapes import loads
from shadow_store import StoreError
from shadow_worker.follow_up import Compared, FollowUp
from shadowlane.config import Store
from shadowlane.judge.config import JudgeConfig
from shadowlane.judge.store import Judgements

log = structlog.get_logger()

_MOST_READ = 2**18  # of one string; redacting all of an image would hold up other replays
_SHORTEST_STEP = 200  # characters that one tool call keeps, however many there are


@dataclass(slots=True)
class Shown(Record):
    """One run as the judge reads it. The version and build are for the store alone."""

    version: str
    build: str
    steps: str
    answer: str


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
        runs = compared.primary, compared.candidate, compared.control
        await self.offer(compared.mirrored, *runs, compared.pair_id)

    async def offer(
        self,
        mirrored: Mirrored,
        primary: Run,
        candidate: Run | None = None,
        control: Run | None = None,
        pair_id: str = "",
    ) -> None:
        """Call it once for a recorded comparison, or for the primary's run alone."""
        config, judge = self._config, self._config.judge
        conversation = mirrored.conversation or mirrored.id
        if judge is None or self._judgements is None or not _is_sampled(conversation, judge.sample):
            return
        runs = {"primary": primary, "candidate": candidate, "control": control}
        # A run that failed is the `errors` check's to count, and has no answer to judge.
        answered = {side: run for side, run in runs.items() if run and _has_answer(run)}
        if "primary" not in answered:
            return
        redactor = Redactor(
            config.redact.patterns, config.redact.fields, _MOST_READ + judge.max_text
        )
        writer = _Writer(redactor, judge)
        try:
            request = writer.request(mirrored.request, config.mirror.max_body)
            shown = {side: writer.run(run) for side, run in answered.items()}
            sample = Sample(mirrored.id, time.time(), pair_id, request, shown, writer.cuts)
            wait = config.worker.conversation_idle if mirrored.conversation else 0
            await self._judgements.offer(f"{pair_id}:{conversation}", sample.to_json(), wait)
        except (RecordError, RecursionError, StoreError) as error:
            log.warning("not_offered_to_judge", run_id=mirrored.id, error=str(error))


def _is_sampled(conversation: str, share: float) -> bool:
    # Salted, so that it is independent of the gateway's sampling of the same key.
    digest = hashlib.sha256(f"judge:{conversation}".encode()).digest()
    return int.from_bytes(digest[:6]) < share * 2**48


def _has_answer(run: Run) -> bool:
    return run.error is None and run.answer is not None and (run.status or 0) < 400


class _Writer:
    def __init__(self, redactor: Redactor, judge: JudgeConfig) -> None:
        self.cuts = 0
        self._redactor = redactor
        self._limit = judge.max_text

    def request(self, request: Request, max_body: int) -> str:
        text = decoded_body(request.headers, request.body, max_body).decode(errors="replace")
        if not text:
            text = unquote_plus(request.target)
        elif (parsed := loads(text)) is not None:
            return self._fit(self._json(parsed), self._limit)
        elif "urlencoded" in (header(request.headers, "content-type") or ""):
            text = unquote_plus(text)
        return self._fit(self._redactor.text(text), self._limit)

    def run(self, run: Run) -> Shown:
        calls = [call for call in run.calls if not call.saves]
        each = max(_SHORTEST_STEP, self._limit // max(1, len(calls)) - 1)
        steps = "\n".join(self._fit(self._step(call), each) for call in calls)
        answer = self._fit(self._redactor.text(run.answer or ""), self._limit)
        return Shown(run.version, run.build, self._fit(steps, self._limit), answer)

    def _step(self, call: Call) -> str:
        tool = self._redactor.text(call.tool)
        if call.handoff:
            return f"the guardrail {tool} tripped" if call.guardrail else f"handed over to {tool}"
        step = f"{tool}({self._json(call.arguments)})"
        if call.raised:
            return f"{step} failed: {self._redactor.text(call.raised.message)}"
        return step if call.result is None else f"{step} returned {self._json(call.result)}"

    def _json(self, value: Json) -> str:
        return json.dumps(self._redactor.value(value), ensure_ascii=False, default=str)

    def _fit(self, text: str, limit: int) -> str:
        """Cuts from the middle: a conversation's latest message is at its end."""
        if len(text) <= limit:
            return text
        self.cuts += 1
        gap = " [… cut …] "
        head = limit // 3
        return text[:head] + gap + text[head + len(gap) - limit :]


def follow_up(store: Store) -> FollowUp:
    return JudgeSampler(store)
