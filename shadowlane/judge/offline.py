"""The judge in a backtest or `compare`, where there is no Redis and no `jobs` role."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from diffing import ANSWERS, JudgeOpinion, Verdict
from shadow_core.run import Turn
from shadow_store.stored import StoredComparison
from shadowlane.judge._asking import BUDGET_SPENT
from shadowlane.judge._client import ask, judge_client, most_tokens
from shadowlane.judge._comparing import has_enough, questions_about, read_comparison
from shadowlane.judge._questions import Question
from shadowlane.judge._writer import Writer
from shadowlane.judge.config import JudgeConfig
from shadowlane.judge.themes import add_named_themes, pair_of
from shadowlane.review.labels.offline import Entry, Sitting

_MOST_FAILED = 10  # pairs in a row, after which it is not asked again


class Replies(Protocol):
    """Where a command that may be stopped and run again keeps what it has paid for."""

    def get(self, pair: StoredComparison) -> list[Turn] | None: ...

    def put(self, pair: StoredComparison, turns: list[Turn]) -> None: ...


class OfflineJudge:
    """One command may spend judge.tokens_per_day."""

    def __init__(self, config: JudgeConfig) -> None:
        self.config = config
        self.tokens = 0
        self.kept: Replies | None = None
        self._client = judge_client(config)
        self._trouble = ""
        self._failed = 0

    async def close(self) -> None:
        await self._client.aclose()

    def join(self, sitting: Sitting) -> None:
        sitting.judge, sitting.judge_opinion = self.config.digest, JudgeOpinion(self.config.model)

    async def ask(self, questions: Sequence[Question]) -> list[Turn] | None:
        """All of the questions or, if the budget has no room for them, none."""
        most = [most_tokens(self.config, question) for question in questions]
        if self.tokens + sum(most) > self.config.tokens_per_day:
            return None
        self.tokens += sum(most)
        turns = await asyncio.gather(*(ask(self._client, self.config, q) for q in questions))
        self.tokens += sum(
            turn.tokens - set_aside
            for set_aside, turn in zip(most, turns, strict=True)
            if turn.tokens is not None
        )
        return turns

    async def compare(
        self, sitting: Sitting, verdict: Callable[[], Verdict], fewest: int = 1
    ) -> None:
        """Judge the pairs that wait, until there are enough and the judge's check is decided."""
        assert sitting.judge_opinion is not None
        due = [entry for entry in sitting.entries(ANSWERS) if entry.reason is None]
        if len(due) < fewest:
            return
        while due and self._failed < _MOST_FAILED and not self._is_done(sitting, verdict):
            batch, due = due[: self.config.concurrency], due[self.config.concurrency :]
            await asyncio.gather(*(self._compare(sitting, entry) for entry in batch))
        sitting.judge_opinion.trouble = self._trouble

    async def name_themes(self, sitting: Sitting, verdict: Verdict) -> None:
        kept = (stored() for stored in sitting.first)
        pairs = (pair_of(each.comparison, each.conversation) for each in kept)
        if self._failed < _MOST_FAILED:
            await add_named_themes(verdict, pairs, self.ask)

    def _is_done(self, sitting: Sitting, verdict: Callable[[], Verdict]) -> bool:
        return has_enough(sitting.said) and not any(
            check.name == "judge" and check.verdict == "wait" for check in verdict().checks
        )

    async def _compare(self, sitting: Sitting, entry: Entry) -> None:
        pair = entry.stored()
        turns = self.kept.get(pair) if self.kept else None
        turns = turns or await self.ask(questions_about(pair, Writer(self.config), sitting.policy))
        if turns is None:
            self._trouble, self._failed = BUDGET_SPENT, self._failed + 1
            return
        sitting.note_judged(entry, reason := read_comparison(turns, self.config))
        is_usable = reason.judged != "unknown"
        if is_usable and self.kept:
            self.kept.put(pair, turns)
        self._trouble, self._failed = ("", 0) if is_usable else (reason.reason, self._failed + 1)
