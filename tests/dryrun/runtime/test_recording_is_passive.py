"""An agent sees the same values, and its database the same queries, with and without recording."""

import collections
import dataclasses
import functools
import io
import json
import random
import types
from collections.abc import Iterable, Mapping
from typing import Any

import httpx
import openai
import pytest
import requests
import sqlalchemy as sa
from django.utils.functional import SimpleLazyObject
from pydantic import BaseModel, ConfigDict, RootModel, computed_field, field_serializer
from sqlalchemy import orm
from werkzeug.local import LocalProxy

import dryrun
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from dryrun.serve._entries import answer_with, entries
from dryrun.testing import ScriptedModel

pytestmark = pytest.mark.slow
EVENTS = []  # whatever a value did because it was looked at


def did(what, value=None):
    EVENTS.append(what)
    return value


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    total: orm.Mapped[int]


ENGINE = sa.create_engine("sqlite://")
Base.metadata.create_all(ENGINE)
sa.event.listen(ENGINE, "before_cursor_execute", lambda *_: did("query"))
with orm.Session(ENGINE) as setup, setup.begin():
    setup.add(Order(1, 50))


def expired_row():
    session = orm.Session(ENGINE)
    row = session.get(Order, 1)
    session.commit()
    return row, lambda: (row.total, session.close())


class Mail(BaseModel):
    to: Iterable[Any]


class Holder(BaseModel):
    model_config = ConfigDict(extra="allow")
    held: Any

    @computed_field
    def costly(self) -> int:
        return did("computed", 1)


class Listing(BaseModel):
    held: Any

    @field_serializer("held")
    def as_list(self, held):
        return list(held)


@dataclasses.dataclass
class Box:
    held: Any


class Plain:
    def __init__(self, held):
        self.held = held

    loud = property(lambda self: did("property"))
    cached = functools.cached_property(lambda self: did("cached"))

    def __repr__(self):
        return did("repr", "Plain")


class Slotted:
    __slots__ = ("empty", "held")

    def __init__(self, held):
        self.held = held

    def __getattr__(self, name):
        raise AttributeError(did("getattr", name))


class Remote(Mapping):
    __getitem__ = lambda self, key: did("fetch", 1)  # noqa: E731
    __iter__ = lambda self: did("keys", iter("a"))  # noqa: E731
    __len__ = lambda self: did("count", 1)  # noqa: E731


class Paged(list):
    def __iter__(self):
        return did("page", iter([1]))


class Noting(dict):
    def items(self):
        return did("items", super().items())

    def __getitem__(self, key):
        return did("used", super().__getitem__(key))


def counting():
    for number in range(3):
        yield did("yield", number)


def drained(value):
    return value, lambda: list(value)


def mail(source):
    made = Mail(to=source)
    return made, lambda: list(made.to)


def after(value, look):
    return value, lambda: look(value)


LEAVES = {
    "iterator": lambda: drained(iter([1, 2])),
    "set iterator": lambda: drained(iter({1, 2})),
    "generator": lambda: drained(counting()),
    "map": lambda: drained(map(did, "ab")),
    "file": lambda: drained(io.StringIO("a\nb\n")),
    "bytes file": lambda: drained(io.BytesIO(b"a\nb\n")),
    "field": lambda: mail(["a", "b"]),
    "generator field": lambda: mail(counting()),
    "row": expired_row,
    "query": lambda: after(orm.Session(ENGINE).query(Order.total), lambda query: query.all()),
    "cursor": lambda: drained(ENGINE.connect().execute(sa.select(Order.total))),
    "lazy": lambda: after(SimpleLazyObject(lambda: did("load", "x")), str),
    "proxy": lambda: after(LocalProxy(lambda: did("resolve", "x")), str),
    "remote": lambda: after(Remote(), dict),
    "proxied mapping": lambda: after(types.MappingProxyType(Remote()), dict),
    "paged": lambda: drained(Paged()),
    "noting": lambda: after(Noting(a=1), len),
    "defaults": lambda: after(collections.defaultdict(list, a=[1]), dict),
    "properties": lambda: after(Plain(1), lambda plain: dict(vars(plain))),
}
WRAPPERS = [
    lambda held: [held] * 40,
    lambda held: (1, held),
    lambda held: {"a": held},
    lambda held: collections.OrderedDict(a=held),
    lambda held: collections.deque([held]),
    lambda held: {Plain(held), Plain(2)},
    lambda held: Holder.model_construct(held=held),
    lambda held: Holder.model_construct(held=1, more=held),
    lambda held: Listing.model_construct(held=held),
    lambda held: RootModel[Any].model_construct(held),
    lambda held: Mail(to=[held]),
    lambda held: types.SimpleNamespace(held=held),
    Box,
    Plain,
    Slotted,
]


def as_argument(value):
    dryrun.write(lambda value: None, name="send")(value)


