import datetime
import enum
import uuid
from typing import Annotated, Literal

import jsonschema
import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel, Field, TypeAdapter

from dryrun.integrations.frameworks._schemas import instance_of


class State(enum.Enum):
    FAILED = "failed"
    DONE = "done"


class Node(BaseModel):
    parent: "Node | None"
    children: list["Node"]


class Failure(BaseModel):
    kind: Literal["failure"]


class Receipt(BaseModel):
    kind: Literal["receipt"]
    id: uuid.UUID
    at: datetime.datetime
    state: State
    error: str | None
    cents: int


@pytest.mark.parametrize(
    "annotation",
    [
        Node,
        Receipt,
        tuple[int, str],
        dict[str, int],
        Annotated[list[Receipt], Field(min_length=2)],
        Annotated[float, Field(gt=0.1, lt=0.2)],
        Annotated[str, Field(pattern=r"^(EU|US)-[A-Z]{2}\d+$", min_length=9)],
    ],
)
def test_a_made_up_value_is_one_of_the_type_that_the_schema_came_from(annotation):
    adapter = TypeAdapter(annotation)
    value = instance_of(adapter.json_schema())
    jsonschema.validate(value, adapter.json_schema())
    adapter.validate_python(value)


def test_it_reads_as_success_and_echoes_the_arguments_that_fit():
    value = instance_of(TypeAdapter(Failure | Receipt).json_schema(), {"cents": 250, "state": 7})
    expected = {"kind": "receipt", "state": "done", "error": None, "cents": 250}
    assert expected.items() <= value.items()


@pytest.mark.parametrize("schema", [False, {"$ref": "#"}, {"$ref": "#/gone"}, {"type": "nonsense"}])
def test_a_schema_that_nothing_fits_still_gets_a_value(schema):
    assert instance_of(schema) in ("ok", None)


def _between(kind, low, span, step):
    return {"type": kind, "minimum": low, "maximum": low + span + step, "multipleOf": step}


def _object(properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


small = st.integers(0, 20)
leaves = st.one_of(
    st.builds(_between, st.just("integer"), st.integers(-99, 99), small, st.integers(1, 7)),
    st.builds(
        lambda n, more: {"type": "string", "minLength": n, "maxLength": n + more}, small, small
    ),
    st.builds(lambda values: {"enum": values}, st.lists(st.integers() | st.text(), min_size=1)),
    st.sampled_from([{"type": "boolean"}, {"type": ["null", "number"]}, {}]),
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(_object, st.dictionaries(st.sampled_from(["a", "error", "status"]), inner)),
        st.builds(
            lambda s, n: {"type": "array", "items": s, "minItems": n}, inner, st.integers(0, 2)
        ),
        st.builds(lambda options: {"anyOf": options}, st.lists(inner, min_size=1, max_size=3)),
    ),
    max_leaves=6,
)


@settings(max_examples=150)
@given(schemas)
def test_a_made_up_value_fits_any_schema_of_the_usual_keywords(schema):
    jsonschema.Draft202012Validator(schema).validate(instance_of(schema, {"a": "given"}))
