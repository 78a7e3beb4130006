"""A renamed tool behind an approval, on the real frameworks and through the whole service."""

import itertools
import json

import httpx
import pytest

from dryrun.testing import Reply, ScriptedModel
from harness.processes import Processes, wait_for
from harness.service import Service
from tests.dryrun.frameworks.lab import NO_TELEMETRY

pytestmark = pytest.mark.slow

WAYS = [
    *(f"graph/{way}" for way in ("middleware", "breakpoint", "tool", "node")),
    *(f"agents/{way}" for way in ("kept", "sent")),
    *(f"pydantic/{way}" for way in ("kept", "sent", "external")),
]
MISREAD = "13"  # the candidate's prompt makes the model ask for a hundred times as much
threads = (f"thread-{number}" for number in itertools.count())


def answer(prompt):
    if prompt.results or not prompt.user.isdigit():
        return Reply("It is settled.")
    cents = int(prompt.user) * (100 if prompt.user == MISREAD and "new" in prompt.system else 1)
    if "Draft" in prompt.system:
        return Reply(str(cents))
    said = f"I will ask about it in the {prompt.system[3:6]} way."
    return Reply(said, calls=[(prompt.tools[0], {"cents": cents})])


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("approvals")
    with Processes(folder) as processes, ScriptedModel(default=answer) as model:
        service = Service(
            processes,
            tools={"pay": {"kind": "write", "aliases": ["send_money"]}},
            mirror={"sample": 1},
            data_dir=str(folder / "data"),
            archive={"flush_every": 0.2},
        )
        service.env["SHADOWLANE_ARCHIVE_KEY"] = "7" * 64
        env = model.environ | NO_TELEMETRY
        yield service.agents("tests.end_to_end.approving_agent:app", env).start()
        assert httpx.get(f"{service.url('candidate')}/health/paid").json() == []


def converse(service, way, text, approved=True, is_mirrored=True):
    """The comparison of the request that resumes, or None."""
    before = service.ledger()
    url = service.url("gateway" if is_mirrored else "primary")
    paused = service.client.post(f"{url}/{way}", json={"text": text, "thread": next(threads)})
    service.settle(before["seen"] + is_mirrored, 40)
    sent = paused.raise_for_status().json() | {"approved": approved}
    path = f"/{way}/{sent.pop('thread')}" if way.startswith("graph") else f"/{way}"
    assert service.client.post(path, json=sent).json()["answer"] == "It is settled."
    after = service.settle(before["seen"] + 1 + is_mirrored, 40)
    if after["skipped"] != before["skipped"]:
        return None
    newest = service.get("/v1/comparisons", limit=2)["comparisons"]
    both = [service.get(f"/v1/comparisons/{each['id']}")["comparison"] for each in newest]
    return next(each for each in both if each["primary"]["resumes"])


def keys(diff):
    return [finding["key"] for finding in diff["findings"]]


def payments(run):
    return [(c["tool"], *c["arguments"].values()) for c in run["calls"] if c["kind"] != "state"]


@pytest.mark.parametrize("way", WAYS)
def test_each_side_goes_on_from_its_own_pause(service, way):
    approved = converse(service, way, "50")
    tool = "pay_draft" if way == "graph/node" else "send_money"
    assert payments(approved["candidate"]) == ([] if "external" in way else [(tool, 50)])
    rejected = converse(service, way, "50", approved=way == "graph/breakpoint")
    for each in (approved, rejected):
        assert each["candidate"]["own_pause"] and each["control"]["own_pause"]
        assert keys(each["candidate_diff"]) == keys(each["control_diff"]) == []


@pytest.mark.parametrize("way", ["graph/middleware", "graph/node", "agents/kept", "pydantic/sent"])
def test_the_candidates_own_amount_is_what_gets_approved(service, way):
    compared = converse(service, way, MISREAD)
    assert [cents for _, cents in payments(compared["candidate"])] == [1300]
    assert [key.split(":")[0] for key in keys(compared["candidate_diff"])] == ["changed_effect"]
    assert keys(compared["control_diff"]) == []


@pytest.mark.parametrize("way", ["graph/middleware", "agents/sent"])
def test_a_pause_that_was_never_seen_is_no_fault_of_the_candidates(service, way):
    before = service.ledger()["skipped"].get("pause_missing", 0)
    assert converse(service, way, "50", is_mirrored=False) is None
    assert service.ledger()["skipped"]["pause_missing"] == before + 1


def test_a_backtest_compares_what_the_worker_did(service):
    converse(service, "agents/sent", MISREAD)
    ledger = service.ledger()
    wait_for(lambda: service.get("/v1/archive")["written"] == ledger["seen"], 60, 0.2)
    done = service.cli("backtest", "-c", str(service.config_path), "--json", "--all")
    (tested,) = json.loads(done.stdout)["candidates"]
    assert tested["compared"] == ledger["compared"]
    found = {each["key"].split(":")[0] for each in tested["findings"]}
    assert "changed_effect" in found and not found & {"error", "missing_effect", "extra_effect"}
