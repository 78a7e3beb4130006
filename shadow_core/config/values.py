"""The value types that config sections are made of."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        # YAML reads a key whose children are all commented out as null.
        return {} if value is None else value


def parse_duration(value: Any) -> Any:
    """Seconds from `90`, `500ms`, `10m` or `1h30m`."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(_AMOUNT, text):
        return float(text)
    part = _AMOUNT + r"(ms|s|m|h|d)\s*"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError(f"{value!r} is not a duration: write it like 500ms, 30s, 10m, 24h or 7d")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    found = re.fullmatch(_AMOUNT + r"([a-z]*)", value.strip().lower())
    if not found or found[2] not in _BYTES:
        raise ValueError(f"{value!r} is not a size: write it like 4096, 512KiB or 8MiB")
    return int(float(found[1]) * _BYTES[found[2]])


def _parse_share(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(_AMOUNT + "%", value.strip())):
        value = float(found[1]) / 100
    if isinstance(value, int | float) and not 0 <= value <= 1:
        raise ValueError("a share is from 0 to 1, or a percentage: write 0.25 or 25%")
    return value


def _check_url(url: str) -> str:
    url = url.strip()
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("this is not an http(s) URL: write it like http://127.0.0.1:9001")
    return url


def split_listen(listen: str) -> tuple[str, int]:
    host, colon, port = listen.strip().rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{listen!r} is not HOST:PORT: write it like 127.0.0.1:8080")
    return host.strip("[]") or "0.0.0.0", int(port)


def _check_listen(listen: str) -> str:
    split_listen(listen)
    return listen.strip()


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0)]
Timeout = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
Size = Annotated[int, BeforeValidator(_parse_size), Field(gt=0)]
Share = Annotated[float, BeforeValidator(_parse_share), Field(ge=0, le=1)]
Url = Annotated[str, AfterValidator(_check_url)]
Listen = Annotated[str, AfterValidator(_check_listen)]
Pattern = Annotated[str, AfterValidator(_check_pattern)]


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    # A key read from a file often ends in a newline. The message leaves the value out.
    headers = {name: value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not name or " " in name or ":" in name or not (name + value).isprintable():
            raise ValueError(f"{name!r} cannot be sent as a header: write Name: one line")
    return headers


HeaderValues = Annotated[dict[str, str], AfterValidator(_check_headers)]
