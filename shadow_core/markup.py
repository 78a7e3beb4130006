"""Finds the fields of XML and multipart text by their place, so that the rest stays as it is."""

import re
from collections.abc import Callable

_NAME = r"[\w:.-]{1,100}"
_ATTRIBUTES = r"(?P<attributes>\s[^<>]{0,1000})?"
_CONTENT = r"(?:\s{0,40}<!\[CDATA\[(?P<data>(?:[^\]<]|<(?!!)){0,8000})\]\]>|(?P<text>[^<]+)(?=</))"
_TAG = re.compile(rf"<(?P<tag>{_NAME}){_ATTRIBUTES}>{_CONTENT}?")
_ATTRIBUTE = re.compile(rf"""\s(?P<name>{_NAME})=(?P<quote>["'])(?P<value>.*?)(?P=quote)""", re.S)
_PART = re.compile(
    r"""(?i)content-disposition:[ ]?form-data;[ ]?name="?(?P<name>[^"\r\n;]{1,200})"?"""
    r"[^\r\n]{0,500}\r?\n(?:[^\r\n]{1,500}\r?\n){0,8}\r?\n"
)
_BOUNDARY = re.compile(r"^--[^\r\n]{1,80}", re.M)
_NAMING = ("name", "key", "id")

Swap = Callable[[list[str], str], str]  # is given a value's names and the value


def with_parts(text: str, swap: Swap) -> str:
    """Multipart text, with the value of each part swapped."""
    kept: list[str] = []
    position = 0
    first = _BOUNDARY.search(text)
    boundary = "\n" + (first[0] if first else "--")
    while found := _PART.search(text, position):
        end = text.find(boundary, found.end() - 1)
        value = text[found.end() : len(text) if end < 0 else end].removesuffix("\r")
        kept += (text[position : found.end()], swap([found["name"]], value))
        position = found.end() + len(value)
    return "".join(kept) + text[position:]


def with_elements(text: str, swap: Swap) -> str:
    """XML or HTML, with each attribute and each element's text swapped, still escaped."""
    named_before: list[str] = []  # by <name>password</name>, for the <value> after it

    def element(found: re.Match[str]) -> str:
        tag, attributes = found["tag"].rpartition(":")[2], found["attributes"] or ""
        given = [a["value"] for a in _ATTRIBUTE.finditer(attributes) if a["name"] in _NAMING]

        def attribute(each: re.Match[str]) -> str:
            names = [each["name"], *(given if each["name"] == "value" else ())]
            return _with_group(each, "value", swap(names, each["value"]))

        whole, group = found[0], "text" if found["data"] is None else "data"
        if (content := found[group]) is not None:
            names = [tag, *given, *(named_before if tag.lower() in ("value", "string") else ())]
            named_before[:] = [content.strip()] if tag.lower() in _NAMING else []
            bare = content.strip()
            whole = _with_group(found, group, content.replace(bare, swap(names, bare), 1))
        return whole.replace(attributes, _ATTRIBUTE.sub(attribute, attributes), 1)

    return _TAG.sub(element, text)


def _with_group(found: re.Match[str], group: str, value: str) -> str:
    text = found.string
    return text[found.start() : found.start(group)] + value + text[found.end(group) : found.end()]
