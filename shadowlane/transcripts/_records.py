"""The records of a JSON Lines file or a JSON array, each with the line on which it starts."""

import json
import re
from collections.abc import Iterator

from shadow_core import RecordError
from shadow_core.record import Json

_DECODER = json.JSONDecoder(strict=False)
# Files joined with `cat` keep their byte order marks.
_BLANK = re.compile(r"[\s\ufeff]*")
_LONE_BRACE = re.compile(r"\{[ \t]*\n")


def records(text: str, source: str) -> Iterator[tuple[int | None, int, Json]]:
    """Each after the position of the array that holds it, if one does, and its line."""
    reader = _Reader(text, source)
    while first := reader.peek():
        if first == "[":
            opened = reader.position
            yield from ((opened, *each) for each in reader.array())
        elif _LONE_BRACE.match(text, reader.position):
            yield None, *reader.value()
        else:
            yield None, *reader.line_value()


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

    def array(self) -> Iterator[tuple[int, Json]]:
        opened = self._line
        self._advance(self.position + 1)
        while self.peek() not in ("]", ""):
            yield self.value()
            if self.peek() == ",":
                self._advance(self.position + 1)
            elif self.peek() not in ("]", ""):
                raise self._broken(self._line, "not valid JSON: a comma is missing")
        if not self.peek():
            raise self._broken(self._line, f"the array that opens on line {opened} is cut off")
        self._advance(self.position + 1)

    def value(self) -> tuple[int, Json]:
        line = self._line
        value, end = self._decode(self._text, self.position, lines_before=0)
        self._advance(end)
        return line, value

    def line_value(self) -> tuple[int, Json]:
        """Reads within one line, so that a line that is cut off cannot swallow the next."""
        end = self._text.find("\n", self.position)
        line = self._text[self.position : None if end < 0 else end]
        value, length = self._decode(line, 0, lines_before=self._line - 1)
        self._advance(self.position + length)
        if line[length:].strip() == ",":
            self._advance(self.position + len(line) - length)
        return self._line, value

    def _decode(self, text: str, start: int, lines_before: int) -> tuple[Json, int]:
        try:
            return _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            line = lines_before + error.lineno
            problem = f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
            if line != self._line:
                problem += f", in the record that starts on line {self._line}"
            raise self._broken(line, problem) from None
        except RecursionError:
            raise self._broken(self._line, "the JSON is nested too deeply") from None
        except ValueError:
            raise self._broken(self._line, "a number has too many digits") from None

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self.position, position)
        self.position = position

    def _broken(self, line: int, problem: str) -> RecordError:
        return RecordError(f"{self._source}, line {line}: {problem}")
