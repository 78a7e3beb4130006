"""A pair as a person sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from diffing import told
from shadow_core.arguments import unwrapped
from shadow_core.config.policy import Policy
from shadow_core.record import Record
from shadow_core.text import unescaped
from shadow_core.wire.shapes import obj, objects, text_of
from shadow_store.stored import StoredComparison, StoredRequest
from shadowlane.console import user_message
from shadowlane.review.labels.continuations import Continuation, continuations
from shadowlane.review.labels.records import Label

MOST_EARLIER = 10  # requests
_HISTORY_KEYS = ("messages", "contents", "input", "history", "chat_history")
_ROLES = {"user": "user", "human": "user"} | dict.fromkeys(("assistant", "ai", "model"), "agent")


@dataclass(slots=True)
class Message(Record):
    role: str  # user or agent
    text: str

    @property
    def size(self) -> int:
        return len(self.text)


@dataclass(slots=True)
class BlindPair(Record):
    id: str
    request: str  # what the user said last
    a: Continuation
    b: Continuation
    history: list[Message] = field(default_factory=list)  # what both sides went on from


def blind(
    label: Label, stored: StoredComparison, policy: Policy, earlier: Sequence[StoredComparison] = ()
) -> BlindPair:
    """`earlier` gives the history, where the request does not carry its own."""
    primary, candidate = continuations(stored.comparison, policy)
    a, b = (candidate, primary) if label.candidate_shown_as == "a" else (primary, candidate)
    request = user_message(stored.request)
    history = _history_in(stored.request, request)
    for each in () if history else earlier:
        history.append(Message("user", user_message(each.request)))
        history.append(Message("agent", unescaped(told(each.comparison.primary))))
    return BlindPair(label.id, request, a, b, history[-2 * MOST_EARLIER :])


def _history_in(request: StoredRequest, latest: str) -> list[Message]:
    fields = obj(unwrapped(request.body or ""))
    sent = next(filter(None, (objects(fields.get(key)) for key in _HISTORY_KEYS)), [])
    messages = [
        Message(role, text)
        for each in sent
        if (role := _ROLES.get(str(each.get("role") or each.get("type"))))
        if (text := text_of(each.get("content") or each.get("parts")))
    ]
    return messages[:-1] if messages[-1:] == [Message("user", latest)] else messages
