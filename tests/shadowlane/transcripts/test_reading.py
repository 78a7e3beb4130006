import copy
import json
import random
import unicodedata

import pytest
from typer.testing import CliRunner

from shadow_core import ShadowlaneError
from shadow_core.cases.files import load_case
from shadow_core.config.policy import Policy
from shadowlane.cli import build_app
from shadowlane.transcripts import paired, read_runs, recorded_turns
from tests.shadowlane.transcripts.forms import ASK, DONE, USER, forms, otlp

ARGUMENTS = {"order": 7, "amount": 20}
FORMS = forms(ARGUMENTS)


@pytest.fixture
def save(tmp_path):
    def save(*records, name="runs.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
        return tmp_path / name

    return save


def only_run(path):
    (filed,) = read_runs(path, Policy()).runs.values()
    return filed.run


def compare(*arguments):
    result = CliRunner().invoke(
        build_app(), ["compare", *map(str, arguments), "--json"], catch_exceptions=False
    )
    return json.loads(result.output)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_run_and_the_same_requests(save, form):
    run = only_run(path := save(FORMS[form]))
    calls = [(call.tool, call.arguments, call.result, call.outcome) for call in run.calls]
    assert calls == [("refund", ARGUMENTS, "refunded", "ok")]
    assert (len(run.turns), run.answer) == (2, DONE)
    last = recorded_turns(path, Policy())[-1].body["messages"]
    assert [each["role"] for each in last] == ["user", "assistant", "tool"]
    assert (last[0]["content"], last[1]["tool_calls"][0]["id"]) == (ASK, last[2]["tool_call_id"])
    assert only_run(save(forms(ARGUMENTS, '{"error": "no"}')[form])).calls[0].outcome == "rejected"


def test_a_changed_amount_shows_between_any_two_forms(save):
    changed = forms(ARGUMENTS | {"amount": 2000})
    report = compare(save(FORMS["bedrock"]), save(changed["gen_ai spans"], name="other.json"))
    assert report["comparisons"][0]["findings"] == ["changed_effect:refund:amount"]


@pytest.mark.parametrize(
    ("name", "turns", "calls", "tokens"),
    [
        ("adk-evalset", 11, 7, None),
        ("adk-session", 3, 1, 314),
        ("bedrock-converse", 1, 1, None),
        ("gemini-contents", 2, 2, None),
        ("langfuse-langgraph", 2, 1, 234),
        ("langfuse-openai-agents", 2, 1, 184),
        ("langfuse-pydantic-ai", 4, 4, 1524),
        ("openinference-spans", 5, 4, 1422),
        ("otlp-tempo", 2, 1, 4777),  # three libraries trace each of its two model calls
        ("responses-items", 1, 2, None),
        ("tau2-retail", 11, 5, 54884),
    ],
)
def test_real_exports_read_as_they_are(shared_data, name, turns, calls, tokens):
    run = only_run(shared_data / "traces" / f"{name}.json")
    assert (len(run.turns), len(run.calls), run.tokens) == (turns, calls, tokens)


def test_a_folder_of_real_exports_matches_itself(shared_data):
    report = compare(shared_data / "traces", shared_data / "traces")
    assert [each["tools_match"] for each in report["comparisons"]] == [True] * 11
    assert any("manifest.json was passed over" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"content": [{"type": "run_tool", "what": "refund"}]}, "run_tool"),
        ({"content": [{"useIt": {"name": "refund", "args": {}}}]}, "no `type`"),
        ({"content": "Ok", "actions": [{"do": "refund"}]}, "actions"),
        ({"content": "Ok", "meta": {"x": [{"name": "refund", "input": {}}]}}, "meta"),
        ({"additional_kwargs": {"toolUses": [{"x": 1}]}}, "toolUses"),
        ({"tool_calls": [{"name": "refund", "payload": {"amount": 1}}]}, "payload"),
        ({"tool_calls": [{"name": "refund", "amount": 1}]}, "amount"),
        ({"tool": "refund", "amount": 1}, "'tool'"),
    ],
)
def test_what_might_be_a_call_is_refused_by_name(save, message, named):
    with pytest.raises(ShadowlaneError, match=f"line 1: message 2: .*{named}.* not understood"):
        only_run(save({"messages": [USER, {"role": "assistant"} | message]}))


