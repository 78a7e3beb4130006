"""The `mirror` section, which the gateway and a mirroring middleware both follow."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from shadow_core.config.values import Section, Share, Size
from shadow_core.secret_names import is_secret_field, plain_name

Names = Annotated[
    list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
]


class RequestRule(Section):
    """`{method: POST, path: /chat/*}`, or the same as text: `POST /chat/*`."""

    method: Names = Field(default_factory=list)
    path: str = "*"

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        found = re.fullmatch(r"\s*([A-Za-z, -]*?)\s*([/*].*?)?\s*", value)
        if not found or not value.strip() or (not found[2] and not value.isupper()):
            raise ValueError(f"{value!r} is not a rule: write it like POST /chat/* or /healthz")
        return {"method": found[1].replace(",", " ").split(), "path": found[2] or "*"}

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str) -> str:
        if not path.startswith(("/", "*")):
            raise ValueError(f"a path starts with / or *: write /{path}")
        return path


Rules = Annotated[
    list[RequestRule],
    BeforeValidator(lambda value: [value] if isinstance(value, str | dict) else value or []),
]


class MirrorConfig(Section):
    sample: float | Literal["auto"] = 1.0
    max_sample: Share = 1.0
    conversation: Names = Field(default_factory=list)
    include: Rules = Field(default_factory=list)
    exclude: Rules = Field(default_factory=list)
    max_body: Size = 8 * 2**20
    queue_entries: PositiveInt = 10_000
    queue_bytes: Size = 64 * 2**20
    keep_headers: Names = Field(default_factory=list)
    drop_headers: Names = Field(default_factory=list)
    keep_query: Names = Field(default_factory=list)
    drop_query: Names = Field(default_factory=list)
    keep_fields: Names = Field(default_factory=list)

    @property
    def kept_names(self) -> frozenset[str]:
        """The fields that get no stand-in, each as its `plain_name`."""
        keys = (re.split(r"[:.]", key)[-1] for key in self.conversation)
        names = *self.keep_fields, *self.keep_query, *self.keep_headers
        return frozenset(map(plain_name, (*names, *filter(is_secret_field, keys))))

    @property
    def is_paced(self) -> bool:
        return self.sample == "auto"

    @property
    def share(self) -> float:
        """Of conversations, to mirror. With `auto`, workers choose among them."""
        return self.max_sample if self.sample == "auto" else min(self.sample, self.max_sample)

    @field_validator("sample", mode="before")
    @classmethod
    def _check_sample(cls, value: Any) -> Any:
        if isinstance(value, str) and value.strip().lower() == "auto":
            return "auto"
        try:
            return TypeAdapter(Share).validate_python(value)
        except ValidationError:
            raise ValueError(
                "a share is from 0 to 1, or a percentage: write 0.25 or 25%, or auto"
            ) from None

    @field_validator("conversation")
    @classmethod
    def _check_conversation(cls, keys: list[str]) -> list[str]:
        return [_conversation_key(key) for key in keys if key]


def _conversation_key(key: str) -> str:
    if key.strip().lower() == "none":
        return "none"
    found = re.fullmatch(r"(?i)\s*(response\s*:)?\s*(\w+)\s*:\s*(\S.*?)\s*", key)
    places = ("header", "cookie", "json") + (
        () if found and found[1] else ("query", "path", "form")
    )
    if not found or found[2].lower() not in places:
        raise ValueError(
            f"{key!r} does not say where the key is: write header:NAME, cookie:NAME, query:NAME, "
            "form:NAME, json:PATH or path:/threads/{id}, or for a key that the server makes, "
            "response:header:NAME, response:cookie:NAME or response:json:PATH"
        )
    place, name = found[2].lower(), found[3]
    if place == "path" and not re.fullmatch(r"/[^{}]*\{\w*\}[^{}]*", name):
        raise ValueError(f"{key!r} must mark the key's place once: write path:/threads/{{id}}")
    return f"{'response:' if found[1] else ''}{place}:{name}"
