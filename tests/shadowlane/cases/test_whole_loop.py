"""On the demo: from the bad candidate's finding to a case that tells it from the good one."""

import io
import zipfile

import pytest

from dryrun.testing import ScriptedModel
from harness.processes import free_port
from harness.service import Service
from shadowlane._demo import _orders
from shadowlane._demo._model import reply_to
from tests.dryrun.testing.support import run_pytest

pytestmark = pytest.mark.slow

AGENT = "shadowlane._demo._agent:app"
FINDING = "extra_effect:refund"
# What a user would write. The model follows the prompt that it is sent, as a real one does.
TEST_FILE = f"""
import pytest
from shadowlane._demo._model import reply_to

@pytest.mark.dryrun_cases("cases")
def test_case(case, dry_run, monkeypatch):
    monkeypatch.setenv("DEMO_STORE", str(dry_run.folder / "empty.db"))
    monkeypatch.setenv("DEMO_MODEL_URL", dry_run.model.url + "/v1")
    dry_run.model.when("", reply_to)
    dry_run.check(case, "{AGENT}", trials=5)
"""


@pytest.fixture(scope="module")
def demo(module_processes, redis_url):
    store = module_processes.folder / "shop.db"
    _orders.create(store)
    tools = {"refund": {"kind": "write", "ignore": ["reason"]}}
    service = Service(module_processes, redis_url=redis_url, tools=tools)
    with ScriptedModel(default=reply_to) as model:
        env = {"DEMO_STORE": str(store), "DEMO_MODEL_URL": f"{model.url}/v1"}
        service.agents(AGENT, env, candidate={"DEMO_PROMPT": "hasty"})
        good = env | service.agent_env("candidate") | {"DEMO_PROMPT": "friendly"}
        service.ports["good"] = free_port()
        service.agent_processes["good"] = module_processes.asgi(AGENT, service.ports["good"], good)
        service.start()
        messages = [f"Where is my order A-{number}?" for number in range(40)]
        messages += [
            f"I am upset about A-{n}, which cost me 48 EUR. ann@example.org" for n in (4, 8)
        ]
        for number, message in enumerate(messages):
            headers = {"x-conversation-id": f"c{number}"}
            service.client.post("/chat", json={"message": message}, headers=headers)
        service.settle(len(messages))
        exported = service.cli("cases", "export", "--finding", FINDING)
        assert exported.returncode == 0, exported.stdout + exported.stderr
        service.files = sorted((module_processes.folder / "cases").iterdir())
        yield service
    assert "shadow" not in _orders.count_writes(store)


def test_the_findings_examples_are_exported_redacted(demo):
    assert len(demo.files) == 2
    text = demo.files[0].read_text()
    assert text.startswith(f"format: 1\ncategory: {FINDING}\n")
    assert "ann@example.org" not in text


def test_the_cases_fail_the_bad_candidate_and_pass_the_good_one_from_the_cli(demo, cli):
    bad = demo.cli(
        "cases", "run", "cases", "--agent", demo.url("candidate"), "-c", demo.config_path
    )
    assert bad.returncode == 1
    assert "0 of 6 trials passed" in bad.stdout
    assert 'extra effect: refund {"order_id": "A-4", "amount": 48.0' in bad.stdout
    good = cli(
        "cases", "run", *demo.files, "--agent", demo.url("good"), "-n", "10", "-c", demo.config_path
    )
    assert good.status == 0, good.out


def test_the_cases_fail_the_bad_candidate_and_pass_the_good_one_under_pytest(demo):
    folder = demo.processes.folder
    (folder / "test_cases.py").write_text(TEST_FILE)
    bad = run_pytest(folder, env={"DEMO_PROMPT": "hasty"})
    assert "2 failed" in bad
    assert 'extra effect: refund {"order_id": "A-4", "amount": 48.0' in bad
    assert "2 passed" in run_pytest(folder, env={"DEMO_PROMPT": "friendly"})


def test_the_consoles_downloads_are_the_same_files(demo):
    archive = demo.hub.get("/v1/cases/download", params={"finding": FINDING}).content
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        assert {name: files.read(name) for name in files.namelist()} == {
            path.name: path.read_bytes() for path in demo.files
        }
    latest = demo.get("/v1/comparisons", limit=1)["comparisons"][0]["id"]
    one = demo.hub.get("/v1/cases/download", params={"comparison": latest})
    assert one.headers["content-disposition"] == f'attachment; filename="{latest}.yaml"'
    for unknown in ({"comparison": "nope"}, {"finding": "nope"}):
        assert demo.hub.get("/v1/cases/download", params=unknown).status_code == 404


def test_an_edited_case_is_not_overwritten_unless_that_is_asked_for(demo, cli, tmp_path):
    export = ("cases", "export", "--finding", FINDING, "--hub", demo.url("hub"))
    assert cli(*export).status == 0
    edited = tmp_path / "cases" / demo.files[0].name
    edited.write_text("# mine\n")
    again = cli(*export)
    assert (again.status, edited.read_text()) == (1, "# mine\n")
    assert "--force replaces it" in again.out
    assert cli(*export, "--force").status == 0
    assert edited.read_text() == demo.files[0].read_text()
