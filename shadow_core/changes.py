"""How the setups of two versions' model requests differ, one change at a time."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from shadow_core.model_requests import Setup, as_text, tool_name
from shadow_core.record import Json
from shadow_core.sent_requests import (
    Change as Change,
    Counterpart as Counterpart,
    PutBack as PutBack,
)
from shadow_core.wire.shapes import obj

# They name a request, a user or a thread, and say nothing about a version.
_OF_ONE_REQUEST = {
    *("previous_response_id", "conversation", "container", "thread", "metadata", "user"),
    *("prompt_cache_key", "safety_identifier", "requestMetadata", "labels", "cachedContent"),
    *("model", "store", "stream_options"),
}
_FIXED = {"stream", "background"}  # the agent's code depends on them
_NESTED = {"generationConfig", "generation_config", "inferenceConfig", "options", "toolConfig"}
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?] )(?=\S)|(?<=[。\uff01\uff1f])(?=\S)")
_WORD = re.compile(r"[\u3000-\u9fff]|\w+")
_REWORDED = 0.5  # the share of their words that two lines have in common
_SAME_CHANGE = 0.6
_MOST_PAIRS = 2500  # of lines, among which reworded ones are looked for


class Stretch(NamedTuple):
    """A piece of the system prompt in both versions, with the white space after it."""

    before: str
    after: str

    @property
    def change(self) -> Change | None:
        before, after = self.before.strip(), self.after.strip()
        return None if before == after else Change("line", "", before or None, after or None)


def changes_between(old: Setup, new: Setup) -> list[Change]:
    old_place, new_place = (_place(each) for each in (old, new))
    other_api = old.api != new.api
    found = []
    if old_place != new_place:
        found.append(Change("endpoint", "", old_place, new_place, True))
    if old.model != new.model:
        # Another provider has other models, and takes another key.
        elsewhere = old_place.split("/")[:3] != new_place.split("/")[:3]
        found.append(Change("model", "", old.model, new.model, elsewhere or not old.model))
    if old.omitted or new.omitted:
        return found
    ours, theirs = parameters_of(old), parameters_of(new)
    for name in sorted({*ours, *theirs}):
        if ours.get(name, ...) != theirs.get(name, ...):
            before, after = (as_text(e[name]) if name in e else None for e in (ours, theirs))
            found.append(Change("parameter", name, before, after, other_api or name in _FIXED))
    found += filter(None, (each.change for each in stretches(old.system, new.system)))
    ours, theirs = ({tool_name(tool): tool for tool in each.tools} for each in (old, new))
    for name in {**ours, **theirs}:
        one, other = ours.get(name), theirs.get(name)
        if other_api and one and other and description_of(one) == description_of(other):
            continue  # each API writes the same schema in its own way
        if one != other:
            before, after = (None if e is None else as_text(e) for e in (one, other))
            found.append(Change("tool", name, before, after, other_api and one is not None))
    return list(dict.fromkeys(found))


def _place(setup: Setup) -> str:
    """Without the model, which some APIs name in the path."""
    return re.sub(r"/(models?|deployments)/(arn:[^/]*/)?[^/:]+(:\d+)?", r"/\1/…", setup.endpoint)


def parameters_of(setup: Setup) -> dict[str, Json]:
    flat: dict[str, Json] = {}
    for name, value in setup.parameters.items():
        if name in _NESTED and isinstance(value, dict):
            flat |= {f"{name}.{key}": item for key, item in value.items()}
        elif name not in _OF_ONE_REQUEST and value is not None:
            flat[name] = value
    return flat


def description_of(tool: Json) -> Json:
    fields = obj(tool)
    inner = obj(fields.get("function") or fields.get("custom") or fields.get("toolSpec")) or fields
    return inner.get("description")


def stretches(old: str | None, new: str | None) -> Iterator[Stretch]:
    """Both prompts, line by line. An edited line goes sentence by sentence."""
    lines = [(f"{text}\n" if text else "").splitlines(keepends=True) for text in (old, new)]
    for line in _aligned(*lines):
        if line.change and line.before and line.after:
            yield from _aligned(*map(_SENTENCE_END.split, line))
        else:
            yield line


def _aligned(old: Sequence[str], new: Sequence[str]) -> Iterator[Stretch]:
    bare = [[each.strip() for each in side] for side in (old, new)]
    for tag, i, i_end, j, j_end in SequenceMatcher(None, bare[0], bare[1]).get_opcodes():
        if tag == "equal":
            yield from map(Stretch, old[i:i_end], new[j:j_end])
        else:
            yield from _reworded(old[i:i_end], new[j:j_end])


def _reworded(old: Sequence[str], new: Sequence[str]) -> Iterator[Stretch]:
    """Pairs the lines that are much alike. The others were removed or added."""
    done = 0
    for line in old:
        later = range(done, len(new)) if len(old) * len(new) <= _MOST_PAIRS else ()
        scores = {j: _line_similarity(line, new[j]) for j in later}
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or (scores[best] < _REWORDED and (old[1:] or new[1:])):
            yield Stretch(line, "")
            continue
        yield from (Stretch("", each) for each in new[done:best])
        yield Stretch(line, new[best])
        done = best + 1
    yield from (Stretch("", each) for each in new[done:])


def _line_similarity(old: str, new: str) -> float:
    sentences = [{each.strip() for each in _SENTENCE_END.split(line)} - {""} for line in (old, new)]
    return max(overlap(old, new), _REWORDED * bool(sentences[0] & sentences[1]))


def overlap(one: str | None, other: str | None) -> float:
    """The share of their words that two texts have in common."""
    ours, theirs = (set(_WORD.findall((text or "").lower())) for text in (one, other))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs)) if ours or theirs else 1.0


def likeness(one: Setup, other: Setup) -> float:
    """From 0 to a little over 1: whether two setups are of the same agent or step."""
    score = overlap(one.system, other.system)
    if one.tools or other.tools:
        names = (" ".join(map(tool_name, each.tools)) for each in (one, other))
        score = (score + overlap(*names)) / 2
    ties = one.system == other.system, one.model == other.model
    return score + 0.01 * (sum(ties) + (parameters_of(one) == parameters_of(other)))


def same_change(change: Change, among: Sequence[Change]) -> Change | None:
    """Itself, or else the same change with another request's name, date or id filled in."""
    if change in among:
        return change

    def score(other: Change) -> float:
        kinds = [(e.part, e.name, e.before is None, e.after is None) for e in (change, other)]
        if kinds[0] != kinds[1] or change.part in ("model", "endpoint"):
            return 0.0
        texts = [(change.before, other.before), (change.after, other.after)]
        alike = min(overlap(*(re.sub(r"\w*\d\w*", "0", e or "") for e in pair)) for pair in texts)
        return alike + bool(change.name) + 0.01 * overlap(change.after, other.after)

    best = max(among, key=score, default=None)
    return best if best and score(best) >= _SAME_CHANGE else None
