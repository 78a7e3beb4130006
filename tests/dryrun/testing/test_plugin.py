import re
import tomllib

import pytest

from harness.processes import ROOT
from tests.dryrun.testing.support import PLUGIN, run_pytest
from tests.shadowlane.cases.support import refund_case

TESTS = """
import subprocess, sys
import pytest
import dryrun
from tests.shadowlane.cases import shop

dryrun.instrument()  # as a live process, since no test has begun

@dryrun.read
def weather() -> str:
    return open("weather.txt").read()

@pytest.fixture
def helper_program():
    subprocess.run([sys.executable, "-S", "-c", ""], check=True)

def test_hidden_write(dry_run):
    dry_run.stub(shop.get_order, {"total": 1})
    shop.careful("A-1")

def test_late_fixture(request):
    request.getfixturevalue("dry_run").stub(shop.get_order, {"total": 1})
    shop.careful("A-1")

def test_other_fixtures_and_tmp_path_work(dry_run, helper_program, tmp_path):
    (tmp_path / "file").write_text("fine")
    assert dryrun.is_shadow()

def test_the_next_test_is_left_alone():
    assert not dryrun.is_shadow()

@pytest.mark.dryrun(cassette=True)
@pytest.mark.parametrize("place", ["a/b", "a:b"])
def test_weather(place):
    assert weather() == "sun"

@pytest.mark.dryrun_cases("cases")
def test_case(case, dry_run):
    dry_run.check(case, shop.api)
"""


def outcomes(output):
    found = re.findall(r"^(PASSED|FAILED|ERROR) test_it.py::(\S+)", output, re.MULTILINE)
    return {name: outcome for outcome, name in found}


def test_the_plugin_is_installed_by_an_entry_point():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["pytest11"] == {"dryrun": PLUGIN}


def test_it_imports_nothing_of_ours_until_a_test_asks(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert not {'dryrun', 'shadow_core', 'pydantic', 'yaml'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest(tmp_path)


def test_a_users_suite_records_then_replays_and_fails_where_it_should(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    (tmp_path / "weather.txt").write_text("sun")
    refund_case(tmp_path / "cases/right.yaml")
    refund_case(tmp_path / "cases/wrong.yaml", amount=1)
    assert "2 passed" in run_pytest(tmp_path, "-k", "weather", "--dryrun-record")
    first, _ = sorted((tmp_path / "cassettes/test_it").iterdir())
    first.unlink()
    (tmp_path / "weather.txt").write_text("rain")
    output = run_pytest(tmp_path, "-rA", "--strict-markers")
    results = outcomes(output)
    assert {results.pop(f"test_weather[a{mark}b]") for mark in "/:"} == {"PASSED", "ERROR"}
    assert "record it with --dryrun-record" in output
    assert results == {
        "test_hidden_write": "FAILED",
        "test_late_fixture": "FAILED",
        "test_other_fixtures_and_tmp_path_work": "PASSED",
        "test_the_next_test_is_left_alone": "PASSED",
        "test_case[right]": "PASSED",
        "test_case[wrong]": "FAILED",
    }


MODEL_CALLS = """
import asyncio
import aiohttp, pytest, requests
import dryrun
from dryrun.testing import Reply, ScriptedModel

dryrun.instrument()  # as a live process, so the tripwire comes after the hooks on model calls
BODY = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}

async def post(url):
    async with aiohttp.ClientSession() as session, session.post(url, json=BODY) as response:
        return await response.json()

@pytest.fixture
def url():
    with ScriptedModel(default=lambda prompt: Reply("ok")) as model:
        yield model.url + "/chat/completions"

def test_requests(url, dry_run):
    assert requests.post(url, json=BODY).json()["choices"][0]["message"]["content"] == "ok"
    assert len(dry_run.run.turns) == 1

def test_aiohttp(url, dry_run):
    assert asyncio.run(post(url))["choices"][0]["message"]["content"] == "ok"
    assert len(dry_run.run.turns) == 1
"""


@pytest.mark.slow
def test_model_calls_pass_in_an_agent_that_was_instrumented_before_the_test_began(tmp_path):
    (tmp_path / "test_agent.py").write_text(MODEL_CALLS)
    output = run_pytest(tmp_path)
    assert "2 passed" in output, output
