"""What each release stored opens whole."""

import gzip
import json
from pathlib import Path

import httpx
import pytest
import redis

from dryrun.testing._dry_run import DryRun
from harness.processes import free_port, run_cli
from shadow_core.cases.files import load_cases
from shadowlane.cases._run import read_baseline
from shadowlane.config import load_config
from shadowlane.hub.app import create_app
from tests.released import snapshot, taped_agent

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda folder: folder.name
)
# These depend on the clock, or on which processes are running.
PASSING = {"progress", "gateways"}


def lost(then, now, place=""):
    """Where `now` no longer holds what `then` did. It may hold more."""
    if isinstance(then, dict) and isinstance(now, dict):
        pairs = [(key, then[key], now.get(key, "missing")) for key in then.keys() - PASSING]
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        pairs = [(index, *pair) for index, pair in enumerate(zip(then, now, strict=True))]
    else:
        return [] if now == (pytest.approx(then) if isinstance(then, float) else then) else [place]
    return [each for key, old, new in pairs for each in lost(old, new, f"{place}.{key}")]


async def test_redis_data_gives_the_answers_that_it_gave_then(folder, processes):
    stored = json.loads(gzip.decompress((folder / "redis.json.gz").read_bytes()))
    processes.valkey(port := free_port())
    snapshot.restore(redis.Redis(port=port, protocol=2), stored["commands"])
    config = load_config(folder / "shadowlane.yaml")
    app = create_app(config.model_copy(update={"redis_url": f"redis://127.0.0.1:{port}"}))
    hub = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), hub:
        answers = {path: (await hub.get(path)).json() for path in stored["answers"]}
        assert lost(stored["answers"], answers) == []
        # A check's reason is a sentence written from its figures, and may be reworded.
        figures = [{k: v for k, v in each.items() if k != "reason"} for each in stored["checks"]]
        assert lost(figures, (await hub.get("/v1/verdict")).json()["checks"]) == []
        for page in ("/", "/metrics", "/canary", "/operations", "/cases"):
            assert (await hub.get(page)).status_code == 200

        store = app.state.store
        await store.backlog.ensure_group()
        waiting = [entry.mirrored() for entry in await store.backlog.take("test", 100, 0.1)]
        assert len(waiting) >= 2
        for mirrored in waiting:
            assert (await store.runs.get(mirrored.id)).turns


def test_case_files_load(folder):
    assert len(load_cases([folder / "cases"])) == len(list(folder.glob("cases/**/*.yaml"))) > 0


def test_exported_runs_are_compared(folder):
    compared = run_cli("compare", folder / "runs.jsonl", folder / "runs.jsonl", "--json")
    assert json.loads(compared.stdout)["compared"] == len(
        (folder / "runs.jsonl").read_bytes().splitlines()
    )


def test_a_baseline_loads(folder):
    assert read_baseline(folder / "baseline.json").total.trials > 0


def test_a_cassette_plays(folder):
    with DryRun(cassette=folder / "cassette.yaml"):
        assert taped_agent.ask(f"http://127.0.0.1:{free_port()}") == "Try Sencha."
