"""Stores that do more than store, and stores that hand out pages of models."""

from typing import Any, Generic, TypeVar

import pydantic
import pytest

import dryrun

Item = TypeVar("Item")


class Note(pydantic.BaseModel):
    text: str


class Page(pydantic.BaseModel, Generic[Item]):
    data: list[Item]
    extra: dict[str, Any] = pydantic.Field({}, alias="Extra")
    cursor: Any = None


PAGES = {
    "items": Page(data=[Note(text="a"), {"text": "b"}]),
    "alias": Page(data=[], Extra={"a/b": [Note(text="a")], "n": 1}),
    "nested": Page(data=[Page(data=[Note(text="a")])], cursor=Note(text="b")),
    "plain": Page(data=[1, {"text": "a"}]),
}


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_models_in_a_field_of_no_stated_class_come_back_as_models(lane, page):
    loaded = []

    class Remote:
        def load_items(self):
            loaded.append(page)
            return page

    store = dryrun.state.store(Remote())
    lane.replay(store.load_items, lane.primary(store.load_items))
    assert (lane.returned, len(loaded)) == (page, 1)


def service_with(rows, **options):
    @dryrun.state.store(**options)
    class Service:
        def history(self, key):
            return list(rows)

        def _keep(self, key, text):
            rows.append(text)

        def chat(self, key, text, style):
            self._keep(key, text)
            return style(" ".join(self.history(key)))

    return Service()


def test_with_saves_named_the_method_that_runs_the_agent_runs(lane):
    rows = ["hello"]
    service = service_with(rows, loads=["history"], saves=["_keep"])
    tape = lane.primary(lambda: service.chat("c", "again", str.lower))
    rows.append("later")
    run = lane.replay(lambda: service.chat("c", "again", str.upper), tape)
    assert (lane.returned, run.tainted) == ("HELLO AGAIN", False)
    assert rows == ["hello", "again", "later"]


def test_a_misspelt_save_is_refused():
    with pytest.raises(TypeError, match="no method 'keep', which saves= names"):
        service_with([], saves=["keep"])
