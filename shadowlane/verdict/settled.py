"""What a pass has settled as meant, which a canary must then be allowed."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from diffing import WRITTEN, AnswerTally, Seen
from shadow_core.record import Record

_MOST_WORDS = 200


@dataclass(slots=True)
class Settled(Record):
    """Only keys and counts, so it may outlast the conversations that it came from."""

    accepts: list[str] = field(default_factory=list)  # each a key, `@` and what it covers
    written: dict[str, int] = field(default_factory=dict)  # the gate's counts of writes
    compared: int = 0
    answers: AnswerTally = field(default_factory=AnswerTally)

    @classmethod
    def of(
        cls, accepts: Iterable[str], counts: Mapping[str, int], compared: int, answers: AnswerTally
    ) -> Self:
        def counted(seen: Iterable[tuple[str, Seen]]) -> dict[str, Seen]:
            return {key: Seen(more=each.more, fewer=each.fewer) for key, each in seen}

        habits = (each for each in answers.words.items() if each[1].is_habit)
        words = heapq.nlargest(_MOST_WORDS, habits, key=lambda each: each[1].more)
        tally = AnswerTally(
            answers.conversations, signals=counted(answers.signals.items()), words=counted(words)
        )
        written = {key: count for key, count in counts.items() if key.startswith(f"{WRITTEN}|")}
        return cls(sorted(accepts), written, compared, tally)
