"""Results of simulated writes, the time, ids and whole stores."""

import asyncio
import collections
import dataclasses
import json
import sqlite3
import threading
import uuid

import pydantic
import pytest

import dryrun
from shadow_core.replay import Envelope
from tests.dryrun.runtime.support import steps


@dryrun.write
def open_ticket(note: str, amount: int = 120) -> dict:
    return {"ticket_id": "T1", "amount": amount, "version": 120, "text": f"{note} for {amount}."}


def test_a_simulated_write_takes_after_the_primarys_and_echoes_its_own_arguments(lane):
    run = lane.replay(lambda: open_ticket("bye", 60), lane.primary(lambda: open_ticket("hello")))
    assert lane.returned == {"ticket_id": "T1", "amount": 60, "version": 120, "text": "bye for 60."}
    assert steps(run) == [("open_ticket", "simulated")]


def test_reworded_writes_each_get_the_id_of_their_counterpart(lane):
    ids = iter(["T1", "T2"])
    create = dryrun.write(name="create")(lambda note: json.dumps({"id": next(ids), "note": note}))
    tape = lane.primary(lambda: [create("one"), create("two")])
    lane.replay(lambda: [json.loads(create(note)) for note in ("first", "second")], tape)
    assert lane.returned == [{"id": "T1", "note": "first"}, {"id": "T2", "note": "second"}]


def test_a_write_that_this_primary_did_not_make_has_an_earlier_shape_and_none_of_its_values(lane):
    @dryrun.write
    def book(city):
        return {"booking": {"guest": "Ada", "nights": 4}, "status": "held", "city": city}

    earlier = lane.primary(lambda: book("Oslo"))
    lane.replay(lambda: None, earlier)
    lane.become = lambda mode: None  # the same shadow process
    lane.replay(lambda: book("Rome"))
    booking = {"guest": "simulated-guest", "nights": 1}
    assert lane.returned == {"booking": booking, "status": "held", "city": "Rome"}


def test_before_any_result_was_seen_a_dict_has_whatever_field_is_read(lane):
    lane.replay(lambda: open_ticket("hello")["ticket_id"])
    assert lane.returned == "simulated-ticket_id"


def test_the_authors_own_simulation_comes_first(lane):
    pay = dryrun.write(name="pay", simulate=lambda amount: "made up")(lambda amount: "real")
    lane.replay(lambda: pay(2), lane.primary(lambda: pay(1)))
    assert lane.returned == "made up"


def test_the_time_and_ids_are_the_primarys_whatever_its_tools_took(lane):
    stamp = dryrun.write(name="stamp")(lambda: [dryrun.now(), dryrun.uuid4()])

    def script():
        return [dryrun.now(), dryrun.uuid4(), stamp(), dryrun.now(None), dryrun.uuid4()]

    tape, first = lane.primary(script), lane.returned
    lane.replay(lambda: (dryrun.uuid4("new"), script(), dryrun.uuid4(), dryrun.now()), tape)
    new, again, extra, later = lane.returned
    assert again == first
    assert len({first[1], first[4], new, extra}) == 4 and extra.version == 4
    assert later >= first[0]
    lane.primary(script)
    assert lane.returned[1] != first[1]


def test_asking_the_time_often_is_one_call_and_no_work_of_the_agents(lane):
    run = lane.primary(lambda: [dryrun.now() for _ in range(3000)])
    assert (len(run.calls), run.limits_hit, run.recorded_nothing) == (1, [], True)


class Conversation:
    def __init__(self):
        self.messages = collections.deque(maxlen=10)
        self.lock = threading.Lock()


class InMemory:
    def __init__(self):
        self._all = {}
        self._lock = threading.Lock()

    def conversation(self, key):
        with self._lock:
            return self._all.setdefault(key, Conversation())

    def add(self, key, role, content):
        self.conversation(key).messages.append({"role": role, "content": content})

    def get(self, key):
        return list(self.conversation(key).messages)


class OnDisk:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table messages (key, role, content)")

    def add(self, key, role, content):
        self.db.execute("insert into messages values (?, ?, ?)", (key, role, content))

    def get(self, key):
        rows = self.db.execute("select role, content from messages where key = ?", (key,))
        return [{"role": role, "content": content} for role, content in rows]


class OverADict:
    def __init__(self, entries):
        self.entries = dryrun.state.store(entries, name="chats")

    def add(self, key, role, content):
        self.entries[key].append({"role": role, "content": content})

    def get(self, key):
        return list(self.entries[key])


