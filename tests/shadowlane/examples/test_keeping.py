"""Examples in Redis and in files: redacted, bounded, erasable, and opened by their ids."""

import gzip
import json
import os
import random
import time

import httpx
import pytest
from typer.testing import CliRunner

from diffing import compare
from harness.processes import free_port
from shadow_core.errors import NewerFormatError, ShadowlaneError
from shadow_core.run import Call, Run
from shadow_store import Store
from shadow_store.erasing import Erasure
from shadow_store.stored import StoredRequest
from shadowlane import erasing
from shadowlane.cli import build_app
from shadowlane.config import Config
from shadowlane.examples.files import ExampleFiles, settings_in
from shadowlane.examples.records import MAX_EXCHANGES, Example, Exchange, example_id
from shadowlane.examples.redacting import MAX_BYTES, packed, redacted, unpacked
from shadowlane.examples.store import Examples
from shadowlane.hub.app import create_app

PRIVATE = "ann@example.com"


def example(name, source="canary", text="Done.", request="r1", at=1.0, **fields):
    call = Call("refund", {"to": text, "password": "hunter22"}, "write", result=text)
    run = Run(request, "v2", calls=[call], answer=text, system_prompt="Rules", opening=["Hi"])
    asked = StoredRequest("POST", "/", [("authorization", "x9")], json.dumps({"message": text}))
    return Example(
        example_id(source, name), "A title", [Exchange(request, at, asked, run=run)], **fields
    )


@pytest.fixture
def config(redis_url, agent_name, tmp_path):
    def made(**keys):
        keys |= {"name": agent_name, "redis_url": redis_url, "data_dir": str(tmp_path / "data")}
        return Config(primary={"url": "http://unused"}, **keys)

    return made


@pytest.fixture
async def store(config):
    async with Store(config(redact={"patterns": ["ORD-\\d+"]})) as opened:
        yield opened


async def test_no_part_of_an_example_is_kept_unredacted(store):
    text = f"Mail {PRIVATE} about ORD-17"
    kept = example("a", text=text, notes=[text])
    [exchange] = kept.exchanges
    compared = compare(exchange.run, Run("r1", answer=text), exchange.run, store.config)
    kept.title = text
    kept.exchanges.append(Exchange("r2", 2.0, said=text, comparison=compared))
    examples = Examples(store.link)
    await examples.keep([kept])
    [head] = await examples.listed("canary")
    stored = ((await examples.get(kept.id)).to_json() + head.to_json()).decode()
    for private in (PRIVATE, "ORD-17", "hunter22", "x9", "Rules", '"Hi"'):
        assert private not in stored
    assert head.said.startswith("Mail [email-")


async def test_a_conversation_grows_by_request_up_to_a_limit(store):
    examples = Examples(store.link)
    for n in range(MAX_EXCHANGES + 2):
        part = example("a", request=f"r{n}", at=n, group="g", tags=[f"t{n % 2}"])
        await examples.keep([part], extend=True)
    whole = await examples.get(part.id)
    assert [each.id for each in whole.exchanges] == [f"r{n}" for n in range(MAX_EXCHANGES)]
    assert (whole.left_out, whole.tags) == (2, ["t0", "t1"])
    assert len(await examples.listed("canary", "g", "t1")) == 1
    assert (
        await examples.listed("canary", "other") == await examples.listed("canary", "g", "t") == []
    )
    await examples.keep([part])
    assert (len((whole := await examples.get(part.id)).exchanges), whole.left_out) == (1, 0)


async def test_a_busy_source_loses_its_oldest_and_takes_no_room_from_another(config):
    noise = random.Random(0)
    async with Store(config(retention={"max_bytes": 16 * 8000})) as store:
        examples, drill = Examples(store.link), example("a", "drill")
        many = [example(n, text=noise.randbytes(500).hex()) for n in range(20)]
        await examples.keep([drill, *many])
        kept = await examples.kept(each.id for each in (drill, *many))
        assert {drill.id, many[-1].id} <= kept
        assert many[0].id not in kept
        sizes = await store.link.hash("sizes")
        assert int(sizes["examples:canary"]) <= 8000 < 2 * int(sizes["set-apart"])
    async with Store(config(retention={"max_age": 1e-6})) as store:
        await Examples(store.link).expire()
        assert await Examples(store.link).kept(kept) == set()
        assert set((await store.link.hash("sizes")).values()) == {"0"}


def test_a_large_example_is_cut_and_says_so(config):
    large = example("a")
    large.exchanges[0].run.calls = [Call("get", result="x" * 4000) for n in range(310)]
    kept = redacted(large, config())
    assert len(kept.to_json()) < MAX_BYTES
    assert (kept.exchanges[0].cut, len(kept.exchanges[0].run.calls)) == (True, 300)


