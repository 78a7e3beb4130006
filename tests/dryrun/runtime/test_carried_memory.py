"""A replay that begins with what an earlier one saved, as a follow-up does."""

import copy
import json
import threading
from dataclasses import dataclass, field

import pytest

import dryrun
from dryrun.runtime._recorder import current
from dryrun.serve._carried import begin_with, memory_of


def go_on(lane, tape, *requests):
    """What the last request gave, when each is replayed from the memory of the one before."""
    memory = None

    def replayed(request):
        if memory:
            begin_with(current(), memory)
        return current(), request()

    for request in requests:
        lane.replay(lambda request=request: replayed(request), tape, keep_memory=True)
        recorder, result = lane.returned
        memory = json.loads(json.dumps(memory_of(recorder)))
    return result


def in_a_dict(stored):
    chats = dryrun.state.store(stored)

    def chat(text):
        chats.setdefault("c", []).append(text)
        return list(chats["c"])

    return chat


def saved_whole(stored):
    @dryrun.state.load
    def load_history(db, key: str) -> list[str]:
        return list(stored.get(key, []))

    @dryrun.state.load
    def load_cart(db, key: str) -> list[str]:
        return []

    @dryrun.state.save
    def save_history(db, key: str, texts: list[str], ttl: int = 60) -> None:
        stored[key] = texts

    @dryrun.state.save
    def save_cart(db, key: str, items: list[str]) -> None: ...

    def chat(text):
        db = threading.Condition()
        texts = [*load_history(db, "c"), text]
        save_history(db, "c", texts)
        save_cart(db, "c", [*load_cart(db, "c"), "a pen"])
        return texts

    return chat


def message_by_message(stored):
    @dryrun.state.load
    def history(key):
        return [{"role": "user", "text": text} for text in stored.get(key, [])]

    @dryrun.state.save
    def save_message(key, role, text):
        stored.setdefault(key, []).append(text)

    def chat(text):
        save_message("c", "user", text)
        return [each["text"] for each in history("c")]

    return chat


def by_its_authors_merge(stored):
    @dryrun.state.load(merge=lambda loaded, _, given: f"{loaded} {given['text']}")
    def transcript(key):
        return " ".join(stored.get(key, []))

    @dryrun.state.save
    def note(key, text):
        stored.setdefault(key, []).append(text)

    def chat(text):
        before = transcript("c").split()
        note("c", text)
        return [*before, text]

    return chat


@dataclass
class Session:
    texts: list[str] = field(default_factory=list)


def in_a_store_of_objects(stored):
    @dryrun.state.store
    class Sessions:
        def get(self, key):
            return Session(list(stored[key])) if key in stored else None

        def put(self, key, session):
            stored[key] = session.texts

    def chat(text):
        session = Sessions().get("c") or Session()
        session.texts.append(text)
        Sessions().put("c", session)
        return session.texts

    return chat


@pytest.mark.parametrize("before", [[], ["hello"]])
@pytest.mark.parametrize(
    "way", [in_a_dict, saved_whole, message_by_message, by_its_authors_merge, in_a_store_of_objects]
)
def test_a_shadow_goes_on_from_its_own_saves_and_changes_nothing(lane, way, before):
    stored = {"c": list(before)} if before else {}
    chat = way(stored)
    tape = lane.primary(lambda: chat("refund"))
    chat("only-the-primary-saw-this")
    real = copy.deepcopy(stored)
    requests = [lambda text=text: chat(text) for text in ("refund", "yes", "sure")]
    assert go_on(lane, tape, *requests) == [*before, "refund", "yes", "sure"]
    assert stored == real


def test_a_save_of_an_unknown_form_invents_no_message(lane):
    @dryrun.state.load
    def history(key) -> list[dict]:
        return []

    @dryrun.state.save
    def remember(key, message, answer): ...

    def chat():
        earlier = history("c")
        remember("c", "Refund it", "Shall I?")
        return earlier

    assert go_on(lane, lane.primary(chat), chat, chat) == []


def test_what_the_first_request_only_saved_is_loaded_by_the_next(lane):
    @dryrun.state.save
    def save_pending(key, state): ...

    @dryrun.state.load
    def load_pending(key):
        return {"whose": "the primary's"}

    tape = lane.primary(lambda: load_pending("c"))
    own = {"whose": "its own"}
    assert go_on(lane, tape, lambda: save_pending("c", own), lambda: load_pending("c")) == own
    assert go_on(lane, tape, lambda: save_pending("d", own), lambda: load_pending("c")) != own


def test_a_write_that_was_made_earlier_is_neither_made_again_nor_owed(lane):
    @dryrun.write
    def send(what: str) -> str:
        return f"{what} 17"

    tape = lane.primary(lambda: (send("mail"), send("refund")))
    assert go_on(lane, tape, lambda: send("mail"), lambda: send("refund")) == "refund 17"
    assert lane.returned[0].tape.find_write("send", {"what": "mail"}) is None
    assert lane.returned[0].run.calls[0].source == "tape"
