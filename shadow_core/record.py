"""The JSON form of records.

Records are plain dataclasses, so an agent pays for neither pydantic's import nor its validation on
the request path. Pydantic checks them where they cross a process boundary.
"""

import contextlib
import dataclasses
import json
import re
from typing import TYPE_CHECKING, Any, ClassVar, Self

from shadow_core.errors import NewerFormatError, RecordError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Json = Any

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_adapters: "dict[type, TypeAdapter[Any]]" = {}


class Record:
    """Base of every dataclass that is sent or stored. Readers ignore fields they do not know."""

    __slots__ = ()
    __pydantic_config__: ClassVar[dict[str, str]] = {
        "ser_json_bytes": "base64",
        "val_json_bytes": "base64",
        "ser_json_inf_nan": "strings",
    }
    # Raise it only for a change that an older reader would get wrong, and add a migration.
    FORMAT: ClassVar[int] = 1

    def to_json(self) -> bytes:
        """Serialise, with the format version as the first key."""
        serializer = _adapter(type(self)).serializer
        try:
            try:
                body = serializer.to_json(self, warnings=False)
            except ValueError:
                # UTF-8 cannot carry half a surrogate pair, which a cut-off model stream can leave.
                body = serializer.to_json(_valid_unicode(self), warnings=False)
        except (ValueError, RecursionError) as error:
            raise RecordError(f"cannot serialise a {type(self).__name__}: {error}") from None
        return b'{"format":%d,' % self.FORMAT + body[1:]

    def to_dict(self) -> dict[str, Json]:
        fields: dict[str, Json] = json.loads(self.to_json())
        del fields["format"]
        return fields

    @classmethod
    def from_json(cls, data: bytes | str) -> Self:
        import pydantic_core

        if isinstance(data, bytes) and data.startswith(b'{"format":%d,' % cls.FORMAT):
            with contextlib.suppress(ValueError):  # the slower way below says what is wrong
                record: Self = _adapter(cls).validate_json(data)
                return record
        try:
            fields = pydantic_core.from_json(data)
        except ValueError as error:
            raise RecordError(f"not a {cls.__name__}: invalid JSON: {error}") from None
        return cls.from_dict(fields)

    @classmethod
    def from_dict(cls, fields: Json) -> Self:
        import pydantic_core

        version = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > cls.FORMAT:
            raise NewerFormatError(
                f"this {cls.__name__} has format {version} and this release reads up to "
                f"{cls.FORMAT}: upgrade Shadowlane"
            )
        try:
            record: Self = _adapter(cls).validate_python(fields)
        except pydantic_core.ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"])) or "the top level"
            raise RecordError(f"not a {cls.__name__}: {place}: {first['msg']}") from None
        return record


def _adapter(cls: type) -> "TypeAdapter[Any]":
    if cls not in _adapters:
        from pydantic import TypeAdapter

        _adapters[cls] = TypeAdapter(cls)
    return _adapters[cls]


def _valid_unicode(value: Any) -> Any:
    if isinstance(value, str):
        return _LONE_SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {_valid_unicode(key): _valid_unicode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_valid_unicode(item) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        return dataclasses.replace(
            value, **{name: _valid_unicode(getattr(value, name)) for name in names}
        )
    return value


def json_at(value: Json, path: str) -> Json:
    """The value at a path such as `choices.0.text` or `$.choices[0].text`, or None."""
    for part in path.removeprefix("$").replace("[", ".").replace("]", "").split("."):
        if not part:
            continue
        if isinstance(value, dict):
            value = value.get(part)
        elif isinstance(value, list) and part.removeprefix("-").isdecimal():
            value = value[int(part)] if -len(value) <= int(part) < len(value) else None
        else:
            return None
    return value
