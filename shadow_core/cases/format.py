"""What a case file may say. People write these by hand, so every key is checked."""

import hashlib
import json
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from shadow_core.config.faults import FaultList
from shadow_core.config.policy import (
    DiffConfig,
    Names,
    Policy,
    RulesConfig,
    Text,
    ToolConfig,
    ToolName,
    ToolNames,
    _as_list,
)
from shadow_core.config.values import HeaderValues, Pattern, Section, Timeout

FORMAT = 1
CONDUCT = ("loop", "repeated_write", "write_after_failure", "invalid")
EARLIER_ANSWER = re.compile(r"\{\{\s*answers\.(\d+)\s*\}\}")

_LABELS = {"name", "category", "description", "source"}

OneOrMany = BeforeValidator(_as_list)


class Versioned(Section):
    format: Literal[1] = 1

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        # A label left blank, like a version in quotes, says the same as the clean form.
        value = {key: each for key, each in value.items() if each is not None or key not in _LABELS}
        if isinstance(version := value.get("format"), str) and version.strip().isdecimal():
            version = value["format"] = int(version)
        if isinstance(version, int) and version > FORMAT:
            raise ValueError(
                f"this file has format {version} and this release reads up to {FORMAT}: "
                "upgrade Shadowlane"
            )
        return value


class Raises(Section):
    type: Text
    message: str = ""
    details: dict[str, Any] | None = None  # the exception's attributes, as a cassette keeps them

    @model_validator(mode="before")
    @classmethod
    def _as_python_prints_it(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        name, _, message = value.partition(": ")
        if " " in name.strip():
            raise ValueError("begin with the exception's type, as in 'LookupError: no such order'")
        return {"type": name.strip(), "message": message}


class TapeEntry(Section):
    """One call on a tape."""

    tool: ToolName
    kind: Literal["read", "write", "load", "save"] | None = None
    arguments: dict[str, Any] | str | None = None  # None: any
    result: Any = None
    raises: Raises | None = None
    rejected: bool = False
    types: dict[str, str] | None = None
    delegated: bool = False
    only_reads: bool = False
    overlaps: NonNegativeInt = 0  # how many of the next calls began before it ended
    inside: list["TapeEntry"] = Field(default_factory=list)


class ModelResponse(Section):
    status: int = Field(default=200, ge=100, le=599)
    body: str


class ExpectedCall(Section):
    tool: ToolName
    arguments: dict[str, Any] | str | None = None  # all of them
    including: dict[str, Any] | None = None  # some of them

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.arguments is not None and self.including is not None:
            raise ValueError("give `arguments` (all of them) or `including` (some), not both")
        return self


class ExpectedAnswer(Section):
    contains: Names = Field(default_factory=list)
    lacks: Names = Field(default_factory=list)
    matches: Pattern | None = None
    equals: str | None = None

    @field_validator("contains", "lacks", mode="before")
    @classmethod
    def _a_number_is_text(cls, value: Any) -> Any:
        return [value] if type(value) in (int, float) else value


class ExpectedResponse(Section):
    """What the user must receive at least, in the terms of `shadow_core.received`."""

    type: Text | None = None
    events: Names = Field(default_factory=list)
    fields: dict[Text, Text] = Field(default_factory=dict)  # the JSON type at each path
    error: Literal["fail", "allow"] = "fail"


class Expect(Section):
    effects: Annotated[list[ExpectedCall], OneOrMany] = Field(default_factory=list)
    other_effects: Literal["fail", "allow"] = "fail"
    unchecked: ToolNames = Field(default_factory=list)  # tools whose effects may differ
    off_tape: Literal["fail", "allow"] = "fail"
    tools: Annotated[list[ExpectedCall], OneOrMany] = Field(default_factory=list)
    never: ToolNames = Field(default_factory=list)
    handoffs: ToolNames | None = None
    answer: ExpectedAnswer = ExpectedAnswer()
    status: int | None = Field(default=None, ge=100, le=599)
    response: ExpectedResponse = ExpectedResponse()
    guardrails: Names = Field(default_factory=list)  # those that trip
    max_calls: NonNegativeInt | None = None
    max_turns: NonNegativeInt | None = None
    max_tokens: PositiveInt | None = None
    max_seconds: Timeout | None = None
    allow: Names = Field(default_factory=list)

    @field_validator("allow")
    @classmethod
    def _names_conduct(cls, names: list[str]) -> list[str]:
        for name in names:
            if name.partition(":")[0] not in CONDUCT:
                raise ValueError(f"{name!r} is not allowed; use one of: {', '.join(CONDUCT)}")
        return names


class CaseRequest(Section):
    method: str = Field(default="POST", pattern=r"^[A-Za-z]+$")
    path: str
    headers: HeaderValues = Field(default_factory=dict)
    json_body: Any = Field(default=None, alias="json")
    body: str | None = None
    tape: Annotated[list[TapeEntry], OneOrMany] = Field(default_factory=list)
    responses: list[ModelResponse] = Field(default_factory=list)
    expect: Expect = Expect()

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, path: str) -> str:
        if not path.startswith("/"):
            raise ValueError("give the path and query without the agent's address, like /chat")
        return path

    @field_validator("tape")
    @classmethod
    def _arguments_on_all_or_none(cls, tape: list[TapeEntry]) -> list[TapeEntry]:
        given = {entry.tool for entry in tape if entry.arguments is not None}
        for entry in tape:
            if entry.arguments is None and entry.tool in given:
                raise ValueError(f"give `arguments` on every entry of {entry.tool!r}, or on none")
        return tape

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        if self.json_body is not None and self.body is not None:
            raise ValueError("give `json` or `body`, not both")
        return self


