"""An agent's reply as a chat client shows it, with the words that another reply lacks marked.

markdown-it only parses. Every tag is written here, without an attribute from the text, so a reply
can run no script and load nothing. A link or an image shows its address, which may be what changed.
"""

import html
import json
from collections import Counter
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from shadow_core.arguments import unwrapped
from shadowlane.console._marks import Piece, marked_answers
from shadowlane.console._words import visible

# A Markup is a tag of ours, and any other string is the reply's text.
Parts = list[str]

_CONTAINERS = frozenset(
    (
        "p",
        "ul",
        "li",
        "blockquote",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "strong",
        "em",
        "s",
    )
)


class _Parser(MarkdownIt):
    """Leaves addresses as they were written, since none is ever followed."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


_PARSER = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])


def rendered(text: str) -> Markup:
    parts = _parts(text)
    return _html(parts, [Piece(_text(parts))])


def rendered_pair(ours: str, theirs: str) -> tuple[Markup, Markup]:
    """Replies that differ only in their formatting are shown as they were written."""
    left, right = _parts(ours), _parts(theirs)
    if _text(left).split() == _text(right).split() and left != right:
        left, right = _as_written(ours), _as_written(theirs)
    marks = marked_answers(_text(left), _text(right))
    return _html(left, marks[0]), _html(right, marks[1])


def _parts(text: str) -> Parts:
    if not isinstance(value := unwrapped(text), str):
        return [Markup("<pre>"), json.dumps(value, ensure_ascii=False, indent=2), Markup("</pre>")]
    tokens = _PARSER.parse(text)
    parts = list(_walk(tokens))
    # Markdown drops some text, such as a row's extra cells, and a reviewer must see all of it.
    kept = _text(parts) + "".join(token.info for token in tokens)
    return _as_written(text) if _letters(html.unescape(text)) - _letters(kept) else parts


def _as_written(text: str) -> Parts:
    return [Markup('<p class="written">'), text, Markup("</p>")]


def _letters(text: str) -> Counter[str]:
    return Counter(filter(str.isalnum, text))


def _walk(tokens: Sequence[Token]) -> Iterator[str]:
    address = ""
    for token in tokens:
        match token.type:
            case "inline":
                yield from _walk(token.children or ())
                yield "\n"  # keeps the words of two blocks apart
            case "softbreak" | "hardbreak":
                yield from (Markup("<br>"), "\n")
            case "code_inline":
                yield from (Markup("<code>"), token.content, Markup("</code>"))
            case "fence" | "code_block":
                yield from (Markup("<pre>"), token.content, Markup("</pre>"))
            case "hr":
                yield Markup("<hr>")
            case "heading_open":  # not a heading of the page's own outline
                yield Markup('<p class="title">')
            case "heading_close":
                yield Markup("</p>")
            case "ordered_list_open":
                yield Markup('<ol start="{}">').format(int(token.attrs.get("start", 1)))
            case "ordered_list_close":
                yield Markup("</ol>")
            case "link_open":
                address = "" if token.markup == "autolink" else _address(token, "href")
                yield Markup("<u>")
            case "link_close":
                yield from (Markup('</u><span class="muted">'), address, Markup("</span>"))
            case "image":
                label = f"[image: {token.content}]" if token.content else "[image]"
                yield Markup('<span class="muted">')
                yield from (label + _address(token, "src"), Markup("</span>"))
            case _ if token.tag in _CONTAINERS:
                if not token.hidden:
                    yield Markup("<{}>" if token.nesting > 0 else "</{}>").format(token.tag)
            case _:
                yield token.content


def _address(token: Token, name: str) -> str:
    given = (str(token.attrs[each]) for each in (name, "title") if each in token.attrs)
    return f" ({' '.join(given)})"


def _text(parts: Parts) -> str:
    return "".join(part for part in parts if not isinstance(part, Markup))


def _html(parts: Parts, pieces: Sequence[Piece]) -> Markup:
    """`pieces` hold the same text as `parts`, and are cut where a tag falls within one."""
    written: list[str] = []
    waiting, piece = iter(pieces), Piece("")
    for part in parts:
        if isinstance(part, Markup):
            written.append(part)
            continue
        left = len(part)
        while left:
            piece = piece if piece.text else next(waiting)
            text, piece = piece.text[:left], piece._replace(text=piece.text[left:])
            left -= len(text)
            safe = escape(visible(text))
            written.append(f"<mark>{safe}</mark>" if piece.style and text.strip() else safe)
    return Markup("".join(written))
