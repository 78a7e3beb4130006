import gzip
import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import given, strategies as st
from typer.testing import CliRunner

from shadow_core import ShadowlaneError
from shadow_core.config.policy import Policy
from shadowlane.cli import build_app
from shadowlane.transcripts import read_runs
from tests.diffing import runs
from tests.diffing.test_arguments import json_values

CONFIG = "tools:\n  get: {kind: read}\n  refund: {kind: write}\n"
GET, REFUND = ("get", {"id": 1}, "café"), ("refund", {"id": 1, "sum": 5}, "ok")
EMAIL = ("email", {}, "sent")


def openai(run_id, *calls):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Hi"}]
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    for name, arguments, result in calls:
        asked = {"id": "same", "function": {"name": name, "arguments": json.dumps(arguments)}}
        messages.append(
            {"role": "assistant", "content": None, "tool_calls": [asked], "usage": usage}
        )
        messages.append({"role": "tool", "tool_call_id": "same", "content": result})
    messages.append({"role": "assistant", "content": "Done", "usage": usage})
    return {"id": run_id, "messages": messages}


def anthropic(run_id, *calls):
    messages = [{"role": "user", "content": "Hi"}]
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 2}
    for name, arguments, result in calls:
        use = {"type": "tool_use", "id": "t", "name": name, "input": arguments}
        got = {
            "type": "tool_result",
            "tool_use_id": "t",
            "content": [{"type": "text", "text": result}],
        }
        messages.append({"role": "assistant", "content": [use], "usage": usage})
        messages.append({"role": "user", "content": [got]})
    messages.append(
        {"role": "assistant", "content": [{"type": "text", "text": "Done"}], "usage": usage}
    )
    return {"id": run_id, "system": "Help.", "messages": messages}


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("read") / "runs.jsonl"

    def read(data, **sections):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return {key: filed.run for key, filed in read_runs(path, Policy(**sections)).runs.items()}

    return read


@pytest.fixture(scope="module")
def app():
    return build_app()


@pytest.fixture
def compare(app, tmp_path):
    def compare(primary, candidate, *options, control=None):
        files = {"p": primary, "c": candidate, "k": control or [], "config": None}
        for name, records in files.items():
            (tmp_path / name).write_text(CONFIG if records is None else lines(*records), "utf-8")
        arguments = [tmp_path / "p", tmp_path / "c", "-c", tmp_path / "config", *options]
        arguments += ["--control", tmp_path / "k"] if control else []
        return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)

    return compare


def many(count, *calls):
    return [openai(number, *calls) for number in range(count)]


RECORDS = [openai("1", GET, REFUND), openai("2")]
CLEAN = lines(*RECORDS)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n\r\n  \r\n"),
        CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.rstrip(),
        CLEAN.replace('"id": "1"', '"id": 1').replace('"id": "2"', '"id": 2.0'),
        gzip.compress(CLEAN.encode("utf-16")),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        CLEAN.replace(', "messages"', ',\n "messages"'),
        CLEAN.replace("\n", ",\n"),
    ],
    ids=range(12),
)
def test_a_file_reads_the_same_however_it_was_saved(read, data):
    assert read(data) == read(CLEAN)


def test_anthropic_and_openai_forms_give_the_same_run(read):
    ours, theirs = (read(lines(form(1, GET, REFUND)))["1"] for form in (openai, anthropic))
    assert ours.calls == theirs.calls
    assert [call.result for call in ours.calls] == ["café", "ok"]
    for run in (ours, theirs):
        assert (run.tokens, run.answer, run.system_prompt) == (36, "Done", "Help.")


def test_exported_runs_read_back(read):
    run = runs.run(runs.call("refund", id=1), version="v8")
    assert read(lines(json.loads(run.to_json()) | {"id": 1, "category": "x"})) == {"1": run}


def test_a_rejected_call_is_marked_or_matches_the_pattern(read):
    def outcome(record, **sections):
        return read(lines(record), **sections)["1"].calls[0].outcome

    marked = anthropic(1, REFUND)
    marked["messages"][2]["content"][0]["is_error"] = True
    assert outcome(marked) == outcome(openai(1, ("refund", {}, "Error: no"))) == "rejected"
    failed = openai(1, ("refund", {}, {"ledger": "closed"}))
    assert outcome(failed) == outcome(openai(1, ("refund", {}, "No Error"))) == "ok"
    assert outcome(failed, diff={"error_pattern": '"ledger": "closed"'}) == "rejected"


