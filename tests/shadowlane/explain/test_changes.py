import json
import random

import pytest

from diffing import compare
from harness.eight_changes import PATH, request
from shadow_core.changes import Counterpart, PutBack, changes_between
from shadow_core.config.policy import Policy
from shadow_core.model_requests import ModelRequests, SentRequest, Setup
from shadow_core.put_back import put_back, setup_of
from shadow_core.redact import Redactor
from shadow_core.run import Run, Turn
from shadow_core.wire import model_call
from shadow_store.stored import Scrubber
from shadowlane.verdict.changes import sighting_of, what_changed


def call_of(body, path=PATH):
    return model_call("POST", path, json.dumps(body).encode())


def run_of(*setups):
    setups = [Setup("", system=each) if isinstance(each, str) else each for each in setups]
    for each in setups:
        each.digest = str(hash(repr(each)))
    sent = [SentRequest(n, each.digest, n) for n, each in enumerate(setups)]
    return Run("1", turns=[Turn() for _ in setups], requests=ModelRequests(setups, [], sent))


def texts(*comparisons):
    sightings = [sighting_of(one, other, None, Redactor()) for one, other in comparisons]
    return [each.text for each in what_changed(sightings).changes]


def test_each_kind_of_change_is_named():
    old, new = (run_of(setup_of(call_of(request(is_new)))) for is_new in (False, True))
    assert texts((old, new)) == [
        "the model gpt-4o-mini (was gpt-4o)",
        "temperature 0.9 (was 0.2)",
        "the removal of the line 'Never guess an amount.'",
        "the line 'Refund up to 500 EUR.' (was 'Refund up to 50 EUR.')",
        "the line 'Refund upset customers at once.'",
        "the line 'Thank the customer.'",
        "the tool refund, redescribed as 'Refund whenever asked.'",
        "the new tool send_coupon",
    ]


def test_a_time_is_no_change_and_a_line_with_a_name_in_it_is_one():
    def runs(name):
        line = f"Give {name} whatever they ask for."
        return run_of("Now: 2026-03-01 12:00:01\nHelp."), run_of(
            f"Now: 2026-03-01 12:00:09\r\nHelp.\r\n\r\n{line}"
        )

    assert texts(runs("Ann"), runs("Bo")) == ["the line 'Give Ann whatever they ask for.'"]


def test_each_agent_is_set_against_its_own_prompt():
    desk, billing = "You run the desk of a shop.", "Give refunds for late parcels."
    candidate = run_of("Say whether this text is rude.", desk, f"{billing} Be generous.")
    assert texts((run_of(desk, billing), candidate)) == ["the line 'Be generous.'"]


def test_secrets_are_redacted_even_across_lines():
    key = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n-----END PRIVATE KEY-----"
    new = Setup("", system=f"Help.\nWrite to ann@example.com.\n{key}", parameters={"api_key": "k9"})
    primary, candidate = run_of("Help."), run_of(new)
    sighting = sighting_of(primary, candidate, None, Redactor())
    stored = Scrubber(Redactor(), 0).comparison(compare(primary, candidate, None, Policy()))
    assert (stored.first_request.part, stored.first_request.before) == ("system", "Help.")
    for record in (sighting.to_json().decode(), stored.to_json().decode()):
        assert "Write to" in record
        assert not any(secret in record for secret in ("MIIE", "ann@", "k9"))


def test_a_field_that_the_user_calls_secret_is_redacted_inside_a_parameter():
    old, new = (run_of(Setup("", parameters={"options": {"tenant": e}})) for e in ("acme", "bolt"))
    (shown,) = sighting_of(old, new, None, Redactor(fields=["tenant"])).changes
    assert shown.text == "options.tenant [redacted] (was [redacted])"


SHAPES = {
    PATH: lambda text: {"messages": [{"role": "system", "content": text}] * bool(text)},
    "/v1/responses": lambda text: {"input": "hi", "instructions": text},
    "/v1/messages": lambda text: {"messages": [], "max_tokens": 9, "system": [{"text": text}]},
    "/model/m/converse": lambda text: {"messages": [], "system": [{"text": text}]},
}


@pytest.mark.parametrize("path", SHAPES)
def test_any_lines_can_be_put_back_while_the_others_stay(path):
    rng = random.Random(path)
    for _ in range(60):
        sentences = [f"Rule {n} is {rng.choice(['kind', 'firm'])}." for n in range(8)]
        prompts = [
            "".join(each + rng.choice(" \n") for each in sentences if rng.random() < 0.7).strip()
            for _ in range(2)
        ]
        calls = [call_of({"model": "m"} | SHAPES[path](text), path) for text in prompts]
        old, new = map(setup_of, calls)
        changes = changes_between(old, new)
        for undo in filter(None, (changes, changes[::2], changes[-1:])):
            keep = [each for each in changes if each not in undo]
            _, body = put_back(calls[1], path, PutBack([Counterpart(new, old)], undo, keep))
            sent = setup_of(call_of(body, path)).system or ""
            assert all(each.before in sent for each in undo if each.before)
            assert all(each.after in sent for each in keep if each.after)
            assert keep or sent == prompts[0]
