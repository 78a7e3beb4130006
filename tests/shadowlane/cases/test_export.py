import json

import pytest

import dryrun
from diffing.cases.grading import grade
from diffing.comparing._comparison import compare
from diffing.comparing._findings import Finding, FindingTotal
from dryrun.testing._dry_run import DryRun
from shadow_core.config.policy import ToolConfig
from shadow_core.errors import RecordError
from shadow_core.run import Call, Run, Turn
from shadow_core.traffic import Mirrored, Request, Response
from shadow_store.status import Pair
from shadow_store.stored import Scrubber, redactor_of
from shadowlane.cases._export import export, noisy_writes, steady_reads
from shadowlane.config import Config
from tests.shadowlane.cases.support import case_from

CONFIG = Config(name="a", primary={"url": "http://p"}, candidate={"url": "http://c"})
HEADERS = [("content-type", "application/json"), ("authorization", "Bearer hunter2hunter2")]


def stored(primary, candidate, body=b"{}", id="r1", turns=(), tainted=False):
    runs = [
        Run(id, calls=primary, status=200, answer="ok", turns=[*turns]),
        Run(id, calls=candidate, status=200, answer="ok", tainted=tainted),
    ]
    mirrored = Mirrored(id, 0, Request("POST", "/chat", HEADERS, body), Response(200), 1)
    comparison, pair = compare(*runs, None, CONFIG), Pair("v1", "v2", "", "", 0)
    return Scrubber(redactor_of(CONFIG), 2**20).stored(comparison, mirrored, pair)


def read(tool, result, **arguments):
    return Call(tool, arguments, "read", result=result)


def mailer(copy_to):
    @dryrun.read
    def find_user(email: str, api_key: str) -> dict:
        raise AssertionError("a case made a live read")

    @dryrun.write
    def send_mail(to: str, copy: str, card: str) -> None:
        raise AssertionError("a case made a write")

    def app(environ, start_response):
        asked = json.load(environ["wsgi.input"])
        assert "@" in asked["email"]
        user = find_user(asked["email"], "the-agents-own-key")
        send_mail(user["backup"], copy_to, asked["card"])
        start_response("200 OK", [])
        return [b"sent"]

    return app


def test_a_redacted_case_still_passes_the_agent_it_came_from_and_no_other():
    ann, backup, card = "ann@example.org", "ann@home.example", "4242 4242 4242 4242"
    calls = [
        read("find_user", {"backup": backup}, email=ann, api_key="the-agents-own-key"),
        Call("send_mail", {"to": backup, "copy": "audit@shop.example", "card": card}, "write"),
    ]
    file = export(stored(calls, calls, json.dumps({"email": ann, "card": card}).encode()), CONFIG)
    for private in (ann, backup, card, "audit@", "own-key", "hunter2"):
        assert private not in file.text
    assert file.notes == [
        "Left out: authorization. Pass headers that the agent needs when you run it."
    ]
    with DryRun() as dry_run:
        dry_run.check(case_from(file.text), mailer("audit@shop.example"))
        with pytest.raises(AssertionError, match="changed effect: send_mail: copy: "):
            dry_run.check(case_from(file.text), mailer("stranger@else.example"))


def tape_of(file):
    return [(entry.tool, entry.result) for entry in case_from(file.text).requests[0].tape]


def test_the_tape_gains_the_candidates_own_reads_unless_they_were_tainted():
    primary, candidate = [read("a", 1)], [read("a", 1), read("b", 2)]
    assert tape_of(export(stored(primary, candidate), CONFIG)) == [("b", 2), ("a", 1)]
    assert tape_of(export(stored(primary, candidate, tainted=True), CONFIG)) == [("a", 1)]


def test_the_tape_gains_only_those_reads_of_others_that_are_the_same_for_everyone():
    recent = [
        stored([read("policy", "30 days"), read("me", n), read("user", 1, id=7)], [], id=f"r{n}")
        for n in range(3)
    ]
    file = export(stored([read("a", 1)], []), CONFIG, steady=steady_reads(recent))
    assert tape_of(file) == [("policy", "30 days"), ("a", 1)]
    assert steady_reads(recent[:2]) == []


HANDOFF = Call("billing", {}, "read", handoff=True)


@pytest.mark.parametrize(
    ("key", "candidate"),
    [
        ("missing_call:a", []),
        ("changed_call:a:x", [read("a", 1, x=2)]),
        ("extra_call:a", [read("a", 1, x=1), read("a", 1, x=1)]),
        ("new_tool:b", [read("a", 1, x=1), read("b", 1)]),
        ("extra_handoff:billing", [read("a", 1, x=1), HANDOFF]),
        ("extra_effect:pay", [read("a", 1, x=1), Call("pay", {}, "write")]),
    ],
)
def test_a_findings_case_fails_the_candidates_run_and_passes_the_primarys(key, candidate):
    comparison = stored([read("a", 1, x=1)], candidate)
    case = case_from(export(comparison, CONFIG, key).text)
    assert not grade(case, [comparison.comparison.candidate], CONFIG).passed
    assert grade(case, [comparison.comparison.primary], CONFIG).passed


def test_a_findings_case_leaves_out_what_the_control_differs_in_unless_that_is_critical():
    def total(tool, control):
        finding = Finding(f"extra_effect:{tool}", "", "", tool, check="extra_effects")
        return FindingTotal(finding, 5, control)

    config = CONFIG.model_copy(update={"tools": {"wire": ToolConfig(critical=True)}})
    totals = [total("pay", 1), total("ticket", 1), total("wire", 1), total("mail", 0)]
    noisy = noisy_writes(totals, "extra_effect:pay", config)
    assert noisy == ["ticket"]
    comparison = stored([Call("ticket", {}, "write")], [Call("pay", {}, "write")])
    case = case_from(export(comparison, config, "extra_effect:pay", noisy=noisy).text)
    assert grade(case, [Run("r", status=200)], config).passed
    assert grade(case, [comparison.comparison.candidate], config).problems == ["extra effect: pay"]


def test_a_case_that_would_not_catch_the_difference_says_so():
    a, b = read("a", 1), Call("pay", {}, "write")
    file = export(stored([a, b], [b, a]), CONFIG)
    assert file.text.startswith("# The candidate's run passes this case")


def test_model_responses_are_exported_only_if_all_were_kept():
    kept, lost = Turn(raw='{"choices": []}'), Turn()
    for turns, count in (([kept, kept], 2), ([kept, lost], 0)):
        file = export(stored([read("a", 1)], [], turns=turns), CONFIG)
        assert len(case_from(file.text).requests[0].responses) == count


def test_a_request_that_was_not_kept_is_no_case():
    with pytest.raises(RecordError, match="not text"):
        export(stored([read("a", 1)], [], body=b"\xff\xfe"), CONFIG)