def test_results_find_their_calls_when_ids_repeat_or_go_unanswered(read):
    def asks(*ids):
        return {
            "role": "assistant",
            "tool_calls": [{"id": i, "function": {"name": "t"}} for i in ids],
        }

    def answers(call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    messages = [
        asks("a"),
        asks("a", "a", 7),
        answers("7", "3"),
        answers("a", "1"),
        answers("a", "2"),
    ]
    run = read(lines({"id": 1, "messages": messages}))["1"]
    assert [call.result for call in run.calls] == [None, "1", "2", "3"]


def test_a_canned_greeting_is_not_a_turn_with_unknown_usage(read):
    record = openai(1)
    record["messages"].insert(0, {"role": "assistant", "content": "Hello!"})
    assert read(lines(record))["1"].tokens == 12


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN + '\n{"id": 3, "messages": [\n' + CLEAN, "line 4: not valid JSON"),
        (CLEAN + CLEAN, "line 3: the id '1' is also on line 1"),
        (CLEAN + '{"messages": []}', "line 3: there is no `id`"),
        ('{"id": 1, "traj": []}', "line 1: there is no `messages` list.*'traj'"),
        ('{"id": 1, "messages": [{"role": "robot"}]}', "line 1: message 1: the role is 'robot'"),
        ('[\n{"id": 1, "messages": []},\n7]', "line 3: a record is an object"),
        ('[\n{"id": 1, "messages": []}', "line 2: the array that opens on line 1 is cut off"),
        ('{"a": ' + "[" * 100_000, "line 1: the JSON is nested too deeply"),
        ('{"format": 99, "id": 1}', "line 1: .*upgrade Shadowlane"),
        ("\n", "holds no runs"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_named_with_its_line(read, data, message):
    with pytest.raises(ShadowlaneError, match=rf"runs\.jsonl,? {message}"):
        read(data)


_FIELDS = ["content", "tool_calls", "function_call", "usage", "tool_call_id", "name", "is_error"]
_PARTS = ["type", "id", "name", "input", "function", "content", "text", "prompt_tokens"]
parts = st.dictionaries(
    st.sampled_from(_PARTS), json_values | st.sampled_from(["tool_use", "tool_result", "text"])
)


@given(
    st.lists(
        st.fixed_dictionaries(
            {"role": st.sampled_from(["user", "assistant", "tool", "system"])},
            optional=dict.fromkeys(_FIELDS, json_values | parts | st.lists(parts, max_size=2)),
        ),
        max_size=3,
    )
)
@pytest.mark.slow
def test_any_messages_give_a_run_or_a_clear_error(read, messages):
    try:
        outcome = runs.diff(*[read(json.dumps({"id": 1, "messages": messages}))["1"]] * 2).findings
    except ShadowlaneError as error:
        assert "line 1: message" in str(error)
    else:
        assert outcome == []


def test_the_status_is_the_verdict(compare):
    usual = many(200, GET, REFUND)
    assert compare(usual, usual).exit_code == 0
    assert compare(usual[:20], usual[:20]).exit_code == 3
    extra = many(200, GET, REFUND, EMAIL)
    failed = compare(usual, extra, control=usual)
    assert failed.exit_code == 1
    assert failed.output.startswith("FAIL: extra email in 100% of conversations\n")
    assert "no kind is given under `tools`: email" in failed.output


@pytest.mark.parametrize("amount", [500, 0.05, 7])
def test_a_key_by_itself_excuses_no_large_change(compare, amount):
    usual, other = many(200, REFUND), many(200, ("refund", {"id": 1, "sum": amount}, "ok"))
    held = compare(usual, other, "--accept", "changed_effect:refund:sum", control=usual)
    assert held.exit_code == 3
    offered = re.search(r"--accept\s+(changed_effect:refund:sum@[\w=,.]+)", held.output)[1]
    assert compare(usual, other, "--accept", offered, control=usual).exit_code == 0


def test_a_finding_can_be_accepted_by_its_key(compare):
    usual, other = many(200, REFUND), many(200, ("refund", {"id": 1, "sum": 6}, "ok"))
    accepted = compare(usual, other, "--accept", "changed_effect:refund:sum", control=usual)
    assert accepted.exit_code == 0
    misspelt = compare(usual, other, "--accept", "changed_effect:refund:sun", control=usual)
    assert misspelt.exit_code == 1
    assert "the nearest is changed_effect:refund:sum" in misspelt.output


def test_json_lists_each_comparison_and_the_unpaired_ids(compare):
    primary = [openai(1, REFUND), openai(2, REFUND), openai(3)]
    candidate = [openai("2", GET, REFUND), openai("1"), openai("4")]
    report = json.loads(compare(primary, candidate, "--json").output)
    assert [(c["id"], c["effects_match"], c["tools_match"]) for c in report["comparisons"]] == [
        ("1", False, False),
        ("2", True, False),
    ]
    assert (report["unpaired_ids"]["primary"], report["unpaired_ids"]["candidate"]) == (
        ["3"],
        ["4"],
    )
    assert (report["verdict"], report["compared"]) == ("wait", 2)
    assert {"name", "verdict", "estimate", "low", "high", "limit"} <= report["checks"][0].keys()
    assert report["findings"][0]["examples"] == ["1"]


def test_a_candidate_cannot_pass_by_leaving_runs_out(compare):
    result = compare(many(300, REFUND), many(250, REFUND))
    assert result.exit_code == 3
    assert "only 250 of 300" in result.output


def test_requests_of_one_conversation_count_once(compare):
    records = [record | {"conversation": record["id"] % 4} for record in many(200, REFUND)]
    report = json.loads(compare(records, records, "--json").output)
    assert (report["verdict"], report["conversations"]) == ("wait", 4)


MARKUP = "\x1b[2J[bold]<b>|@team\n#1"


def marked_up(compare, form):
    primary, candidate = [openai(MARKUP, REFUND)], [openai(MARKUP, (MARKUP, {}, "ok"))]
    return compare(primary, candidate, "--format", form).output


def test_users_text_stays_text_in_the_table(compare):
    output = marked_up(compare, "table")
    assert "\x1b" not in output
    assert r"\x1b[2J[bold]<b>|@team\n#1" in output


def test_users_text_stays_text_in_markdown(compare):
    output = marked_up(compare, "markdown")
    assert "| missing `refund` | 1 |" in output
    assert not any(markup in output for markup in ("<b>", "@team", ">|", "#1"))


def test_junit_is_well_formed_and_wait_is_no_pass(compare):
    root = ElementTree.fromstring(marked_up(compare, "junit").encode())
    assert root.find("*/testcase[@name='verdict']/failure").get("type") == "wait"
    assert int(root.get("tests")) == len(root.findall("*/testcase"))


def test_a_run_past_a_limit_ends_with_status_2_and_its_place(tmp_path):
    deep = json.loads("[" * 100 + "]" * 100)
    (tmp_path / "p").write_text(lines(openai(1), openai(2)))
    (tmp_path / "c").write_text(lines(openai(1), openai(2, ("get", {"a": deep}, ""))))
    command = [sys.executable, "-m", "shadowlane", "compare", "p", "c"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert (
        done.stderr == "error: c, line 2: call 1: arguments are nested more than 64 levels deep\n"
    )


def test_json_and_html_reports_are_redacted(compare, tmp_path):
    primary, candidate = (
        [openai(1, ("refund", {"password": f"hunter{n}", "to": f"ann{n}@example.com"}, "ok"))]
        for n in (1, 2)
    )
    output = compare(primary, candidate, "--json", "--html", tmp_path / "report.html").output
    for text in (output, (tmp_path / "report.html").read_text("utf-8")):
        assert "password" in text
        assert "hunter" not in text
        assert "@example.com" not in text


def test_a_control_of_another_version_excuses_nothing(compare):
    primary = [record | {"version": "v7"} for record in many(200, REFUND)]
    candidate = [record | {"version": "v8"} for record in many(200, EMAIL, REFUND)]
    report = json.loads(compare(primary, candidate, "--json", control=candidate).stdout)
    extra = next(check for check in report["checks"] if check["name"] == "extra_effects")
    assert (extra["verdict"], extra["estimate"]) == ("wait", 1)
    assert any("it is v8, not v7" in note for note in report["notes"])


def test_the_html_report_is_written_though_the_pipe_is_closed(compare, tmp_path, monkeypatch):
    def closed_pipe(report):
        raise SystemExit(1)

    monkeypatch.setattr("shadowlane.verdict.reports.terminal.show", closed_pipe)
    compare(many(1, GET), many(1, GET), "--html", str(tmp_path / "report.html"))
    assert "Comparisons" in (tmp_path / "report.html").read_text()
