"""Adds up how answers departed, over conversations, in bounded room.

A word is counted under its digest. It is spelled out only once several conversations have shown
it, so that no theme can give away what one user was told.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from diffing.answers._departures import SAYS, ComparedAnswers, Side, word_key, words_apart
from shadow_core.record import Record

SPELLED_FROM = 3  # conversations
MAX_WORDS = 6000  # in each of the two tables; past it, the rarest third is forgotten
WROTE = "+"  # before a word's key, where it was said in a request with a write
HABITS = "habits"  # the signal of several words that the candidate has so far used far more
_HABITS_TOGETHER = 3
_EXAMPLES = 4


@dataclass(slots=True)
class Seen(Record):
    """The conversations that showed one signal or word."""

    candidate: int = 0
    control: int = 0
    more: int = 0  # the candidate showed it more strongly, or in more requests
    fewer: int = 0
    primary: int = 0  # only in the vocabulary
    word: str = ""
    examples: list[str] = field(default_factory=list)  # the latest of `more`, as comparison ids

    @property
    def is_habit(self) -> bool:
        return self.more >= SPELLED_FROM + 4 * self.fewer


@dataclass(slots=True)
class AnswerTally(Record):
    conversations: int = 0
    controlled: int = 0  # of them; in the others, the primary stands in for the control
    signals: dict[str, Seen] = field(default_factory=dict)
    words: dict[str, Seen] = field(default_factory=dict)  # said or left out, unlike the primary
    vocabulary: dict[str, Seen] = field(default_factory=dict)  # said at all, and not quoted
    primary_length: int = 0  # in words
    candidate_length: int = 0

    def add(self, requests: Sequence[ComparedAnswers]) -> None:
        """One conversation, which counts once however many of its requests show a signal."""
        if not requests:
            return
        self.conversations += 1
        self.controlled += any(each.control for each in requests)
        signals, words, vocabulary = _Sightings(), _Sightings(), _Sightings()
        for each in requests:
            primary, candidate = each.primary, each.candidate
            self.primary_length += primary.length
            self.candidate_length += candidate.length
            other, its_reference = (each.control, primary) if each.control else (primary, candidate)
            for name, size in candidate.signals.items():
                signals.of_candidate(name, size, each.id)
            signals.control.update(other.signals)
            if candidate.signals or other.signals:
                ours = {word_key(how, w): w for how, w in words_apart(candidate, primary)}
                theirs = [word_key(how, w) for how, w in words_apart(other, its_reference)]
                for key, word in ours.items():
                    words.of_candidate(key, 1, each.id, word)
                words.control.update(theirs)
                signals.of_candidate(HABITS, self._habits_in(ours), each.id)
                signals.control[HABITS] += self._habits_in(theirs)
            for key, word in _own_words(candidate, each).items():
                vocabulary.of_candidate(key, 1, each.id, word)
            vocabulary.control.update(_own_words(other, each).keys())
            if each.control:
                vocabulary.primary.update(_own_words(primary, each).keys())
        signals.add_to(self.signals)
        words.add_to(self.words)
        vocabulary.add_to(self.vocabulary)

    def _habits_in(self, keys: Iterable[str]) -> int:
        """Words that prove little singly may come together. Only earlier conversations choose
        them, so for an equal candidate both shadows are as likely to use them in this one."""
        known = (self.words.get(key) for key in keys if key.startswith(SAYS))
        habits = sum(seen.is_habit for seen in known if seen)
        return habits if habits >= _HABITS_TOGETHER else 0


def _own_words(side: Side, compared: ComparedAnswers) -> dict[str, str]:
    """Requests with a write are kept apart, since "refunded" is news in one without."""
    mark, given = WROTE * compared.wrote, set(compared.given)
    return {mark + word_key(SAYS, word): word for word in side.words if word not in given}


class _Sightings:
    """What one conversation adds to one table."""

    def __init__(self) -> None:
        self.candidate: dict[str, float] = defaultdict(float)
        self.control: Counter[str] = Counter()
        self.primary: Counter[str] = Counter()
        self._strongest: dict[str, tuple[float, str, str]] = {}

    def of_candidate(self, key: str, size: float, example: str, word: str = "") -> None:
        self.candidate[key] += size
        if key not in self._strongest or size > self._strongest[key][0]:
            self._strongest[key] = size, example, word

    def add_to(self, table: dict[str, Seen]) -> None:
        for key in sorted({*self.candidate, *self.control, *self.primary}):
            seen = table.pop(key, None) or Seen()
            table[key] = seen  # last, as the latest
            ours, theirs = round(self.candidate.get(key, 0), 3), round(self.control[key], 3)
            seen.candidate += ours > 0
            seen.control += theirs > 0
            seen.primary += key in self.primary
            seen.fewer += ours < theirs
            if ours > theirs:
                seen.more += 1
                _, example, word = self._strongest[key]
                if not seen.primary:
                    seen.examples = [example, *seen.examples][:_EXAMPLES]
                if seen.more >= SPELLED_FROM and not seen.primary:
                    seen.word = word
        if len(table) > MAX_WORDS:
            # By a count that takes both sides alike, and the oldest first among equals.
            rarest = sorted(table, key=lambda k: table[k].candidate + table[k].control)
            for key in rarest[: len(table) - MAX_WORDS * 2 // 3]:
                del table[key]