def as_result(value):
    assert dryrun.read(lambda: value, name="get")() is value


def as_item(value):
    @dryrun.read
    def each():
        yield value

    assert next(each()) is value


def as_error(value):
    @dryrun.read
    def failing():
        error = ValueError("no")
        error.held = value
        raise error

    with pytest.raises(ValueError, match="no"):
        failing()


def as_state(value):
    assert dryrun.state.store({"key": value})["key"] is value


def as_stored(value):
    class Store:
        path = "elsewhere"

        def get(self):
            return value

    assert dryrun.state.store(Store()).get() is value


def as_entry(value):
    def job(value):
        pass

    dryrun.entry(job)
    if recorder := current():
        entries["job"]._request([value], {}, 10**7)
        answer_with(value, recorder)


@pytest.mark.parametrize(
    "use", [as_argument, as_result, as_item, as_error, as_state, as_stored, as_entry]
)
@pytest.mark.parametrize("leaf", LEAVES)
def test_an_agent_sees_the_same_with_and_without_recording(lane, monkeypatch, leaf, use):
    monkeypatch.setattr(process, "has_entries", False)

    def agent(seed):
        chance = random.Random(f"{leaf} {seed}")
        value, look = LEAVES[leaf]()
        for wrap in chance.choices(WRAPPERS, k=seed % 3):
            value = wrap(value)
        EVENTS.clear()
        use(value)
        return list(EVENTS), look(), list(EVENTS)

    try:
        for seed in range(24):
            lane.become("live")
            unrecorded = agent(seed)
            lane.primary(functools.partial(agent, seed))
            assert lane.returned == unrecorded, seed
            assert not [name for name in process.counters if "fault" in name], seed
    finally:
        entries.pop("job", None)


def test_a_store_that_yields_is_read_only_as_far_as_the_agent_reads(lane):
    class Store:
        path = "elsewhere"

        def history(self):
            yield from counting()

    def agent():
        return next(dryrun.state.store(Store()).history())

    EVENTS.clear()
    run = lane.primary(agent)
    assert EVENTS == ["yield"]
    lane.replay(agent, run)
    assert (lane.returned, EVENTS) == (0, ["yield"])


def test_what_an_iterator_has_left_is_recorded_and_replayed(lane):
    @dryrun.read
    def recipients():
        names = iter(["skipped", "b"])
        next(names)
        return did("ran", (Mail(to=["a"]), names))

    run = lane.primary(recipients)
    EVENTS.clear()
    lane.replay(recipients, run)
    assert (list(lane.returned[0].to), list(lane.returned[1]), EVENTS) == (["a"], ["b"], [])


def test_an_object_of_plain_data_shows_in_arguments_and_a_client_does_not(lane):
    class Money:
        def __init__(self):
            self._cents, self.currency, self.api_key = 150, Plain("USD"), "hunter2"

    with orm.Session(ENGINE) as session:
        given = [Money(), Holder(held=Money()), session.get(Order, 1), Plain(session), counting()]
        run = lane.primary(lambda: as_argument(given))
    money = {"_cents": 150, "currency": {"held": "USD"}, "api_key": "<str>"}
    shown = [money, {"held": money}, {"id": 1, "total": 50}, "<Plain>", "<generator>"]
    assert json.dumps(run.calls[0].arguments["value"]) == json.dumps(shown)


@pytest.mark.parametrize("make", [iter, lambda names: (name for name in names)])
def test_the_authors_callbacks_use_up_no_iterator(lane, make):
    @dryrun.write(impact=lambda cc, mail: " ".join([*cc, *mail.to]), failed=lambda it: not list(it))
    def send(cc, mail):
        return make([*cc, *mail.to])

    run = lane.primary(lambda: list(send(make(["a"]), Mail(to=make(["b"])))))
    assert lane.returned == ["a", "b"]
    assert run.calls[0].impact == ("a b" if make is iter else None)


@pytest.mark.parametrize("client", ["openai", "httpx", "requests"])
def test_a_model_gets_the_whole_of_a_request_that_can_be_read_once(lane, client):
    messages = [{"role": "user", "content": "refund 7"}]
    body = json.dumps({"model": "m", "messages": messages}).encode()

    def ask(base):
        dryrun.instrument()
        if client == "openai":
            with openai.OpenAI(base_url=base, api_key="scripted") as sdk:
                sdk.chat.completions.create(model="m", messages=(each for each in messages))
        elif client == "httpx":
            length = {"content-length": str(len(body))}
            httpx.post(f"{base}/chat/completions", content=iter([body]), headers=length)
        else:
            requests.post(f"{base}/chat/completions", data=io.BytesIO(body), timeout=30)

    with ScriptedModel(default="done") as model:
        lane.primary(lambda: ask(model.environ["OPENAI_BASE_URL"]))
    assert [prompt.body["messages"] for prompt in model.prompts] == [messages]