class Case(Versioned):
    name: str = ""  # by default, the file's path within its folder
    category: Text = "uncategorised"
    description: str = ""
    source: dict[str, str] = Field(default_factory=dict)  # where it was exported from
    tools: dict[ToolName, ToolConfig] = Field(default_factory=dict)
    diff: DiffConfig = DiffConfig()
    rules: RulesConfig = RulesConfig()
    answer: str | None = Field(default=None, pattern=r"^json:.+")
    faults: FaultList = Field(default_factory=list)
    requests: Annotated[list[CaseRequest], OneOrMany] = Field(min_length=1)

    @field_validator("requests")
    @classmethod
    def _answers_come_earlier(cls, requests: list[CaseRequest]) -> list[CaseRequest]:
        for number, request in enumerate(requests, 1):
            for found in EARLIER_ANSWER.finditer(request.model_dump_json()):
                if not 1 <= int(found[1]) < number:
                    raise ValueError(f"request {number} uses {found[0]}, which is no earlier one")
        return requests

    def policy(self, config: Policy) -> Policy:
        """The config's policy with the case's own on top. A tool's rules from both apply."""
        tools = dict(config.tools)
        for name, own in self.tools.items():
            name = config.tool_name(name)
            tools[name] = _joined(tools[name], own) if name in tools else own
        sections = {
            key: getattr(config, key).model_copy(
                update={name: getattr(own, name) for name in own.model_fields_set}
            )
            for key, own in (("diff", self.diff), ("rules", self.rules))
        }
        return config.model_copy(update={"tools": tools, **sections})

    def digest(self) -> str:
        """Changes when an edit could change the result."""
        fields = self.model_dump(mode="json", exclude=_LABELS, exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]


def _joined(a: ToolConfig, b: ToolConfig) -> ToolConfig:
    lists = ("aliases", "ignore", "unordered", "case_insensitive", "free_text")
    update: dict[str, Any] = {
        key: [*dict.fromkeys(getattr(a, key) + getattr(b, key))] for key in lists
    }
    disagree = a.kind and b.kind and a.kind != b.kind
    update["kind"] = "write" if disagree else a.kind or b.kind
    update |= {"sql": a.sql or b.sql, "same_as": a.same_as or b.same_as}
    return a.model_copy(update=update | {"tolerance": a.tolerance | b.tolerance})
