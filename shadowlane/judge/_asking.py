"""Asks the judge within the day's budget, and keeps account of how that went."""

import asyncio
from collections.abc import Callable, Sequence

import structlog

from shadow_core.run import Run, Turn
from shadow_worker.chat_client import ChatClient
from shadow_worker.prices import price
from shadowlane.config import Link
from shadowlane.judge._client import ask, judge_client, most_tokens
from shadowlane.judge._comparing import trouble_in
from shadowlane.judge._questions import Question
from shadowlane.judge.config import JudgeConfig
from shadowlane.judge.store import Judgement, Judgements
from shadowlane.review.labels.judged import JudgedPairs

log = structlog.get_logger()

BUDGET_SPENT = "too little is left of judge.tokens_per_day"


class Asker:
    def __init__(self, link: Link, config: JudgeConfig) -> None:
        self.config = config
        self.judgements = Judgements(link, config)
        self._judged = JudgedPairs(link, config.digest)
        self._client: ChatClient | None = None  # most runs of the job ask nothing

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def ask(
        self,
        run_id: str,
        questions: Sequence[Question],
        outcome: Judgement,
        is_usable: Callable[[str], bool],
    ) -> list[Turn] | None:
        """All of the questions or, if the budget has no room for them, none."""
        most = [most_tokens(self.config, question) for question in questions]
        if (day := await self.judgements.reserve(sum(most))) is None:
            await self._judged.note_trouble(BUDGET_SPENT)
            return None
        client = self._client = self._client or judge_client(self.config)
        turns = await asyncio.gather(*(ask(client, self.config, each) for each in questions))
        spent = sum(m if t.tokens is None else t.tokens for m, t in zip(most, turns, strict=True))
        await self.judgements.settle(day, spent - sum(most))
        price(Run(run_id, turns=turns))
        outcome.add("tokens", amount=spent)
        trouble = ""
        for turn in turns:
            if turn.cost is not None and turn.error is None:
                outcome.add("cost", amount=turn.cost)
            end = "failed" if turn.error else "ok" if is_usable(turn.text) else "unusable"
            outcome.add("calls", end)
            if end != "ok":
                trouble = trouble_in([turn], self.config)
                log.warning("judge_failed", run_id=run_id, error=trouble, reply=turn.text[:200])
        await self._judged.note_trouble(trouble)
        return turns
