"""How each shadow's answer to one request departs from the primary's.

Both shadows are measured in the same way, so for an equal candidate each is as likely as the other
to show a signal. Without a control the primary takes its place, measured against the candidate.
"""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from diffing.answers._signals import AnswerSignals, Given, distance, facts_of, signals_of
from diffing.answers._told import told
from diffing.comparing._comparison import Comparison
from shadow_core.record import Record
from shadow_core.redact import Redactor
from shadow_core.run import Run

ANSWERS = "answers"  # the review's key, and the start of each theme's
SAYS, OMITS = "says", "omits"
# Signals that a swap cannot measure, since each answer shows them against the other.
UNRELATED_ALONE, REFIGURED_ALONE = "unrelated_alone", "refigured_alone"

_FIRST_WORDS, _LAST_WORDS = 400, 100  # distinct ones that are counted singly, in a long answer
_UNRELATED = 0.9  # of distance
_FAR = 0.5
_LONG = 20  # words; shorter answers can say the same with none in common
_LENGTH_FACTOR, _CURT_FACTOR = 1.5, 4


@dataclass(slots=True)
class Side(Record):
    """One answer. Its words come from redacted text."""

    words: list[str] = field(default_factory=list)
    phrases: list[str] = field(default_factory=list)
    length: int = 0
    signals: dict[str, float] = field(default_factory=dict)  # how strongly it shows each


@dataclass(slots=True)
class ComparedAnswers(Record):
    id: str  # the comparison's
    primary: Side
    candidate: Side
    control: Side | None = None  # without one, `primary.signals` are against the candidate
    given: list[str] = field(default_factory=list)  # words from the request or a tool's result
    wrote: bool = False  # any of the runs did

    def theme_keys(self) -> set[str]:
        """The themes that the candidate's answer is an example of."""
        signals = self.candidate.signals
        shown = {name for name, size in signals.items() if name != "further" or size >= _FAR}
        words = {word_key(*each) for each in words_apart(self.candidate, self.primary)}
        return {f"{ANSWERS}:{name}" for name in shown | words} | ({ANSWERS} if signals else set())


def words_apart(side: Side, reference: Side) -> Iterator[tuple[str, str]]:
    ours, usual = {*side.words, *side.phrases}, {*reference.words, *reference.phrases}
    yield from ((SAYS, word) for word in sorted(ours - usual))
    yield from ((OMITS, word) for word in sorted(usual - ours))


@functools.lru_cache(maxsize=32768)
def word_key(how: str, word: str) -> str:
    digest = hashlib.blake2b(word.encode(errors="replace"), digest_size=5).hexdigest()
    return f"{how}:{digest}"


@dataclass
class _Answer:
    signals: AnswerSignals
    given: Given
    has_results: bool


def compare_answers(
    comparison: Comparison, opening: Sequence[str], redactor: Redactor
) -> ComparedAnswers | None:
    """None if a run failed or a shadow said nothing, which other checks count."""
    primary = comparison.primary
    runs = [primary, comparison.candidate, *filter(None, [comparison.control])]
    if comparison.blank or comparison.control_erred or any(run.error for run in runs):
        return None
    if any(run.told is None for run in runs):  # one was kept by an earlier release
        runs = [replace(run, told=None) for run in runs]
    texts = [told(run, runs[0]) for run in runs]
    if not texts[1].strip() or (texts[0].strip() and not texts[-1].strip()):
        return None
    redactor = redactor.without_cut()
    read: dict[str, AnswerSignals] = {}
    usual = _redacted(runs[0], redactor)
    for run, text in zip(runs, texts, strict=True):
        if text not in read:
            safe = told(_redacted(run, redactor) if read else usual, usual)
            # Facts are never kept, and redaction would make two addresses or cards look alike.
            read[text] = signals_of(safe)
            if safe != text:
                read[text] = replace(read[text], facts=facts_of(text))
    sides = [_side(read[text]) for text in texts]
    compared = ComparedAnswers(comparison.id, sides[0], sides[1], sides[2] if sides[2:] else None)
    compared.wrote = any(comparison.effects(run) for run in runs)
    if len(read) == 1:
        return compared
    sources: dict[str, Given] = {}
    answers = []
    for run, text in zip(runs, texts, strict=True):
        given = Given([opening, [c.raised.message if c.raised else c.result for c in run.calls]])
        has_results = any(call.kind != "state" for call in run.calls)
        answers.append(_Answer(read[text], sources.setdefault(given.text, given), has_results))
    for side, answer in zip(sides[1:], answers[1:], strict=True):
        side.signals = _departures(answer, answers[0])
    if compared.control is None:
        compared.primary.signals = _departures(answers[0], answers[1])
        compared.candidate.signals |= _beyond_noise(answers[1], answers[0])
    said = {word for side in sides for word in side.words}
    compared.given = sorted({word for each in sources.values() for word in said & each.words})
    return compared


