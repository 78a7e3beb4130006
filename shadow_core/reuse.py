"""When a shadow run's model request may be answered with the primary's response."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from shadow_core.record import Json, Record
from shadow_core.sent_requests import (
    ModelRequests,
    SentMessage,
    SentRequest,
    Setup,
    as_text,
    other_option,
)

# A model reads these objects as text, so the order of their keys is part of the request.
_ORDERED = ("properties", "input", "args", "json")
_MASK = "\0"


@dataclass(slots=True)
class Reuse(Record):
    """The part of an envelope that offers the primary's turns."""

    requests: ModelRequests
    ignore: list[str] = field(default_factory=list)  # patterns that may differ
    # The turns that another replay reused. None: any, until the first that is paid for has ended.
    turns: list[int] | None = None


class RequestMatcher:
    """`aliases` gives the primary's id for each one that was handed out in its place."""

    def __init__(self, ignore: Iterable[str], aliases: Mapping[str, str] | None = None) -> None:
        self._patterns = [re.compile(pattern) for pattern in ignore]
        self._aliases = {} if aliases is None else aliases
        self._forms: dict[str, str] = {}

    def are_equal(
        self, first: ModelRequests, ours: SentRequest, second: ModelRequests, theirs: SentRequest
    ) -> bool:
        if other_option(ours, theirs):
            return False
        if ours.digest == theirs.digest:
            return True
        if len(ours.messages) != len(theirs.messages):
            return False
        pairs = zip(first.messages_of(ours), second.messages_of(theirs), strict=True)
        return self._are_alike(first.setup_of(ours), second.setup_of(theirs)) and all(
            self._are_alike(*pair) for pair in pairs
        )

    def _are_alike(self, one: Setup | SentMessage, other: Setup | SentMessage) -> bool:
        if one.digest == other.digest:
            return True
        form = self._form(one)
        return form is not None and form == self._form(other)

    def _form(self, part: Setup | SentMessage) -> str | None:
        if part.omitted if isinstance(part, Setup) else part.text is None:
            return None
        if part.digest not in self._forms:
            if isinstance(part, Setup):
                # No pattern reaches the model's name, which often holds a date.
                rest = [part.parameters, part.system, part.tools, part.layout]
                form = [part.endpoint, part.model, self._plain(rest)]
            else:
                form = self._plain(part.value)
            self._forms[part.digest] = as_text(form)
        return self._forms[part.digest]

    def _plain(self, value: Json, ordered: bool = False) -> Json:
        if isinstance(value, str):
            value = self._aliases.get(value, value)
            for pattern in self._patterns:
                value = pattern.sub(_MASK, value)
        elif isinstance(value, list):
            return [self._plain(item, ordered) for item in value]
        elif isinstance(value, dict):
            keys = value if ordered else sorted(value)
            return {key: self._plain(value[key], ordered or key in _ORDERED) for key in keys}
        return value


def reach_same_models(run: ModelRequests | None, witness: ModelRequests | None) -> bool:
    """Whether each turn that `run` reused would have gone to the model that `witness` reaches.

    The witness is the control's run, which reused the same turns, or else the primary's own.
    """
    theirs = witness.sent if witness else []
    routes = {each.turn: each.route for each in theirs if each.response}
    routes |= {each.reused: each.route for each in theirs if each.reused is not None}
    return all(
        each.route is not None and each.route == routes.get(each.reused)
        for each in (run.sent if run else [])
        if each.reused is not None
    )
