import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt, field_validator, model_validator

from shadow_core.config.values import Duration, Listen, Section, Share, Size, Timeout

Names = Annotated[
    list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
]


class GatewayConfig(Section):
    listen: Listen = "127.0.0.1:8080"
    admin_listen: Listen = "127.0.0.1:8081"
    reuse_port: bool = False
    preserve_host: bool | None = None  # None: for http, but not for https, which routes by name
    forwarded_headers: bool = False
    connect_timeout: Timeout = 5
    timeout: Timeout = 300
    client_timeout: Timeout = 75
    upstream_idle: Duration = 1  # under gunicorn's 2 s, the shortest among common servers
    max_connections: PositiveInt = 10_000
    max_head: Size = 64 * 2**10
    max_buffered: Size = 64 * 2**20
    drain: Duration = 20
    flush: Duration = 5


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
    sample: Share = 1.0
    conversation: str | None = None
    include: Rules = Field(default_factory=list)
    exclude: Rules = Field(default_factory=list)
    max_body: Size = 8 * 2**20
    queue_entries: PositiveInt = 10_000
    queue_bytes: Size = 64 * 2**20
    keep_headers: Names = Field(default_factory=list)
    drop_headers: Names = Field(default_factory=list)
    keep_query: Names = Field(default_factory=list)
    drop_query: Names = Field(default_factory=list)

    @field_validator("conversation")
    @classmethod
    def _check_conversation(cls, key: str | None) -> str | None:
        if not key:
            return None
        source, _, name = (part.strip() for part in key.partition(":"))
        if source.lower() not in ("header", "cookie", "query", "json") or not name:
            raise ValueError(
                f"{key!r} does not say where the key is: write header:NAME, cookie:NAME, "
                "query:NAME or json:PATH"
            )
        return f"{source.lower()}:{name}"
