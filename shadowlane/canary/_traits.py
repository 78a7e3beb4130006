"""What a run's write arguments and answer are like, as counts that hold none of their values.

The two sides of a rollout never see the same request, so only distributions can be compared. A
*subject* is the answer, or one argument of one tool. Its name counts its values, and
`SUBJECT|TRAIT` those with a trait. A text is counted under five bits of a hash, and a number by its
size.
"""

import hashlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from diffing import (
    ANSWERS,
    AnswerSignals,
    DiffedCall,
    Given,
    as_number,
    currencies_in,
    facts_of,
    field_path,
    is_generated,
    is_prose,
    label,
    names_an_id,
    signals_of,
    values_in,
)
from shadow_core.record import Json
from shadow_core.redact import Redactor
from shadow_core.run import Call, Run
from shadowlane.canary._languages import language_of
from shadowlane.canary.records import ARGUMENT, cause_name

WHOLE_CALL = "$"  # the path of a subject that every call of its tool has
SIZE = "size"  # of a conversation: the geometric mean of its numbers, or of its answers' lengths
UNFOUNDED = "unfounded"  # neither the request nor a tool gave the run that value
SEVERAL = "several"  # its run made another write with that tool
REPEATED = "repeated"  # with the same arguments, too
EMPTY, CUT_OFF = "empty", "cut_off"

_SIZED, _LOGS = "sized", "logs"  # the sums behind SIZE
_BUCKETS = 32
_MAX_VALUES = 1000  # in one run
_MAX_OF_A_SUBJECT = 50  # in one call, so that a long list does not crowd out what follows it
_MAX_WALKED = 20_000  # in one call
_MAX_TEXT = 4000
_LONGEST_NAME = 100  # characters; a longer text is read as prose
_SMALLEST, _LARGEST = 1e-6, 1e9  # beyond that, a number is a time, a card or a phone
_SERIAL = re.compile(r"(?:\b[a-fA-F]{1,40})?\d[^\W_]*(?:[.,]\d+)*")  # also a hex id, or 1,200.50
_LETTERS = re.compile(r"[^\W\d_]+")


def is_subject(check: str) -> bool:
    return check == ANSWERS or check.startswith(ARGUMENT)


def argument_name(tool: str, path: str) -> str:
    return f"{ARGUMENT}{label(tool)}:{path}"


def _given(run: Run, calls: Iterable[Call]) -> Given:
    return Given([run.opening, [call.result for call in calls]])


def trait_sums(run: Run, writes: Sequence[DiffedCall], redactor: Redactor) -> Counter[str]:
    sums: Counter[str] = Counter()
    # A write's result often repeats its arguments, so it is no source for them.
    written = {write.index for write in writes}
    read = _given(run, (call for index, call in enumerate(run.calls) if index not in written))
    arguments = (
        each
        for write, traits in _of_calls(writes)
        for each in _arguments(write, traits, read, redactor)
    )
    subjects = [*itertools.islice(arguments, _MAX_VALUES), *_answer(run)]
    added: dict[str, float] = {}
    for subject, traits, sizes in subjects:
        sums.update([subject, *(cause_name(subject, trait) for trait in traits)])
        for size in sizes:
            sums[cause_name(subject, _SIZED)] += 1
            name = cause_name(subject, _LOGS)
            added[name] = added.get(name, 0) + math.log(max(size, _SMALLEST))
    sums.update({name: round(logs, 2) for name, logs in added.items()})
    return sums


def trait_values(sums: Mapping[str, float]) -> dict[str, float]:
    """Of one conversation: 1 for each subject, the share with each trait, and the size."""
    values: dict[str, float] = {}
    for name, amount in sums.items():
        subject, _, trait = name.partition("|")
        if not is_subject(subject) or not sums.get(subject) or trait == _LOGS:
            continue
        if trait == _SIZED:
            logs = sums.get(cause_name(subject, _LOGS), 0)
            values[cause_name(subject, SIZE)] = math.exp(logs / amount)
        elif share := round(amount / sums[subject], 1):
            values[name] = share
    return values


def _answer(run: Run) -> Iterator[tuple[str, set[str], list[float]]]:
    if run.error:
        return
    last = run.turns[-1] if run.turns else None
    traits = {CUT_OFF} if last and last.stopped else set()
    if run.answer and run.answer.strip():
        signals = signals_of(run.answer[:_MAX_TEXT])
        traits.update(_of_answer(signals, _given(run, run.calls)))
        yield ANSWERS, traits, [max(1.0, len(signals.words))]
    # A turn that `dryrun.turn` recorded has no text, whatever the model said.
    elif last and last.api and not (last.asked or last.error or last.cut_short):
        yield ANSWERS, traits | {EMPTY}, []