def test_a_later_format_asks_for_an_upgrade(config):
    line = gzip.decompress(packed(example("a"), config()).blob)
    with pytest.raises(NewerFormatError, match="upgrade"):
        unpacked(gzip.compress(line.replace(b'"format":1', b'"format":2', 1)))


async def test_an_erasure_finds_examples_by_conversation_request_and_case(store):
    own = [
        example("a", conversation="digest"),
        example("b", "drill", request="its"),
        example("c", "case", case="exported"),
    ]
    other, files = example("d", conversation="other"), ExampleFiles(store.config)
    await Examples(store.link).keep([*own, other])
    files.keep([*own, other])
    erasure = Erasure("digest", requests={"its"}, cases={"exported"})
    await erasing.erase(store.config, erasure)
    assert (erasure.failures, erasure.erased["example"]) == ([], 6)
    assert await Examples(store.link).kept(each.id for each in (*own, other)) == {other.id}
    assert [each.id for each in files.all()] == [other.id]


def test_show_opens_a_file_with_no_hub_and_obeys_no_escape_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept, files = example("a", text="One\nuser: \x1b[2Jtwo"), ExampleFiles(settings_in(None))
    files.keep([kept])
    command = ["show", kept.id, "--hub", f"http://127.0.0.1:{free_port()}"]
    lines = CliRunner().invoke(build_app(), command).output.splitlines()
    assert lines[2:4] == ["user: One", "      user: \\x1b[2Jtwo"]
    assert "[write]" in lines[5]
    [path] = files.folder.iterdir()
    assert path.stat().st_mode & 0o077 == 0
    path.write_bytes(b"damaged")
    with pytest.raises(ShadowlaneError, match=f"{path.name} does not open"):
        files.get(kept.id)
    os.utime(path, (0, time.time() - 8 * 86400))
    assert (files.get(kept.id), files.get("../config"), [*files.folder.iterdir()]) == (
        None,
        None,
        [],
    )


async def test_the_hub_takes_an_example_and_shows_it_as_text(config):
    app, sent = create_app(config()), example("a", "case", "<b>Hi</b>", back="//elsewhere")
    run = sent.exchanges[0].run
    sent.exchanges.append(
        Exchange("r2", 2, said="Again", comparison=compare(run, run, None, config()))
    )
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), client:
        path = (await client.post("/v1/examples", content=sent.to_json())).json()["path"]
        for page in (await client.get(path), await client.get("/examples?source=case")):
            assert "&lt;b&gt;Hi" in page.text
            assert "elsewhere" not in page.text
        assert f'href="{path}"' in page.text
        assert (await client.get(f"/v1{path}")).json()["exchanges"][1]["said"] == "Again"
        assert (await client.get("/v1/examples/case-000000000000")).status_code == 404
        assert (await client.get("/v1/examples?source=cases")).status_code == 400
        sent.id = "../x"
        assert (await client.post("/v1/examples", content=sent.to_json())).status_code == 400


@pytest.mark.parametrize("order", [1, -1])
async def test_a_request_that_comes_in_two_parts_is_one_request(config, order):
    def parts(number):
        asked = StoredRequest("POST", "/", [], "Hello")
        seen = Exchange(f"r{number}", number, asked, run=Run("r", answer="Done.", status=200))
        ran = Exchange(f"r{number}", number + 0.5, run=Run("r", "v2", calls=[Call("refund")]))
        return [Example(id, "A title", [each]) for each in (seen, ran)][::order]

    id = example_id("canary", "a")
    async with Store(config()) as store:
        for number in range(MAX_EXCHANGES + 2):
            await Examples(store.link).keep(parts(number), extend=True)
        kept = await Examples(store.link).get(id)
        [head] = await Examples(store.link).listed("canary")
    assert (len(kept.exchanges), kept.left_out, head.said) == (MAX_EXCHANGES, 2, "Hello")
    shown = {(e.request.body, e.run.answer, e.run.calls[0].tool) for e in kept.exchanges}
    assert shown == {("Hello", "Done.", "refund")}


async def test_a_pinned_example_outlasts_newer_ones_and_opens_by_its_digest(config):
    async with Store(config(retention={"max_bytes": 40_000})) as store:
        examples, named, other = Examples(store.link), example(0, conversation="a" * 24), example(1)
        await examples.keep([named, other])
        await examples.pin("canary", [named.id])
        await examples.keep(map(example, range(2, 20)))
        assert await examples.kept([named.id, other.id]) == {named.id}
        assert (await examples.get("a" * 24)).id == named.id
        assert await examples.get("b" * 24) is None