def pydantic_ai_refund(outcome):
    call = {"tool_name": "refund", "tool_call_id": "c"}
    asked = call | {"part_kind": "tool-call", "args": {}}
    returned = call | {"part_kind": "tool-return", "content": "x", "outcome": outcome}
    messages = [{"kind": "response", "parts": [asked]}, {"kind": "request", "parts": [returned]}]
    return {"id": 1, "messages": messages}


def test_an_outcome_of_pydantic_ai_is_known_or_refused_by_name(save):
    known = {"success": "ok", "interrupted": "ok", "denied": "rejected", "retried": "rejected"}
    for outcome, read in known.items():
        assert only_run(save(pydantic_ai_refund(outcome))).calls[0].outcome == read
    with pytest.raises(ShadowlaneError, match=r"line 1: .*'queued' is not understood"):
        only_run(save(pydantic_ai_refund("queued")))


CHAT = {"gen_ai.operation.name": "chat"}
BARE = [{"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "refund"}]}]
CUT = '[{"role": "assistant", "parts": [{"type": "tool_call", "name": "ref'


@pytest.mark.parametrize(
    ("record", "setting"),
    [
        (otlp(CHAT), "CAPTURE_MESSAGE_CONTENT"),
        (otlp(CHAT | {"gen_ai.output.messages": json.dumps(BARE)}), "include_content"),
        (otlp(CHAT | {"gen_ai.output.messages": CUT}), "VALUE_LENGTH_LIMIT"),
        (otlp({"gen_ai.tool.name": "refund"}), "CAPTURE_MESSAGE_CONTENT"),
        (otlp({"openinference.span.kind": "LLM", "output.value": "__REDACTED__"}), "HIDE_OUTPUTS"),
        ({"id": "t", "observations": [{"type": "GENERATION"}]}, "capture_output"),
    ],
)
def test_a_trace_without_content_says_what_to_turn_on(save, record, setting):
    with pytest.raises(ShadowlaneError, match=setting):
        only_run(save(record))


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        ({"success": False}, "rejected"),
        ({"ok": False}, "rejected"),
        ({"status": "Failed"}, "rejected"),
        ({"errors": ["no"]}, "rejected"),
        ({"content": [{"type": "text", "text": '{"error": "no"}'}]}, "rejected"),
        ({"error": None, "errors": [], "success": True}, "ok"),
        ({"status": "declined"}, "ok"),  # what the call set it to
    ],
)
def test_a_result_that_says_it_failed_is_no_effect(save, result, outcome):
    record = forms({"to": "declined"}, json.dumps(result))["chat"]
    assert only_run(save(record)).calls[0].outcome == outcome


def asking(text, amount, **fields):
    return {"messages": [USER | {"content": text}, *forms({"n": amount})["chat"][1:]], **fields}


def test_runs_without_a_shared_id_pair_by_what_the_user_said_or_by_a_field(save):
    ours = save(asking("a", 1, id=1, m={"k": "x"}), asking("b", 2, id=2, m={"k": "y"}))
    theirs = save(asking("b ", 2, id=3, m={"k": "x"}), asking("a", 1, m={"k": "y"}), name="c.json")
    assert [each["effects_match"] for each in compare(ours, theirs)["comparisons"]] == [True] * 2
    by_field = compare(ours, theirs, "--pair-by", "m.k")["comparisons"]
    assert [(each["id"], each["effects_match"]) for each in by_field] == [
        ("x", False),
        ("y", False),
    ]
    with pytest.raises(ShadowlaneError, match="line 1: --pair-by: there is no field 'case'"):
        paired([read_runs(ours, Policy())] * 2, "case")


def test_one_message_sent_many_times_is_one_conversation(save):
    path = save(*[asking("Hi", 1)] * 250)
    report = compare(path, path)
    assert (report["verdict"], report["compared"], report["conversations"]) == ("wait", 250, 1)


