"""The config of the diff and the gate: `tools`, `diff`, `rules` and `gate`."""

import functools
import hashlib
import json
import unicodedata
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from shadow_core.arguments import ArgumentRules
from shadow_core.config.values import Duration, Pattern, Section, Share, Timeout
from shadow_core.redact import Redactor
from shadow_core.replay import ToolPolicy
from shadow_core.run import ToolKind
from shadow_core.same_as import SameAs

# Part of every stored evidence key, so it never changes: another value would orphan what users
# have stored. When counts come to mean something else, raise `diffing.COUNTS_FORMAT`.
_FINGERPRINT_PREFIX = 1


def _as_list(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | dict) else value


def _above_zero(limit: float) -> float:
    if not 0 < limit < 1:
        raise ValueError(
            "a limit is above 0 and below 1, since no amount of traffic shows that something "
            "never happens: write 0.01 or 1%"
        )
    return limit


Text = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(_as_list)]
# macOS writes an accent as a character of its own, which looks the same.
ToolName = Annotated[Text, AfterValidator(functools.partial(unicodedata.normalize, "NFC"))]
ToolNames = Annotated[list[ToolName], BeforeValidator(_as_list)]
Limit = Annotated[Share, AfterValidator(_above_zero)]
# Ratios are measured up to 3 times the primary's, past which a run is a runaway.
Ratio = Annotated[float, Field(gt=1, lt=3)]


