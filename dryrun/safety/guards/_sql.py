"""Splits SQL into statements and words. It parses nothing: the server has the last word."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_WORD = r"(?P<word>[^\W\d][\w$]*)|(?P<value>\d[\w.]*)|(?P<mark>\S)"
POSTGRES = re.compile(
    r"(?P<skip>--[^\n\r]*)|(?P<nested>/\*)"
    r"|(?P<text>[eE]'(?:[^'\\]++|\\.|'')*+'|'(?:[^']++|'')*+'"
    r"|\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$)"
    r'|(?P<quoted>"(?:[^"]++|"")*+")|' + _WORD,
    re.DOTALL,
)
MYSQL = re.compile(
    # The server runs what a comment that starts with ! holds.
    r"(?P<skip>--(?=\s|\Z)[^\n]*|\#[^\n]*|/\*M?!\d*|\*/|/\*.*?\*/)"
    r"""|(?P<text>'(?:[^'\\]++|\\.|'')*+'|"(?:[^"\\]++|\\.|"")*+")"""
    r"|(?P<quoted>`(?:[^`]++|``)*+`)|" + _WORD,
    re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_SUMMARY_WORDS = 8


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    tokens: tuple[str, ...]  # as written, without comments
    # The tokens with a space after each: words in lower case, a value as ?, a name unquoted.
    outline: str

    @property
    def summary(self) -> str:
        """Its start, without values, which may be secret."""
        return " ".join(self.outline.split()[:_SUMMARY_WORDS]).replace(" . ", ".")

    @property
    def spaced(self) -> str:
        """Its tokens as written, with one space after each and none inside a dotted name."""
        return "".join(f"{token} " for token in self.tokens).replace(" . ", ".")


def statements(sql: str, dialect: re.Pattern[str]) -> Iterator[Statement]:
    tokens: list[str] = []
    outline: list[str] = []
    start = end = position = 0
    while True:
        found = dialect.search(sql, position)
        if found is None or found[0] == ";":
            if tokens:
                yield Statement(sql[start:end], tuple(tokens), " ".join(outline) + " ")
            if found is None:
                return
            tokens, outline, position = [], [], found.end()
            continue
        kind, position = found.lastgroup, found.end()
        if kind == "nested":
            position = _end_of_comment(sql, position)
        elif kind != "skip":
            start, end = start if tokens else found.start(), position
            tokens.append(token := found[0])
            word = token[1:-1].replace(" ", "_") if kind == "quoted" else token
            outline.append("?" if kind in ("text", "value") else word.lower())


def _end_of_comment(sql: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(sql)


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
