import base64
import binascii
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from shadow_core.config.values import Duration, HeaderValues, Section, Timeout, Url
from shadowlane.alerts.records import Kind, Severity

ReceiverType = Literal["webhook", "slack", "alertmanager", "pagerduty", "feishu"]

_PAGERDUTY_URL = "https://events.pagerduty.com/v2/enqueue"
_MIN_KEY_BYTES = 24  # as Standard Webhooks asks
_MAKE_A_SECRET = "make one with: echo whsec_$(openssl rand -base64 32)"
_ONLY_FOR = {
    "secret": ("webhook", "feishu"),
    "routing_key": ("pagerduty",),
    "labels": ("alertmanager",),
}


def _stripped(value: Any) -> Any:
    # A secret read from a file often ends in a newline.
    return str(value).strip() if isinstance(value, str | int) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [] if value is None else [value]


Secret = Annotated[SecretStr, BeforeValidator(_stripped)]
LabelName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Receiver(Section):
    type: ReceiverType
    name: str = Field(default="", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")
    url: Secret = SecretStr("")
    secret: Secret = SecretStr("")
    routing_key: Secret = SecretStr("")
    headers: HeaderValues = Field(default_factory=dict, repr=False)
    labels: dict[LabelName, str] = Field(default_factory=dict)
    ca_file: str | None = None
    kinds: Annotated[list[Kind], BeforeValidator(_listed)] = Field(default_factory=list)
    min_severity: Severity = "info"

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("type") not in get_args(ReceiverType):
            return given
        paging = {"url": _PAGERDUTY_URL, "min_severity": "warning"}
        return {"name": given["type"]} | (paging if given["type"] == "pagerduty" else {}) | given

    @field_validator("url")
    @classmethod
    def _is_a_url(cls, url: SecretStr) -> SecretStr:
        try:
            TypeAdapter(Url).validate_python(url.get_secret_value())
        except ValidationError:  # its message may quote a part of the URL
            raise ValueError(
                "this is not an http(s) URL: write it like https://HOST/PATH"
            ) from None
        return url

    @model_validator(mode="after")
    def _has_what_its_type_needs(self) -> Self:
        for key, types in _ONLY_FOR.items():
            if getattr(self, key) and self.type not in types:
                raise ValueError(f"`{key}` is for {' and '.join(types)} receivers: remove it")
        if not self.url:
            raise ValueError(f"a {self.type} receiver needs a `url`")
        if self.type == "pagerduty" and not self.routing_key:
            raise ValueError("a pagerduty receiver needs the integration key as `routing_key`")
        if self.type == "webhook" and len(self.signing_key) < _MIN_KEY_BYTES:
            raise ValueError(
                f"a webhook needs a `secret` of {_MIN_KEY_BYTES} bytes or more in base64; "
                + _MAKE_A_SECRET
            )
        return self

    @property
    def signing_key(self) -> bytes:
        encoded = self.secret.get_secret_value().removeprefix("whsec_").rstrip("=")
        try:
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except (binascii.Error, ValueError):
            return b""


class AlertsConfig(Section):
    receivers: Annotated[list[Receiver], BeforeValidator(_listed)] = Field(default_factory=list)
    every: Annotated[Timeout, Field(le=300)] = 10
    group_interval: Annotated[Duration, Field(le=600)] = 60
    resolve_after: Duration = 120
    repeat: Timeout | None = None
    stalled_after: Duration = 300
    max_per_kind: int = Field(default=10, ge=1, le=100)
    timeout: Annotated[Timeout, Field(le=60)] = 10
    backoff: Annotated[list[Annotated[Timeout, Field(ge=1)]], BeforeValidator(_listed)] = Field(
        default=[5, 15, 30, 60, 120, 120]
    )

    @field_validator("receivers")
    @classmethod
    def _have_distinct_names(cls, receivers: list[Receiver]) -> list[Receiver]:
        names = [receiver.name for receiver in receivers]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two receivers are called {twice}: give each a `name` of its own")
        return receivers
