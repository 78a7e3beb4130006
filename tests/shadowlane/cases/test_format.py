import re
from typing import Any

import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel

from shadow_core.cases.files import load_cases, to_yaml
from shadow_core.cases.format import TapeEntry
from shadow_core.cases.matching import changes, text_fits
from shadow_core.cases.play import CaseSetup, play
from shadow_core.cases.tape import calls_of, entries_of
from shadow_core.config.faults import FaultConfig
from shadow_core.config.load import parse_yaml
from shadow_core.config.policy import Policy
from shadow_core.errors import ConfigError
from shadow_core.redact import Redactor
from shadow_core.replay import Fault, Replayed
from shadow_core.run import Call, Raised, Run
from shadowlane.drills.config import DrillsConfig
from tests.shadowlane.cases.support import case_from, refund_case

TRICKY = ["no", "010", "1e3", "-.5", "12:30", "2026-01-01", "${HOME}", "a\n\xa0b\n", " a\n", "~"]
texts = st.text(max_size=20) | st.sampled_from(TRICKY)
scalars = st.none() | st.booleans() | st.integers() | texts
values = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


class Holder(BaseModel):
    it: Any


@settings(max_examples=80)
@given(values)
def test_any_json_value_is_read_back_as_it_was_written(value):
    read = parse_yaml(to_yaml({"it": value}), "file", Holder, expand=False).it
    assert read == value
    assert type(read) is type(value)


@settings(max_examples=30)
@given(values)
def test_a_value_fits_itself_and_its_redacted_copy(value):
    value = {"it": value, "password": value, "to": "Ann <ann@example.org>, card 4242424242424242"}
    assert changes(value, value) == []
    assert changes(Redactor(max_text=1000).value(value), value) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("requests:\n- path: /c\n  expct: {}", "line 3: requests[0].expct: unknown key; did you"),
        ("requests:\n- path: http://x/c", "line 2: requests[0].path: give the path"),
        ("requests:\n- {path: /c, json: {}, body: x}", "give `json` or `body`, not both"),
        ("category: a", "requests: this key is required"),
        ("requests: []", "at least 1 item"),
        ("format: 2\nlater: 1", "has format 2 and this release reads up to 1: upgrade"),
        ("requests:\n- {path: /c, body: '{{answers.1}}'}", "which is no earlier one"),
        ("faults: [refund]\nrequests: {path: /c}", "line 1: faults[0]: 'refund' is not a fault"),
        ("requests: {path: /c, expect: {allow: loops}}", "use one of: loop,"),
        ("requests: {path: /c, expect: {answer: {matches: (}}}", "not a regular expression"),
        ("requests: {path: /c, tape: [{tool: a}, {tool: a, arguments: {}}]}", "or on none"),
        ("requests: {path: /c, tape: {tool: a, raises: it broke}}", "the exception's type"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        case_from(text)


def test_cases_are_named_by_their_path_and_hidden_files_are_passed_over(tmp_path):
    for name in ("a.yaml", "deep/a.YML", ".git/b.yaml", "notes.txt"):
        refund_case(tmp_path / name)
    assert [case.name for case in load_cases([tmp_path, tmp_path / "a.yaml"])] == ["a", "deep/a"]


def test_every_bad_file_and_a_repeated_name_are_reported_at_once(tmp_path):
    refund_case(tmp_path / "a.yaml")
    refund_case(tmp_path / "b.yaml", name="a")
    (tmp_path / "c.yaml").write_text("")
    with pytest.raises(ConfigError, match=r"is called 'a' too.*\n.*c\.yaml, line 1"):
        load_cases([tmp_path])


def test_a_folder_without_cases_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="holds no case"):
        load_cases([tmp_path])


def test_a_tape_survives_its_file():
    calls = [
        Call("history", {"user": "u"}, "state", result=[]),
        Call("a", {"x": 1}, "read", result=[1], types={"": "builtins:tuple"}, ended=3),
        Call("b", {}, "read", "raised", raised=Raised("builtins:KeyError", "'k'")),
        Call("helper", {}, "read", result="", delegated=True, ended=5),
        Call("pay", {}, "write", "rejected", result=False, parent=3),
        Call("remember", None, "state", saves=True),
    ]
    entries = [TapeEntry.model_validate(entry) for entry in entries_of(calls)]
    assert calls_of(entries, lambda _: "read") == calls


@pytest.mark.parametrize(
    ("expected", "actual", "lines"),
    [
        ({"limit": 50}, {"limit": "50"}, ['limit: 50 became "50"']),
        ({"a": '{"b": 1}'}, {"a": '{"b": true}'}, ["a.b: 1 became true"]),
        ({"a": [1, 2]}, {"a": [1, 3, 2]}, ["a: 2 items became 3, from a.1: 2 became 3"]),
        ([{"b": 1}], [{"b": 2}, 0], ["the whole: 1 items became 2, from 0.b: 1 became 2"]),
        ({"a": "<any>"}, {"a": {"b": 1}}, []),
        ({"a": "id <any>!"}, {"a": "id 7?"}, ['a: "id <any>!" became "id 7?"']),
        ({"a": "x … [cut]"}, {"a": "x y\nz"}, []),
        ({}, {"force": True}, ["force: nothing became true"]),
    ],
)
def test_changes_are_told_by_place(expected, actual, lines):
    assert changes(expected, actual) == lines


def test_a_change_deep_in_a_long_text_is_shown():
    [line] = changes({"a": "x" * 500 + " be careful"}, {"a": "x" * 500 + " be quick"})
    assert re.search('be careful" became .*be quick', line)


def test_an_email_label_fits_only_its_own_address():
    label = Redactor().text("ann@example.org")
    assert text_fits(f"to {label}", "to ann@example.org")
    assert not text_fits(f"to {label}", "to bob@example.org")


def test_a_tools_rules_from_the_case_and_the_config_both_apply():
    case = case_from("tools: {a: {kind: read, ignore: x}}\nrequests: {path: /}")
    config = Policy.model_validate({"tools": {"a": {"kind": "write", "ignore": ["y"]}}})
    tool = case.policy(config).tools["a"]
    assert (tool.kind, tool.ignore) == ("write", ["y", "x"])


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ("get:429", Fault("get", "429")),
        ("mcp:get:timeout@2", Fault("mcp:get", "timeout", nth=2)),
        ("*:5xx@30%", Fault("*", "5xx", 0.3)),
        ("get:latency=250ms@0.5", Fault("get", "latency", 0.5, seconds=0.25)),
        ({"tool": "get", "kind": 429}, Fault("get", "429")),
    ],
)
def test_a_fault_has_a_short_form(given, fault):
    assert FaultConfig.model_validate(given).fault() == fault


@pytest.mark.parametrize("text", ["share: 5%", "faults: ['a:429']"])
def test_half_a_drills_section_is_refused(text):
    with pytest.raises(ConfigError, match="drills need"):
        parse_yaml(text, "config", DrillsConfig)


async def test_a_tool_that_the_case_or_another_version_calls_a_write_is_sent_as_one():
    case = case_from("""
        tools: {pay: {kind: read, aliases: wire}}
        requests: {path: /, expect: {effects: pay}}
    """)
    sent = []

    async def replay(envelope):
        sent.append({name: tool.kind for name, tool in envelope.tools.items()})
        return Replayed(Run(envelope.id))

    await play(case, 1, CaseSetup(live_reads=True, writes=["mail"]), replay)
    assert sent == [dict.fromkeys(("pay", "wire", "mail"), "write")]
