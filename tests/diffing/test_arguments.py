import json

import pytest
from hypothesis import given, strategies as st

from shadow_core.arguments import ArgumentRules, differences, normalise, same_arguments

NONE = ArgumentRules()
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"a": 10}, {"a": 10.0}),
        ({"a": {"b": None}}, {"a": {}, "c": None}),
        ({"a": {"b": [1]}}, {"a": ' {"b": [1.0]}'}),
        ('{"a": 1}', {"a": 1}),
        (None, {}),
        ("", "{}"),
        ({"a": float("nan")}, {"a": float("nan")}),
        ('{"a": "cut', '{"a": "cut'),
    ],
)
def test_spellings_of_one_value_are_the_same(a, b):
    assert same_arguments(a, b, NONE)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"a": 50}, {"a": "50"}),
        ({"a": True}, {"a": 1}),
        ({"a": [False]}, {"a": [0]}),
        ({"a": [1, 2]}, {"a": [2, 1]}),
        ({"a": [None]}, {"a": []}),
        ({"a": 0}, {}),
        ({"a": ""}, {}),
        ({"a": {}}, {"a": []}),
        ({"a": 2**53 + 1}, {"a": float(2**53)}),
        ('{"a": "cut', '{"a": "cut off'),
    ],
)
def test_other_values_differ(a, b):
    assert not same_arguments(a, b, NONE)


@pytest.mark.parametrize(
    "path",
    ["items.note", "items.*.note", "items[].note", "items[*].note", "$.items[0].note", "**.note"],
)
def test_a_path_reaches_into_lists_however_it_is_spelt(path):
    rules = ArgumentRules(ignore=[path])
    a = {"items": [{"sku": 1, "note": "x"}]}
    assert same_arguments(a, {"items": [{"sku": 1, "note": "y"}]}, rules)
    assert not same_arguments(a, {"items": [{"sku": 2, "note": "x"}]}, rules)


def test_a_rule_holds_only_at_its_own_path():
    rules = ArgumentRules(ignore=["note"])
    assert not same_arguments({"a": {"note": 1}}, {"a": {"note": 2}}, rules)


def test_an_object_of_only_ignored_fields_is_as_good_as_absent():
    assert same_arguments({"meta": {"at": 1}}, {}, ArgumentRules(ignore=["meta.at"]))


def test_an_unordered_list_still_counts_repeats_and_orders_its_inner_lists():
    rules = ArgumentRules(unordered=["a"])
    assert same_arguments({"a": [1, {"b": 2}]}, {"a": [{"b": 2}, 1]}, rules)
    assert not same_arguments({"a": [1, 1, 2]}, {"a": [1, 2, 2]}, rules)
    assert not same_arguments({"a": [[1, 2]]}, {"a": [[2, 1]]}, rules)


def test_a_tolerance_includes_its_edge_and_no_other_type():
    rules = ArgumentRules(tolerance={"a": 0.01})
    assert same_arguments({"a": 10}, {"a": 10.01}, rules)
    assert not same_arguments({"a": 10}, {"a": 10.02}, rules)
    assert not same_arguments({"a": 10}, {"a": "10"}, rules)


def test_near_numbers_in_an_unordered_list_find_their_partners():
    rules = ArgumentRules(unordered=["a"], tolerance={"a": 1})
    assert same_arguments({"a": [1, 2]}, {"a": [3, 2]}, rules)
    assert not same_arguments({"a": [1, 1]}, {"a": [3, 2]}, rules)


def test_case_is_folded_only_where_asked():
    rules = ArgumentRules(case_insensitive=["to"])
    assert same_arguments({"to": ["STRASSE"]}, {"to": ["straße"]}, rules)
    assert not same_arguments({"cc": "A"}, {"cc": "a"}, rules)


def test_free_text_may_be_reworded_but_not_left_out():
    rules = ArgumentRules(free_text=["why"])
    assert same_arguments({"why": "late"}, {"why": "it came late"}, rules)
    assert not any(same_arguments({"why": "late"}, {"why": v}, rules) for v in (None, " ", 3))


def test_arguments_past_the_nesting_limit_match_nothing_and_do_not_raise():
    deep = []
    for _ in range(10_000):
        deep = [deep]
    assert not same_arguments(deep, deep, NONE)


@given(json_values)
def test_an_object_is_the_same_as_its_json_text(value):
    assert same_arguments({"a": value}, json.dumps({"a": value}), NONE)


@given(json_values, json_values)
def test_differences_are_found_exactly_when_values_differ(a, b):
    ours, theirs = normalise({"a": a}), normalise({"a": b})
    forth, back = differences(ours, theirs), differences(theirs, ours)
    assert bool(forth) == (ours != theirs)
    assert [found.path for found in forth] == [found.path for found in back]