STORES = {
    "in memory": lambda: dryrun.state.store(InMemory()),
    "on disk": lambda: dryrun.state.store(OnDisk()),
    "a class": dryrun.state.store(type("Declared", (InMemory,), {})),
    "a defaultdict": lambda: OverADict(collections.defaultdict(list)),
}


def chat(store, key, asked, answer):
    store.add(key, "user", asked)
    before = store.get(key)
    store.add(key, "assistant", answer)
    return [[message["content"] for message in each] for each in (before, store.get(key))]


@pytest.mark.parametrize("make", STORES.values(), ids=STORES)
@pytest.mark.parametrize("answer", ["fine", "another answer"])
def test_a_replay_has_the_primarys_history_and_its_own_saves(lane, make, answer):
    live, shadow = make(), make()
    lane.primary(lambda: chat(live, "c", "hello", "hi"))
    tape = lane.primary(lambda: chat(live, "c", "well?", "fine"))
    for _ in range(2):
        run = lane.replay(lambda: chat(shadow, "c", "well?", answer), tape)
        assert lane.returned == [["hello", "hi", "well?"], ["hello", "hi", "well?", answer]]
        assert not run.tainted
    assert shadow.get("c") == []
    assert {call.kind for call in tape.calls + run.calls} == {"state"}


@pytest.mark.parametrize("make", STORES.values(), ids=STORES)
def test_a_first_turn_under_a_new_id_is_not_tainted(lane, make):
    live, shadow = make(), make()
    tape = lane.primary(lambda: chat(live, str(uuid.uuid4()), "hello", "hi"))
    run = lane.replay(lambda: chat(shadow, str(uuid.uuid4()), "hello", "hey"), tape)
    assert lane.returned == [["hello"], ["hello", "hey"]]
    assert not run.tainted


def test_a_first_turn_of_declared_functions_is_not_tainted_but_another_conversation_is(lane):
    load = dryrun.state.load(name="load")(lambda key: [])
    save = dryrun.state.save(name="save")(lambda key, messages: None)

    def turn(key):
        save(key, [*load(key), "hello"])

    tape = lane.primary(lambda: turn(uuid.uuid4().hex))
    assert not lane.replay(lambda: turn(uuid.uuid4().hex), tape).tainted
    assert lane.replay(lambda: turn("general"), tape).tainted


def test_ids_that_the_client_sent_are_never_taken_for_each_other():
    from dryrun.replay._tape import Tape
    from shadow_core.run import Call
    from shadow_core.traffic import Request

    sent, own = uuid.uuid4().hex, {"key": uuid.uuid4().hex}
    request = Request("POST", "/", body=sent.encode())
    tape = Tape(Envelope("a", request, [Call("load", {"key": sent}, "state")]))
    assert tape.with_primary_ids("load", own) == own


NOTES = []


def test_a_store_with_a_dict_that_also_writes_elsewhere_is_held_back(lane):
    class Cached:
        def __init__(self):
            self.cache = {}

        def put(self, key, value):
            self.cache[key] = value
            self._persist(value)

        def _persist(self, value):
            NOTES.append(value)

    store = dryrun.state.store(Cached())
    lane.replay(lambda: store.put("a", 1))
    assert NOTES == []


class Message(pydantic.BaseModel):
    text: str


@dataclasses.dataclass
class Thread:
    id: str
    messages: list[Message]


def test_an_async_store_gives_back_its_own_types_and_what_its_saves_returned(lane):
    class Remote:
        def __init__(self):
            self.url, self.made = "db://", []

        async def get_or_create(self, key=None):
            self.made.append(key)
            return Thread(uuid.uuid4().hex, [Message(text="hello")])

        async def newest(self):
            yield Message(text=f"of {len(self.made)}")

    store = dryrun.state.store(Remote(), loads=["newest"])

    async def script():
        await asyncio.sleep(0)
        return await store.get_or_create(), [each async for each in store.newest()]

    tape, first = lane.primary(script), lane.returned
    lane.replay(script, tape)
    assert (lane.returned, store.made) == (first, [None])
    assert isinstance(store, Remote)


def test_going_through_a_dict_records_nobody_elses_conversation(lane):
    chats = dryrun.state.store({"other": ["secret"]})
    run = lane.primary(lambda: (len(chats), dict(chats.items()), chats.get("mine")))
    assert lane.returned == (1, {"other": ["secret"]}, None)
    assert b"secret" not in run.to_json()


@pytest.mark.parametrize("store", [[], "text", json, len])
def test_what_is_no_store_is_refused(store):
    with pytest.raises(TypeError, match="takes a dict"):
        dryrun.state.store(store)
