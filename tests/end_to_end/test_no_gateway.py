import httpx
import pytest

from harness.processes import Processes, wait_for
from harness.service import Service
from shadow_core.traffic import conversation_digest

pytestmark = pytest.mark.slow

MODULE = "tests.end_to_end.mirroring_agent"


def amounts(comparison, side):
    calls = comparison["comparison"][side]["calls"]
    return [call["arguments"] for call in calls if call["tool"] == "refund"]


def test_a_web_agent_mirrors_by_itself_and_only_once_behind_a_gateway(tmp_path):
    with Processes(tmp_path) as processes:
        mirror = {"conversation": ["json:thread", "response:json:thread"], "exclude": "/healthz"}
        service = Service(processes, token="secret", control=False, mirror=mirror)
        for side in ("primary", "candidate"):
            env = service.agent_env(side) | {"SHADOWLANE_MIRROR": "1"}
            agent = processes.python("-m", MODULE, service.ports[side], env=env)
            service.agent_processes[side] = agent
        service.agent_processes["primary"].wait_for_port(service.ports["primary"])
        direct = httpx.Client(base_url=service.url("primary"), headers={"x-api-key": "hidden"})

        # The hub is not there yet.
        thread = direct.post("/chat", json={"text": "a"}).json()["thread"]
        direct.get("/healthz")
        service.start()
        direct.post("/chat", json={"text": "b", "thread": thread})
        service.client.post("/chat", json={"text": "c", "thread": thread})
        service.client.get("/healthz")
        assert direct.post("/jobs", json={"order": "A1"}).status_code == 202

        ledger = service.settle(7)
        assert (ledger["seen"], ledger["compared"], ledger["skipped"]) == (7, 5, {"excluded": 2})
        comparisons = service.comparisons()
        assert "hidden" not in str(comparisons)
        chats = [each for each in comparisons if each["request"]["target"] == "/chat"]
        assert {each["conversation"] for each in chats} == {conversation_digest(thread)}
        orders = {made["order"] for each in chats for made in amounts(each, "candidate")}
        assert orders == {"a", "a+b", "a+b+c"}
        by_target = {each["request"]["target"]: each for each in comparisons}
        assert by_target["/jobs"]["comparison"]["candidate_diff"]["effects_match"]
        job = by_target["/.shadowlane/entry/job"]
        assert amounts(job, "candidate") == [{"order": "A1", "amount": 6}]
        assert len((tmp_path / "refunds").read_text().split()) == 4


def test_celery_and_rq_jobs_are_replayed_with_no_queue_and_no_web_app(tmp_path):
    import celery
    import redis
    import rq

    with Processes(tmp_path) as processes:
        service = Service(processes, control=False)
        broker = f"redis://{service.listen('redis')}/1"
        live = service.agent_env("primary") | {"BROKER": broker, "SHADOWLANE_MAX_FLUSH_MS": "60000"}
        shadow = service.env | {"BROKER": broker, "SHADOWLANE_VERSION": "v2"}
        processes.python("-m", "dryrun", MODULE, "--port", service.ports["candidate"], env=shadow)
        options = ("-c", 1, "--without-mingle", "--without-gossip")
        processes.python("-m", "celery", "-A", f"{MODULE}:queue", "worker", *options, env=live)
        service.start("worker", "hub")
        celery.Celery(broker=broker, set_as_current=False).send_task("task", ["C1"])
        rq.Queue(connection=redis.Redis.from_url(broker)).enqueue(f"{MODULE}.job", "R1")
        processes.python("-m", "rq.cli", "worker", "--burst", "--url", broker, env=live)

        assert service.settle(2)["compared"] == 2
        made = [amounts(each, "candidate")[0] for each in service.comparisons()]
        assert {each["order"]: each["amount"] for each in made} == {"C1": 6, "R1": 6}
        assert sorted((tmp_path / "refunds").read_text().split()) == ["C1", "R1"]

        report = service.cli("doctor", "-c", service.config_path).stdout
        assert "live, version v1" in report and "@dryrun.user" in report

        env = shadow | {"SHADOWLANE_MODE": "shadow"}
        consumer = processes.python("-m", "celery", "-A", f"{MODULE}:queue", "worker", env=env)
        wait_for(lambda: consumer.popen.poll() is not None)
        assert "must not take jobs from the real queue" in consumer.output
