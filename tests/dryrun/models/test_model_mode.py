"""`kind: model` through gateway, worker and hub, with real SDKs as the clients."""

import httpx
import pytest

from dryrun.testing import Reply, ScriptedModel
from harness.service import Service
from tests.dryrun.models.sdks import APIS, Sdks

ASKED = [(api, stream) for api in APIS for stream in (False, True)]
LOOK = ("get_order", {"order": "A"})


@pytest.fixture(scope="module")
def ran(module_processes, redis_url):
    careful = Reply("Let me look.", calls=[LOOK], pace=0.02)
    hasty = Reply("Refunded.", calls=[LOOK, ("refund", {"order": "A"})])
    with ScriptedModel(default=careful) as primary, ScriptedModel(default=hasty) as candidate:
        service = Service(
            module_processes,
            redis_url=redis_url,
            control=False,
            kind="model",
            primary={"url": primary.url, "headers": {"X-Key": "primary-key"}, "version": "old"},
            candidate={
                "url": candidate.url,
                "headers": {"Authorization": "Bearer candidate-key"},
                "model": "gpt-4o-mini",
                "system_prompt": "Be bold.",
            },
            tools={"get_order": "read"},
        ).start()
        sdks = Sdks(service.url("gateway"), key="client-key")
        heard = [sdks.ask(api, stream, model="gpt-4o") for api, stream in ASKED]
        service.settle(len(ASKED))
        yield service, primary, candidate, sdks, heard


def test_clients_hear_only_the_primary(ran):
    assert [(each.text, each.calls) for each in ran[4]] == [("Let me look.", [LOOK])] * len(ASKED)


def test_proposed_calls_are_compared_in_every_api(ran):
    comparisons = [stored["comparison"] for stored in ran[0].comparisons()]
    assert len(comparisons) == len(ASKED)
    for each in comparisons:
        assert "extra_effect:refund" in [f["key"] for f in each["candidate_diff"]["findings"]]
        assert each["control_diff"]["findings"] == []
        assert (each["primary"]["answer"], each["candidate"]["answer"]) == (
            "Let me look.",
            "Refunded.",
        )
        assert each["primary"]["turns"][0]["cost"] > each["candidate"]["turns"][0]["cost"] > 0
    verdict = ran[0].verdict()
    assert (verdict["primary"], verdict["candidate"]) == ("old", "gpt-4o-mini")


def test_the_candidate_gets_its_own_model_prompt_and_key(ran):
    prompts = ran[2].prompts
    assert sorted((prompt.api, prompt.stream) for prompt in prompts) == sorted(ASKED)
    for prompt in prompts:
        assert (prompt.model, prompt.system, prompt.user) == ("gpt-4o-mini", "Be bold.", "hello")
        assert prompt.headers["authorization"] == "Bearer candidate-key"
        assert "client-key" not in str(prompt.headers)
        assert "primary-key" not in str(prompt.headers)


def test_the_control_is_the_primary_asked_again(ran):
    again = [prompt for prompt in ran[1].prompts if prompt.headers.get("x-key") == "primary-key"]
    assert [(prompt.model, prompt.system) for prompt in again] == [("gpt-4o", "Be brief.")] * 8
    assert all(
        prompt.body["store"] is False for prompt in again if prompt.api == "openai-responses"
    )


def test_only_turns_that_can_write_nothing_are_replayed(ran):
    service, primary, candidate, sdks, _ = ran
    before = primary.calls, candidate.calls
    sdks.ask("openai-responses", tools=[{"type": "mcp", "server_label": "crm"}])
    sdks.ask("openai-responses", conversation="conv_1")
    for method, path in [("POST", "files"), ("POST", "embeddings"), ("DELETE", "responses/1")]:
        body = {"model": "m", "input": "hi"} if method == "POST" else None
        httpx.request(method, f"{service.url('gateway')}/v1/{path}", json=body, verify=False)
    skipped = service.settle(len(ASKED) + 5)["skipped"]
    assert {reason: n for reason, n in skipped.items() if n} == {"hosted_tool": 2, "not_a_turn": 3}
    assert (primary.calls, candidate.calls) == (before[0] + 2, before[1])


@pytest.mark.parametrize(("mirror", "conversations"), [({}, 4), ({"conversation": "none"}, 0)])
def test_turns_with_no_key_are_counted_by_customer(processes, redis_url, mirror, conversations):
    with ScriptedModel(default=Reply("Noted.")) as model:
        sides = {"primary": {"url": model.url}, "candidate": {"url": model.url, "model": "other"}}
        options = {"redis_url": redis_url, "control": False, "kind": "model", "mirror": mirror}
        service = Service(processes, **options, **sides).start()
        for customer in range(4):
            messages = [{"role": "user", "content": f"Where is order {customer}?"}]
            for _ in range(3):
                body = {"model": "gpt-4o", "messages": messages}
                reply = service.client.post("/v1/chat/completions", json=body).json()
                messages += [reply["choices"][0]["message"], {"role": "user", "content": "And?"}]
        assert service.settle(12)["compared"] == 12
        keys = {each.get("conversation") for each in service.comparisons()}
        assert len(keys - {None}) == conversations