def _of_answer(signals: AnswerSignals, given: Given) -> Iterator[str]:
    yield from _of_language(signals)
    yield _hashed("text", " ".join(signals.words))
    yield from (f"{UNFOUNDED}:{fact.kind}" for fact in signals.facts if fact not in given.facts)
    shown = {
        "apologises": signals.apologises,
        "negates": signals.negations,
        "lost_facts": not signals.facts,
    }
    yield from (trait for trait, is_shown in shown.items() if is_shown)


def _of_language(signals: AnswerSignals) -> Iterator[str]:
    if signals.script:
        yield f"script:{signals.script}"
    if signals.script == "latin" and (language := language_of(signals.words)):
        yield f"language:{language}"


def _of_calls(writes: Sequence[DiffedCall]) -> Iterator[tuple[DiffedCall, set[str]]]:
    """A write that is made twice shows here long before it does in the rate of writes."""
    of_tool = Counter(write.tool.name for write in writes)
    alike = Counter((write.tool.name, write.arguments) for write in writes)
    for write in writes:
        name = write.tool.name
        made = {SEVERAL: of_tool[name], REPEATED: alike[name, write.arguments]}
        yield write, {trait for trait, times in made.items() if times > 1}


def _arguments(
    write: DiffedCall, of_call: set[str], given: Given, redactor: Redactor
) -> Iterator[tuple[str, set[str], list[float]]]:
    """Each value's subject, traits and sizes."""
    tool = write.tool
    if isinstance(write.call.arguments, dict | None):
        yield argument_name(tool.name, WHOLE_CALL), of_call, []
    seen: Counter[str] = Counter()
    for steps, value, scope in itertools.islice(
        values_in(write.call.arguments, tool.scope), _MAX_WALKED
    ):
        path = field_path(steps)
        seen[path] += 1
        if seen[path] > _MAX_OF_A_SUBJECT or redactor.text(path) != path:
            continue
        subject, rules = argument_name(tool.name, path), scope.active if scope else {}
        if any(isinstance(step, str) and redactor.is_secret_field(step) for step in steps):
            yield subject, set(), []
        else:
            yield subject, *_of_value(value, path, rules, given, redactor)


def _of_value(
    value: Json, path: str, rules: Mapping[str, float], given: Given, redactor: Redactor
) -> tuple[set[str], list[float]]:
    number = as_number(value)
    text = str(value)[:_MAX_TEXT] if number is None else f"{number:.15g}"
    text = text.casefold() if "case_insensitive" in rules else text
    facts = facts_of(text)
    if is_generated(text):
        return {_hashed("shape", "generated")}, []
    if is_prose(text) or "free_text" in rules or len(text) > _LONGEST_NAME:
        # Its words may differ, but not its language, its currency or where it points.
        traits = {*_of_language(signals_of(text))}
        traits |= {f"currency:{name}" for name in currencies_in(text)}
        for fact in facts:
            traits.update(_of_form(fact.value) if fact.kind in ("link", "address") else ())
    else:
        traits = {_hashed("value", text), *_of_form(text if number is None else "0")}
    if any(fact not in given.facts for fact in facts):
        traits.add(UNFOUNDED)
    if "tolerance" in rules and number is not None:
        traits = set()
    if number is not None:
        numbers = [number]
    else:
        amounts = facts_of(redactor.text(text)) if facts else ()
        numbers = [as_number(fact.value) or 0.0 for fact in amounts if fact.kind == "amount"]
    if names_an_id(path):
        return traits, []
    for each in numbers:
        kinds = {"negative": each < 0, "zero": each == 0, "huge": abs(each) >= _LARGEST}
        traits.update(kind for kind, holds in kinds.items() if holds)
    return traits, [abs(each) for each in numbers if 0 < abs(each) < _LARGEST]


def _of_form(text: str) -> Iterator[str]:
    """`ORD-1842` has the form `ORD-0` and the shape `a-0`. An address's form is its domain."""
    form = _SERIAL.sub("0", text)
    yield _hashed("shape", _LETTERS.sub("a", form))
    if "://" in text:
        try:
            form = urlsplit(text).hostname or form
        except ValueError:
            form = "://"
    elif "@" in text:
        form = text.rpartition("@")[2].lower()
    # Twice, since two forms share one bucket too often.
    yield from (_hashed("form", form), _hashed("form2", form))


def _hashed(family: str, text: str) -> str:
    digest = hashlib.blake2b(f"{family} {text}".encode(errors="replace"), digest_size=1).digest()
    return f"{family}#{digest[0] % _BUCKETS}"