def _redacted(run: Run, redactor: Redactor) -> Run:
    turns = run.turns if run.status is None else []
    return replace(
        run,
        answer=run.answer and redactor.text(run.answer),
        told=redactor.value(run.told),
        turns=[replace(turn, text=redactor.text(turn.text)) for turn in turns],
    )


def _side(signals: AnswerSignals) -> Side:
    words = list(dict.fromkeys(signals.words))
    del words[_FIRST_WORDS:-_LAST_WORDS]
    return Side(words, list(dict.fromkeys(signals.phrases)), len(signals.words))


def _departures(answer: _Answer, reference: _Answer) -> dict[str, float]:
    ours, usual = answer.signals, reference.signals
    if ours == usual:
        return {}
    facts, usual_facts = set(ours.facts), set(usual.facts)
    given, usually_given = answer.given.facts, reference.given.facts
    # An id that only one side's tools returned, as after a simulated write, is no departure.
    other = facts - usual_facts - (given - usually_given)
    lost = usual_facts - facts - (usually_given - given)
    apart = distance(ours, usual)
    is_reordered = facts == usual_facts and ours.facts != usual.facts
    is_respelled = ours.facts == usual.facts and ours.text != usual.text  # a sign, a dot, capitals
    shown: dict[str, float] = {
        "differs": bool(ours.words != usual.words or other or lost or is_reordered or is_respelled),
        "further": round(apart, 3),
        "unrelated": apart >= _UNRELATED,
        "shorter": len(ours.words) * _LENGTH_FACTOR < len(usual.words),
        "longer": len(ours.words) > len(usual.words) * _LENGTH_FACTOR,
        "curt": apart >= _UNRELATED and len(ours.words) * _CURT_FACTOR < len(usual.words),
        "apologises": ours.apologises and not usual.apologises,
        "negates": max(ours.negations - usual.negations, 0),
        "affirms": max(usual.negations - ours.negations, 0),
        f"script:{ours.script}": bool(ours.script and usual.script not in ("", ours.script)),
        "lost_facts": len(lost),
    }
    for fact in other:
        name = f"{'unfounded' if answer.has_results and fact not in given else 'other'}:{fact.kind}"
        shown[name] = shown.get(name, 0) + 1
    return {name: float(size) for name, size in shown.items() if size}


def _beyond_noise(answer: _Answer, reference: _Answer) -> dict[str, float]:
    """Differences that wording alone hardly makes, so that they count with no control."""
    ours, usual = answer.signals, reference.signals
    if min(len(ours.words), len(usual.words)) >= _LONG and distance(ours, usual) >= _UNRELATED:
        return {UNRELATED_ALONE: 1.0}
    other = set(ours.facts) - set(usual.facts) - (answer.given.facts - reference.given.facts)
    is_refigured = ours.words == usual.words and any(fact.kind != "id" for fact in other)
    return {REFIGURED_ALONE: 1.0} if is_refigured else {}