def test_a_trace_may_be_spread_over_files(save):
    batch = FORMS["gen_ai spans"]["resourceSpans"][0]["scopeSpans"][0]["spans"]
    paths = [save(span, name=f"day/{number}.json") for number, span in enumerate(batch)]
    assert only_run(paths[0].parent) == only_run(save(FORMS["gen_ai spans"]))


def test_a_turn_cannot_be_replayed_without_its_tools_definitions(save):
    tool = {"name": "refund", "parameters": {"type": "OBJECT"}}
    assert "missing (refund)" in recorded_turns(save(FORMS["gemini"]), Policy())[-1].missing
    record = FORMS["gemini"] | {"tools": [{"functionDeclarations": [tool]}]}
    turn = recorded_turns(save(record), Policy())[0]
    assert (turn.missing, turn.turn.asked[0].arguments) == (None, ARGUMENTS)
    assert turn.body["tools"][0]["function"]["parameters"] == {"type": "object"}


def test_names_and_labels_read_the_same_however_they_were_typed(save, tmp_path):
    def read(form, head):
        name = unicodedata.normalize(form, "prüfe")
        text = f"{head}tools: {{{name}: {{kind: read}}}}\n"
        text += f"requests: {{path: /, tape: {{tool: {name}}}}}"
        (tmp_path / "case.yaml").write_text(text, "utf-8")
        call = {"role": "assistant", "tool_calls": [{"name": name}]}
        return load_case(tmp_path / "case.yaml"), only_run(save([USER, call])).calls

    assert read("NFD", 'format: "1"\ndescription:\ncategory:\n') == read("NFC", "format: 1\n")


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_record_gives_a_run_or_a_clear_error(save, form):
    chance = random.Random(form)
    for _ in range(40):
        record = copy.deepcopy(FORMS[form])
        holder, key = chance.choice(list(places(record)))
        holder[key] = chance.choice([None, 7, True, "", "x", "[", [], [1], [[]], {}, {"a": {}}])
        try:
            assert all(turn.id for turn in recorded_turns(save(record), Policy()))
        except ShadowlaneError as error:
            assert "runs.json" in str(error)


TOOLS = {"tools": [{"name": "refund", "parameters": {"type": "object"}}]}


@pytest.mark.parametrize("form", ["tau2", "adk eval set", "adk session"])
def test_a_tools_list_added_to_a_file_makes_it_replayable(save, form):
    assert all("add a `tools`" in t.missing for t in recorded_turns(save(FORMS[form]), Policy()))
    assert [t.missing for t in recorded_turns(save(FORMS[form] | TOOLS), Policy())] == [None] * 2


def test_a_turn_is_not_replayed_without_the_tools_or_the_history_that_it_had(save):
    assert "(refund)" in recorded_turns(save(FORMS["gen_ai spans"]), Policy())[-1].missing
    continued = FORMS["responses"] | TOOLS | {"previous_response_id": "r"}
    assert all("earlier turns" in t.missing for t in recorded_turns(save(continued), Policy()))


@pytest.mark.parametrize(
    "definition",
    [
        lambda name: {"type": "function", "function": {"name": name}},
        lambda name: {"name": name, "input_schema": {}},
        lambda name: {"toolSpec": {"name": name}},
        lambda name: {"functionDeclarations": [{"name": name}]},
    ],
)
def test_the_listed_tools_tell_a_renamed_tool_from_a_wrong_one(save, definition):
    def record(called, *listed):
        call = {"id": "c", "function": {"name": called, "arguments": json.dumps(ARGUMENTS)}}
        messages = [
            USER,
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
            {"role": "assistant", "content": DONE},
        ]
        return {"id": 1, "messages": messages, "tools": [*map(definition, listed)]}

    def keys(old, new):
        (compared,) = compare(save(old, name="a.json"), save(new, name="b.json"))["comparisons"]
        return json.dumps(compared["findings"])

    renamed = keys(record("refund", "refund"), record("pay_back", "pay_back"))
    assert "reshaped:pay_back" in renamed
    assert "missing_effect" not in renamed
    both = "refund", "pay_back"
    assert "missing_effect:refund" in keys(record("refund", *both), record("pay_back", *both))
