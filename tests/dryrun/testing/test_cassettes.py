import contextlib
import json
from dataclasses import dataclass

import httpx
import pytest

import dryrun
from dryrun.testing import Reply, ScriptedModel
from dryrun.testing._dry_run import DryRun

KEY = "sk-" + "a1b2" * 8
real_reads = []


@dataclass
class Page:
    titles: tuple[str, ...]
    session_token: str = "a-session-of-ours"


class Throttled(Exception):
    retry_in = None


@dryrun.read
def search(query: str, limit: int) -> Page:
    real_reads.append(query)
    if query == "busy":
        error = Throttled("slow down")
        error.retry_in = 7
        raise error
    return Page(("one", "two"))


@dryrun.write(simulate=lambda: "sent")
def notify(text: str) -> str:
    raise AssertionError("a write ran while recording")


def agent(url, system="Be brief.", limit=50, stream=False):
    from openai import OpenAI

    page = search("tea", limit)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": repr(page)}]
    with OpenAI(base_url=f"{url}/v1", api_key="a-key-in-a-header") as client:
        reply = client.chat.completions.create(model="m", messages=messages, stream=stream)
        if stream:
            text = "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
        else:
            text = reply.choices[0].message.content
    return page.titles, text, notify(text)


@pytest.fixture
def provider():
    with ScriptedModel(Reply(status=429), default="Two teas were found.") as model:
        yield model


@pytest.fixture
def cassette(tmp_path, provider):
    with DryRun(cassette=tmp_path / "c.yaml", record=True):
        agent(provider.url)
    return tmp_path / "c.yaml"


@pytest.mark.parametrize("stream", [False, True])
def test_a_cassette_replays_the_model_and_the_tools(tmp_path, provider, stream):
    with DryRun(cassette=tmp_path / "c.yaml", record=True):
        recorded = agent(provider.url, stream=stream)
    before = provider.calls, len(real_reads)
    with DryRun(cassette=tmp_path / "c.yaml"):
        assert agent(provider.url, stream=stream) == recorded
    assert recorded == (("one", "two"), "Two teas were found.", "sent")
    assert (provider.calls, len(real_reads)) == before


@pytest.mark.parametrize(
    ("change", "diff"),
    [
        ({"limit": "50"}, 'differs from the cassette .*\n  limit: 50 became "50"'),
        ({"system": "Be bold."}, 'messages.0.content: "Be brief." became "Be bold."'),
    ],
)
def test_a_changed_call_fails_with_a_diff_though_it_is_hidden(cassette, provider, change, diff):
    with pytest.raises(AssertionError, match=diff), DryRun(cassette=cassette):  # noqa: SIM117
        with contextlib.suppress(Exception):
            agent(provider.url, **change)


def test_a_place_that_always_changes_can_be_ignored(cassette, provider):
    with DryRun(cassette=cassette, ignore=["messages.0.content"]):
        assert agent(provider.url, system="It is noon.")[2] == "sent"


def test_a_call_that_is_no_longer_made_fails(cassette):
    with pytest.raises(AssertionError, match=r"not made: .*notify"), DryRun(cassette=cassette):
        search("tea", 50)


def test_an_exception_comes_back_with_its_attributes(tmp_path):
    for record in (True, False):
        with DryRun(cassette=tmp_path / "c.yaml", record=record):
            with pytest.raises(Throttled) as raised:
                search("busy", 1)
            assert raised.value.retry_in == 7


def test_a_test_that_fails_leaves_the_cassette_as_it_was(cassette):
    before = cassette.read_text()
    with pytest.raises(KeyError), DryRun(cassette=cassette, record=True):
        raise KeyError
    assert cassette.read_text() == before


def test_no_key_is_written_and_the_cassette_still_replays(tmp_path, monkeypatch):
    path, odd = tmp_path / "c.yaml", 'an "odd" one'
    monkeypatch.setenv("WAREHOUSE_KEY", odd)
    with ScriptedModel(default=f"You said {odd}") as provider:
        for record in (True, False):
            with DryRun(cassette=path, record=record):
                agent(provider.url, system=f"Use {KEY} or {odd}.")
    for secret in (KEY, "odd", "a-key-in-a-header", "a-session-of-ours"):
        assert secret not in path.read_text()


def test_a_key_that_a_stream_splits_stops_the_recording(tmp_path):
    def pieces(request):
        deltas = ({"choices": [{"delta": {"content": part}}]} for part in (KEY[:9], KEY[9:]))
        return httpx.Response(200, text="".join(f"data: {json.dumps(d)}\n\n" for d in deltas))

    client = httpx.Client(transport=httpx.MockTransport(pieces), base_url="http://127.0.0.1")
    path = tmp_path / "c.yaml"
    with pytest.raises(AssertionError, match="key in pieces"), DryRun(cassette=path, record=True):
        client.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "?"}]})
    assert not path.exists()