class SameAsConfig(Section):
    tool: ToolName
    when: dict[Text, bool | int | str] = Field(default_factory=dict)
    arguments: dict[Text, Text] = Field(default_factory=dict)
    adds: dict[Text, bool | int | str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value


class ToolConfig(Section):
    kind: ToolKind | None = None
    critical: bool = False
    tape: bool = True
    proposal: bool = False
    aliases: ToolNames = Field(default_factory=list)
    same_as: Annotated[list[SameAsConfig], BeforeValidator(_as_list)] = Field(default_factory=list)
    sql: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None
    ignore: Names = Field(default_factory=list)
    unordered: Names = Field(default_factory=list)
    tolerance: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    case_insensitive: Names = Field(default_factory=list)
    free_text: Names = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _bare_kind(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("sql"):
            if value.get("kind") not in (None, "write"):
                raise ValueError("with `sql`, each call's statement decides: leave `kind` out")
            return value | {"kind": "write"}
        return {"kind": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _critical_is_a_write(self) -> Self:
        if self.critical and self.kind not in (None, "write"):
            raise ValueError(f"only a write can be critical, and this tool's kind is {self.kind}")
        return self

    def argument_rules(self) -> ArgumentRules:
        rules = self.ignore, self.unordered, self.tolerance, self.case_insensitive, self.free_text
        return ArgumentRules(*rules, self.sql)

    def mapping(self) -> list[SameAs]:
        return [SameAs(e.tool, e.when, e.arguments, e.adds) for e in self.same_as]


class DiffConfig(Section):
    error_pattern: Pattern = "^Error"
    forbidden_words: Names = Field(default_factory=list)
    answer_schema: dict[str, Any] | None = None
    loop_calls: int = Field(default=3, ge=2)
    prompt_leak_characters: int = Field(default=200, ge=40)
    max_calls: PositiveInt = 2000
    max_values: PositiveInt = 200_000

    @field_validator("answer_schema")
    @classmethod
    def _check_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            import jsonschema

            try:
                jsonschema.validators.validator_for(schema).check_schema(schema)
            except jsonschema.SchemaError as error:
                raise ValueError(f"this is not a JSON Schema: {error.message}") from None
        return schema


class OrderRule(Section):
    first: ToolName
    then: ToolName
    same: Names = Field(default_factory=list)  # arguments on which the two calls must agree


class BoundRule(Section):
    tool: ToolName
    argument: Text
    min: float | None = None
    max: float | None = None
    one_of: list[Any] | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None and self.one_of is None:
            raise ValueError("a bound needs min, max or one_of")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self


class RulesConfig(Section):
    order: Annotated[list[OrderRule], BeforeValidator(_as_list)] = Field(default_factory=list)
    never: ToolNames = Field(default_factory=list)
    bounds: Annotated[list[BoundRule], BeforeValidator(_as_list)] = Field(default_factory=list)
    max_calls: NonNegativeInt | None = None
    max_calls_of: dict[str, NonNegativeInt] = Field(default_factory=dict)
    max_turns: PositiveInt | None = None
    max_seconds: Timeout | None = None


class Limits(Section):
    missing_effects: Limit = 0.10
    changed_effects: Limit = 0.10
    extra_effects: Limit = 0.05
    critical: Limit = 0.01
    errors: Limit = 0.02
    tokens: Ratio = 1.25
    turns: Ratio = 1.25
    runaways: Limit = 0.02
    answers: Limit = 0.05
    tools: Limit | None = None
    latency: Ratio | None = 1.5
    cost: Ratio | None = 1.25
    labels: Limit = 0.10
    judge: Limit | None = 0.10
    free_text: Limit | None = None


class GateConfig(Section):
    limits: Limits = Limits()
    min_compared: NonNegativeInt = 200
    min_duration: Duration = 0
    min_coverage: Share = 0.95
    max_pending_age: Timeout = 600
    max_silence: Timeout = 3600
    max_control_errors: Share = 0.05


class Policy(Section):
    """All that the diff and the gate need from the config."""

    tools: dict[ToolName, ToolConfig] = Field(default_factory=dict)
    diff: DiffConfig = DiffConfig()
    rules: RulesConfig = RulesConfig()
    gate: GateConfig = GateConfig()

    @field_validator("tools", mode="before")
    @classmethod
    def _no_tools(cls, tools: Any) -> Any:
        return {} if tools is None else tools

    @field_validator("tools")
    @classmethod
    def _aliases_are_distinct(cls, tools: dict[str, ToolConfig]) -> dict[str, ToolConfig]:
        owners = {name: name for name in tools}
        for name, tool in tools.items():
            for alias in tool.aliases:
                if owners.setdefault(alias, name) != name:
                    raise ValueError(
                        f"{alias!r} is an alias of {name!r} and also names {owners[alias]!r}: "
                        "keep one entry for a tool, and list its other names under aliases"
                    )
        return tools

    @model_validator(mode="after")
    def _mappings_hide_no_rule(self) -> Self:
        """A mapped call is compared under the other tool's name, where its own rules miss it."""
        rules = self.rules
        ruled = {*rules.never, *rules.max_calls_of, *(bound.tool for bound in rules.bounds)}
        ruled |= {name for order in rules.order for name in (order.first, order.then)}
        mapped = {name for name, tool in self.tools.items() if tool.same_as}
        for name in sorted(mapped):
            others = {self.tool_name(each.tool) for each in self.tools[name].same_as} - {name}
            if chained := others & mapped:
                raise ValueError(
                    f"tools.{name}.same_as names {min(chained)!r}, which has a same_as of its own: "
                    "name the tool at the end"
                )
            if others and (self.tools[name].critical or name in map(self.tool_name, ruled)):
                raise ValueError(
                    f"{name!r} is compared as {', '.join(sorted(others))}, through its same_as: "
                    "move its `critical` and its `rules` there"
                )
        return self

    def redactor(self) -> Redactor:
        """A config with a `redact` section adds its own rules to the built-in ones."""
        return Redactor()

    def tool_name(self, name: str) -> str:
        """The name under which the config lists a tool that may have been renamed."""
        name = unicodedata.normalize("NFC", name)
        if name in self.tools:
            return name
        return next((own for own, tool in self.tools.items() if name in tool.aliases), name)

    def tool_policies(self) -> dict[str, ToolPolicy]:
        """By each of a tool's names; `aliases` holds the others."""
        policies = {}
        for name, tool in self.tools.items():
            names = [name, *tool.aliases]
            for own in names:
                others = [other for other in names if other != own]
                policies[own] = ToolPolicy(
                    tool.kind,
                    tool.tape,
                    others,
                    tool.argument_rules(),
                    tool.proposal,
                    tool.mapping(),
                )
        return policies

    def fingerprint(self) -> str:
        """A digest of what decides the counts. Limits only read them, so they are left out."""
        counted = {"tools", "diff", "rules"}
        rules = self.model_dump(mode="json", include=counted, exclude_defaults=True)
        text = json.dumps([_FINGERPRINT_PREFIX, rules], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]
