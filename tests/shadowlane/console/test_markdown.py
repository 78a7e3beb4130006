"""Replies as Markdown: nothing runs or loads, nothing is hidden, and differences are marked."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings, strategies as st

from shadow_core.traffic import conversation_digest
from shadowlane.console._markdown import rendered, rendered_pair
from shadowlane.hub.search_text import key_in, terms_of

TAGS = {
    *("p", "ul", "ol", "li", "blockquote", "table", "thead", "tbody", "tr", "th", "td"),
    *("strong", "em", "s", "u", "span", "code", "pre", "br", "hr", "mark"),
}
PIECES = [
    *("*", "**", "`", "```", "\n", "\n\n", " ", "    ", "> ", "- ", "7. ", "# ", "|", "|:-|\n"),
    *("[", "]", "(", ")", "![", "]: ", '"', "<", ">", "~~", "\\", "&lt;", "&#x202e;", "\u202e"),
    *("word", "<script>", "<img src=x>", "javascript:x", "http://host.example/a", "[1]", "{}"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


class Shown(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.text, self.open = "", []
        self.feed(page)
        assert not self.open

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        for name, value in attributes:
            assert (name, value.isdigit() or value) in {
                ("start", True),
                *(("class", each) for each in ("muted", "title", "written")),
            }
        self.open += [] if tag in ("br", "hr") else [tag]

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data


@settings(max_examples=150, derandomize=True, deadline=None)
@given(texts, texts)
def test_any_reply_gives_only_our_own_tags_and_hides_no_word(ours, theirs):
    for text, page in zip((ours, theirs), rendered_pair(ours, theirs), strict=True):
        shown = Shown(page).text
        assert "\u202e" not in shown
        assert "```" in text or shown.count("word") >= text.count("word")


@pytest.mark.parametrize(
    "text",
    ["[a]: hidden", "|a|\n|-|\n|b|hidden|", '[a](b "hidden")', "> " * 50 + "hidden", "![](hidden)"],
)
def test_what_markdown_would_drop_is_shown(text):
    assert "hidden" in Shown(rendered(text)).text


@pytest.mark.parametrize(
    ("ours", "theirs", "marked"),
    [
        ("Back on **Monday**", "Back on **Friday**", "Friday"),
        ("[Pay](http://a.example)", "[Pay](http://b.example)", "b"),
        ("Do not", "Do ~~not~~", "~~"),
        ('{"days": 3}', '{"days": 4}', "4"),
    ],
)
def test_a_difference_is_marked_wherever_it_is(ours, theirs, marked):
    assert re.findall("<mark>(.*?)</mark>", rendered_pair(ours, theirs)[1])[0] == marked


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ('Refund  "order A-1" refund', ["refund", "order a-1"]),
        ("\u201cNot  closed", ["not closed"]),
        ('{"amount": 52', ["amount", "52"]),
        ("%", ["%"]),
        ('""', ['""']),
    ],
)
def test_a_query_is_words_and_phrases(query, terms):
    assert terms_of(query) == terms


@pytest.mark.parametrize(
    "request_",
    [
        {"target": "/threads/T%C3%A4-7/runs"},
        {"target": "/chat?a=1&thread=T%C3%A4-7"},
        {"target": "/", "headers": [["x-thread", "Tä-7"]]},
        {"target": "/", "headers": [["x-context", "a=1; thread=Tä-7"]]},
        {"target": "/", "body": "q=Hi&thread=T%C3%A4-7"},
        {"target": "/", "body": '{"config": {"thread": "T\\u00e4-7"}, "message": "cut sh'},
    ],
)
def test_the_clients_key_is_found_by_its_digest(request_):
    assert key_in(request_, conversation_digest("Tä-7")) == "Tä-7"
    assert key_in(request_, conversation_digest("another")) is None
