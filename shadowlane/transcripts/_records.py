"""The records of a JSON Lines file or a JSON array, each with the line on which it starts."""

import json
import re
from collections.abc import Iterator

from shadow_core import RecordError
from shadow_core.record import Json

_DECODER = json.JSONDecoder(strict=False)
# Files joined with `cat` keep their byte order marks.
_BLANK = re.compile(r"[\s\ufeff]*")


def records(text: str, source: str) -> Iterator[tuple[int | None, int, Json]]:
    """Each after the position of the array that holds it, if one does, and its line."""
    reader = _Reader(text, source)
    while first := reader.peek():
        if first == "[":
            opened = reader.position
            yield from ((opened, *each) for each in reader.array())
        else:
            yield None, *reader.value()
            reader.skip(",")


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self._line = 1
        self.position = 0

    def peek(self) -> str:
        blank = _BLANK.match(self._text, self.position)
        self._advance(blank.end() if blank else self.position)
        return self._text[self.position : self.position + 1]

    def skip(self, character: str) -> bool:
        if found := self.peek() == character:
            self._advance(self.position + 1)
        return found

    def array(self) -> Iterator[tuple[int, Json]]:
        opened = self._line
        self._advance(self.position + 1)
        while self.peek() not in ("]", ""):
            yield self.value()
            if not self.skip(",") and self.peek() not in ("]", ""):
                raise self._broken(self._line, "not valid JSON: a comma is missing")
        if not self.peek():
            raise self._broken(self._line, f"the array that opens on line {opened} is cut off")
        self._advance(self.position + 1)

    def value(self) -> tuple[int, Json]:
        line = self._line
        try:
            value, end = _DECODER.raw_decode(self._text, self.position)
        except json.JSONDecodeError as error:
            # A line that is cut off fails in a later one, so the record's own line comes first.
            place = f"line {error.lineno}, column {error.colno}"
            problem = f"not valid JSON: {error.msg.removesuffix(' at')} at {place}"
            raise self._broken(line, problem) from None
        except RecursionError:
            raise self._broken(self._line, "the JSON is nested too deeply") from None
        except ValueError:
            raise self._broken(self._line, "a number has too many digits") from None
        self._advance(end)
        return line, value

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self.position, position)
        self.position = position

    def _broken(self, line: int, problem: str) -> RecordError:
        return RecordError(f"{self._source}, line {line}: {problem}")
