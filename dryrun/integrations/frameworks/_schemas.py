"""A value that fits a JSON Schema, for the result of a write that does not run."""

import contextlib
import math
import re
import string
from collections.abc import Iterator, Mapping
from typing import Any

_MAX_DEPTH = 12
_MAX_LENGTH = 1000  # of a made-up string or array, whatever a schema demands
_FAILURE = re.compile("error|fail|denied|reject|invalid|declin", re.IGNORECASE)
_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "simulated@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/simulated",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def instance_of(schema: Any, arguments: Any = None) -> Any:
    """It reads as success, and a property named like an argument echoes it if that fits."""
    maker = _Maker(schema, arguments if isinstance(arguments, Mapping) else {})
    return maker.make(schema, "", 0)


def validator_for(schema: Any) -> Any:
    from jsonschema import validators
    from referencing import Registry

    # With a registry of its own, a `$ref` to a URL is never fetched.
    cls = validators.validator_for(schema, validators.Draft202012Validator)
    return cls(schema, registry=Registry())


class _Maker:
    def __init__(self, root: Any, arguments: Mapping[str, Any]) -> None:
        self._root, self._arguments = root, arguments
        self._validator = validator_for(root)

    def _fits(self, value: Any, schema: Any) -> bool:
        try:
            return bool(self._validator.evolve(schema=schema).is_valid(value))
        except Exception:  # a broken schema is the client's to report
            return False

    def make(self, schema: Any, name: str, depth: int) -> Any:
        """The first candidate that fits, or else the last."""
        value = None
        if depth <= _MAX_DEPTH:
            for value in self._candidates(self._flat(schema, 0), name, depth):
                if self._fits(value, schema):
                    break
        return value

    def _flat(self, schema: Any, depth: int) -> dict[str, Any]:
        """With `$ref` and `allOf` folded in."""
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return {}
        flat = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        for part in (self._target(schema.get("$ref")), *schema.get("allOf", ())):
            flat = _merged(flat, self._flat(part, depth + 1))
        return flat

    def _target(self, reference: Any) -> Any:
        if isinstance(reference, str) and reference.startswith("#"):
            with contextlib.suppress(LookupError, TypeError, ValueError):
                found = self._root
                for step in reference.split("/")[1:]:
                    step = step.replace("~1", "/").replace("~0", "~")
                    found = found[int(step) if isinstance(found, list) else step]
                return found
        return None

    def _candidates(self, schema: dict[str, Any], name: str, depth: int) -> Iterator[Any]:
        if name in self._arguments:
            yield self._arguments[name]
        if _FAILURE.search(name) or depth > _MAX_DEPTH // 2:
            yield from (None, False, "", [], 0)
        if "const" in schema:
            yield schema["const"]
        yield from sorted(schema.get("enum", ()), key=lambda v: bool(_FAILURE.search(str(v))))
        rest = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        options = [self._flat(option, 0) for option in schema.get("anyOf", schema.get("oneOf", ()))]
        for option in sorted(options, key=_is_null_or_error):
            yield self.make(_merged(rest, option), name, depth + 1)
        kinds = schema.get("type", "object" if "properties" in schema else "string")
        for kind in sorted([kinds] if isinstance(kinds, str) else kinds, key="null".__eq__):
            yield from self._of_type(kind, schema, name, depth)
        yield from schema.get("examples", ())
        if "default" in schema:
            yield schema["default"]

    def _of_type(self, kind: str, schema: dict[str, Any], name: str, depth: int) -> Iterator[Any]:
        if kind == "object":
            yield self._object(schema, depth)
        elif kind == "array":
            first = schema.get("prefixItems", [])
            more = min(schema.get("minItems", 0), _MAX_LENGTH) - len(first)
            parts = [*first, *[schema.get("items", schema.get("contains", {}))] * more]
            yield [self.make(part, "", depth + 1) for part in parts]
        elif kind == "string":
            yield from _strings(schema, name)
        elif kind in ("integer", "number"):
            yield from _numbers(schema)
        else:
            yield True if kind == "boolean" else None

    def _object(self, schema: dict[str, Any], depth: int) -> dict[str, Any]:
        properties, other = schema.get("properties", {}), schema.get("additionalProperties", {})
        names = list(schema.get("required", ()))
        spare = [name for name in (*properties, "status") if name not in names]
        free_form = not depth and not properties and other in ({}, True)
        names += spare[: max(0, schema.get("minProperties", int(free_form)) - len(names))]
        return {name: self.make(properties.get(name, other), name, depth + 1) for name in names}


def _is_null_or_error(option: dict[str, Any]) -> bool:
    return option.get("type") == "null" or bool(_FAILURE.search(str(option.get("title", ""))))


def _merged(schema: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    merged = other | schema
    if "properties" in merged:
        merged["properties"] = other.get("properties", {}) | schema.get("properties", {})
    if "required" in merged:
        both = (*schema.get("required", ()), *other.get("required", ()))
        merged["required"] = list(dict.fromkeys(both))
    return merged


def _numbers(schema: dict[str, Any]) -> Iterator[float]:
    yield 1
    step = schema.get("multipleOf", 1)
    names = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
    bounds = [schema[name] for name in names if name in schema]
    for bound in bounds or [0]:
        nearest = math.floor(bound / step)
        yield from (count * step for count in (nearest + 1, nearest, nearest - 1))
    if len(bounds) > 1:
        yield (bounds[0] + bounds[-1]) / 2


def _strings(schema: dict[str, Any], name: str) -> Iterator[str]:
    if schema.get("format") in _FORMATS:
        yield _FORMATS[schema["format"]]
    least = min(schema.get("minLength", 0), _MAX_LENGTH)
    text = "ok" if name in ("", "status", "result") else f"simulated-{name}"
    yield text.ljust(least, "x")[: schema.get("maxLength")]
    with contextlib.suppress(KeyError, re.error):
        parsed = re._parser.parse(schema["pattern"])  # type: ignore[attr-defined]
        yield from (_matching(parsed, repeats) for repeats in range(least + 1))


def _matching(parsed: Any, repeats: int) -> str:
    """Text for a parsed pattern, with each repetition as near to `repeats` as it may be."""
    text = ""
    for code, operand in parsed:
        if code.name in ("MAX_REPEAT", "MIN_REPEAT"):
            count = min(max(operand[0], repeats), operand[1], _MAX_LENGTH)
            text += (_matching(operand[2], 0) * count)[:_MAX_LENGTH]
        elif code.name == "SUBPATTERN":
            text += _matching(operand[-1], repeats)
        elif code.name == "BRANCH":
            text += _matching(operand[1][0], repeats)
        elif code.name == "LITERAL":
            text += chr(operand)
        elif code.name in ("IN", "ANY", "NOT_LITERAL"):
            one = re._parser.SubPattern(parsed.state, [(code, operand)])  # type: ignore[attr-defined]
            fits = re._compiler.compile(one).fullmatch  # type: ignore[attr-defined]
            text += next(filter(fits, string.printable), "")
    return text
