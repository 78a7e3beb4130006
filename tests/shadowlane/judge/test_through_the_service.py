"""A wrong answer that writes nothing, through gateway, worker, jobs and hub."""

import pytest

from dryrun.testing import ScriptedModel
from harness.processes import wait_for
from harness.service import Service
from tests.shadowlane.judge.judges import fair

pytestmark = pytest.mark.slow

REQUESTS = 30


def answer(prompt):
    return "That is wrong." if prompt.model == "new" else "That is right."


@pytest.fixture
def serve(processes, redis_url):
    with ScriptedModel(default=answer) as model, ScriptedModel(default=fair) as judge:

        def start(candidate_url=model.url, **options):
            service = Service(
                processes,
                redis_url=redis_url,
                control=False,
                kind="model",
                primary={"url": model.url},
                candidate={"url": candidate_url, "model": "new"},
                judge={"url": f"{judge.url}/v1", "model": "judge", "sample": 1} | options,
            ).start("gateway", "worker", "hub", "jobs")
            for number in range(REQUESTS):
                body = {"model": "old", "messages": [{"role": "user", "content": f"Is {number}?"}]}
                service.client.post("/v1/chat/completions", json=body).raise_for_status()
            judged = "shadowlane_judge_samples_total"
            wait_for(lambda: service.metric(judged, outcome="judged") == REQUESTS, 120, 0.3)
            return service, model

        yield start


def test_the_judge_fails_a_candidate_that_effects_cannot_see(serve):
    service, _ = serve(criteria=["task_completion", "tone"])
    verdict = service.wait_for_reason("a worse answer")
    assert [c["name"] for c in verdict["checks"] if c["verdict"] == "fail"] == ["judge"]
    assert verdict["verdict"] == "fail"
    for side, score, low in [("primary", 5, 0), ("candidate", 1, 1)]:
        labels = {"side": side, "criterion": "tone"}
        assert service.metric("shadowlane_judge_score_sum", **labels) == score * REQUESTS
        assert service.metric("shadowlane_judge_low_quality", **labels) == low


def test_the_primary_can_be_scored_with_no_candidate_running(serve):
    service, model = serve(candidate_url="http://127.0.0.1:1", primary_only=True)
    assert service.metric("shadowlane_judge_score_count", side="primary") == REQUESTS
    assert model.calls == REQUESTS
    assert service.verdict()["verdict"] == "wait"
