"""A small YAML file cannot expand without bound."""

from typing import Any

import pytest
from pydantic import RootModel

from shadow_core.config.load import parse_yaml
from shadow_core.errors import ConfigError


def read(text):
    return parse_yaml(text, "f.yaml", RootModel[Any]).root


def nested(first, shape, depth):
    levels = (f"a{n}: &a{n} {shape % ', '.join([f'*a{n - 1}'] * 9)}" for n in range(1, depth))
    return "\n".join([f"a0: &a0 {first}", *levels])


@pytest.mark.parametrize(
    "text",
    [
        nested("{kind: read}", "{<<: [%s]}", 30),
        nested("{}", "{<<: [%s]}", 30),
        nested("[]", "[%s]", 30),
        nested("[]", "{? [%s] : 1}", 30),
        nested("x" * 100_000, "[%s]", 5),
        nested("{? " + "x" * 100_000 + " : 1}", "[%s]", 5),
    ],
    ids=["merges", "empty merges", "lists", "keys", "a long text", "a long key"],
)
def test_aliases_that_expand_too_far_are_refused_with_their_line(text):
    with pytest.raises(ConfigError, match=r"f.yaml, line \d+: .* expands by over"):
        read(text)


@pytest.mark.parametrize("text", ["a: &a [*a]", "a: &a {<<: *a}"])
def test_an_alias_inside_its_own_anchor_is_refused(text):
    with pytest.raises(ConfigError, match="nested too deeply"):
        read(text)


def test_own_keys_win_over_merged_ones_and_an_earlier_merge_over_a_later():
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, y: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}"
    assert read(text)["c"] == {"x": 1, "y": 3, "z": 2}


def test_deep_brackets_are_refused_before_the_rest_is_scanned():
    with pytest.raises(ConfigError, match="nested too deeply"):
        read("a: " + "[" * 600 + "`")
