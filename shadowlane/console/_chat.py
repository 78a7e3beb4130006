"""Lays a comparison out as a chat: what the user said, and what each side did and answered."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from markupsafe import Markup

from diffing import Comparison, is_major
from shadow_core.arguments import unwrapped
from shadow_core.follow_ups import follow_up_of
from shadow_core.record import Json
from shadow_core.text import unescaped
from shadow_core.wire.shapes import obj, objects, string, text_of
from shadow_store.stored import StoredRequest
from shadowlane.console._markdown import rendered_pair
from shadowlane.console._side_by_side import Cell, ShownFollowUp, follow_ups_of

# By side: each of the user's messages, and how many turns came before it.
Said = Mapping[str, Sequence[tuple[int, str]]]

_MESSAGE_KEYS = (
    *(
        "message",
        "new_message",
        "newmessage",
        "user_message",
        "user_input",
        "usermessage",
        "inputtext",
        "chatinput",
        "messages",
        "contents",
        "input",
    ),
    *("query", "question", "prompt", "text", "content", "parts", "msg", "q", "params", "data"),
)


@dataclass
class ChatSide:
    said: str = ""
    items: list[Cell | str] = field(default_factory=list)  # calls and replies, in their order
    follow_ups: list[ShownFollowUp] = field(default_factory=list)

    @property
    def replies(self) -> list[str]:
        return [item for item in self.items if isinstance(item, str)]


@dataclass
class ChatRow:
    primary: ChatSide
    candidate: ChatSide
    weighty: bool  # a write differs, or the candidate did something else that the gate counts

    @property
    def parted(self) -> bool:
        cells = (i for i in (*self.primary.items, *self.candidate.items) if isinstance(i, Cell))
        if self.weighty or self.candidate.follow_ups:
            return True
        return any(cell.status != "same" for cell in cells)

    @property
    def difference(self) -> int:
        """3 for writes or a failure, 2 for other calls, 1 for words, and 0 for none."""
        is_reworded = self.primary.replies != self.candidate.replies
        return 3 if self.weighty else 2 if self.parted else int(is_reworded)

    def marked(self) -> tuple[dict[str, Markup], dict[str, Markup]]:
        """Each side's last reply, by its text, marked against the other's to the same message."""
        ours, theirs = self.primary.replies, self.candidate.replies
        if not (ours and theirs and self.primary.said == self.candidate.said):
            return {}, {}
        left, right = rendered_pair(ours[-1], theirs[-1])
        return {ours[-1]: left}, {theirs[-1]: right}


def first_difference(rows: Sequence[ChatRow]) -> int | None:
    """The first row with the gravest kind, since two good runs differ in their words at once."""
    levels = [row.difference for row in rows]
    return levels.index(max(levels)) if any(levels) else None


def opening(comparisons: Sequence[Comparison], wanted: int | None = None) -> int | None:
    """Which request a conversation opens at: `wanted` if it parted, or the first difference."""
    rows = [chat_rows(each, "")[0] for each in comparisons]
    if wanted is not None and rows[wanted].parted:
        return wanted
    first = first_difference(rows)
    return wanted if first is None else first


def user_message(request: StoredRequest) -> str:
    """The latest message in the request, or else the request as it is."""
    body = request.body or ""
    fields = unwrapped(body)
    if isinstance(fields, str):
        fields = dict(parse_qsl(body or request.target.partition("?")[2]))
    return _message_in(fields) or unescaped(body) or f"{request.method} {request.target}"


def _message_in(value: Json, depth: int = 0) -> str:
    if isinstance(value, str) or depth > 6:
        return string(value)
    if isinstance(value, list):
        roles = [(each.get("role") or each.get("type"), each) for each in objects(value)]
        asked = [each for role, each in roles if role in ("user", "human")]
        # Some APIs send a tool's result in the user's name.
        texts = (_message_in(each, depth + 1) for each in reversed(asked))
        return next(filter(None, texts), "") if asked else text_of(value)
    fields = {key.lower(): each for key, each in obj(value).items()}
    values = sorted((fields[key] for key in _MESSAGE_KEYS if key in fields), key=_is_history)
    return next(filter(None, (_message_in(each, depth + 1) for each in values)), "")


def _is_history(value: Json) -> bool:
    """Messages that end in a reply, so that the new one is under another key."""
    last = obj(value[-1]) if isinstance(value, list) and value else {}
    return (last.get("role") or last.get("type")) in ("assistant", "ai", "model")


def chat_rows(comparison: Comparison, said: Said | str) -> list[ChatRow]:
    """One row for a request. A transcript has one for each of the user's messages."""
    sides = [
        [ChatSide(said, _request_items(comparison, side), follow_ups_of(getattr(comparison, side)))]
        if isinstance(said, str)
        else _segments(comparison, side, said.get(side, ()))
        for side in ("primary", "candidate")
    ]
    rows = []
    for ours, theirs in itertools.zip_longest(*sides):
        ours, theirs = ours or ChatSide(), theirs or ChatSide()
        cells = [item for item in (*ours.items, *theirs.items) if isinstance(item, Cell)]
        weighty = any(cell.write and cell.status not in ("same", "moved") for cell in cells)
        rows.append(ChatRow(ours, theirs, weighty))
    if rows and not any(row.weighty for row in rows):
        rows[-1].weighty = any(map(is_major, comparison.candidate_diff.findings))
    return rows


def _cells(comparison: Comparison, side: str) -> Iterator[Cell]:
    run = comparison.primary if side == "primary" else comparison.candidate
    steps = {
        step.primary if side == "primary" else step.shadow: step
        for step in comparison.candidate_diff.steps
    }
    for index, call in enumerate(run.calls):
        # The others keep the agent's own state, or are shown with their follow-up.
        if (step := steps.get(index)) and not follow_up_of(run, index):
            is_write = comparison.is_write(call)
            yield Cell(call, index, is_write, step, step.changed)


def _request_items(comparison: Comparison, side: str) -> list[Cell | str]:
    run = comparison.primary if side == "primary" else comparison.candidate
    return [*_cells(comparison, side), *([unescaped(run.answer)] if run.answer else [])]


def _segments(comparison: Comparison, side: str, said: Sequence[tuple[int, str]]) -> list[ChatSide]:
    run = comparison.primary if side == "primary" else comparison.candidate
    # By turn: the user's messages before it, then its text, then its calls.
    events: list[tuple[int, int, Cell | str]] = [(turn, 0, text) for turn, text in said]
    events += [(at, 1, unescaped(turn.text)) for at, turn in enumerate(run.turns) if turn.text]
    turn = 0
    for cell in _cells(comparison, side):
        turn = turn if cell.call is None or cell.call.turn is None else cell.call.turn
        events.append((turn, 2, cell))
    if run.answer and all(each.text != run.answer for each in run.turns):
        events.append((len(run.turns), 3, unescaped(run.answer)))
    segments: list[ChatSide] = []
    for _, kind, item in sorted(events, key=lambda event: event[:2]):
        if kind == 0 or not segments:
            segments.append(ChatSide(str(item) if kind == 0 else ""))
        if kind:
            segments[-1].items.append(item)
    return segments
