"""The unit of traffic: a request, the response that the user got, and the primary's run."""

import struct
from dataclasses import dataclass, replace
from typing import Self

from shadow_core.errors import RecordError
from shadow_core.record import Record
from shadow_core.run import Run
from shadow_core.traffic import Mirrored

_LENGTHS = struct.Struct(">II")


@dataclass(slots=True)
class Captured(Record):
    mirrored: Mirrored
    primary: Run

    def pack(self) -> bytes:
        """The bodies follow the JSON as they are, since base64 compresses badly."""
        request, response = self.mirrored.request, self.mirrored.response
        bare = replace(
            self.mirrored, request=replace(request, body=b""), response=replace(response, body=b"")
        )
        record = Captured(bare, self.primary).to_json()
        return _LENGTHS.pack(len(record), len(request.body)) + record + request.body + response.body

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        if len(packed) < _LENGTHS.size:
            raise RecordError("not a capture: it is cut short")
        record_size, request_size = _LENGTHS.unpack_from(packed)
        bodies = _LENGTHS.size + record_size
        capture = cls.from_json(packed[_LENGTHS.size : bodies])
        capture.mirrored.request.body = packed[bodies : bodies + request_size]
        capture.mirrored.response.body = packed[bodies + request_size :]
        return capture
