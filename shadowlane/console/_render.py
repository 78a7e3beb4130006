"""The templates, and the policy that lets a page use its own style and script and nothing else."""

import base64
import functools
import hashlib
import shlex
import time
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from shadow_core.arguments import unwrapped
from shadow_core.text import unescaped
from shadow_store.skips import explain_skip
from shadowlane.console import _charts, _words
from shadowlane.console._chat import chat_rows, first_difference, opening, user_message
from shadowlane.console._markdown import rendered
from shadowlane.console._marks import MAX_CHANGED, marked_answers
from shadowlane.console._side_by_side import own_findings, side_by_side
from shadowlane.console._standing import checks_fed, heading
from shadowlane.console.links import anchor, local_path, url
from shadowlane.features import FEATURES
from shadowlane.hub.search_text import client_key
from shadowlane.verdict.reports.content import SUGGESTION_LEAD, TAINTED, check_word, figure

_ROOT = Path(__file__).parents[1]


@functools.cache
def _asset(name: str) -> Markup:
    return Markup((resources.files(__package__) / "templates" / name).read_text("utf-8"))


def _source(asset: str) -> str:
    digest = hashlib.sha256(_asset(asset).encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


# Style and script are inline, so that the sign-in page and a report need no second request.
_CLOSED = f"default-src 'none'; style-src {_source('console.css')}; img-src data:; base-uri 'none'"
FILE_POLICY = f"{_CLOSED}; form-action 'none'"
PAGE_POLICY = (
    f"{_CLOSED}; script-src {_source('console.js')}; connect-src 'self'; form-action 'self'; "
    "frame-ancestors 'none'"
)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            [_ROOT / name / "templates" for name in ("console", *FEATURES)]
        ),
        autoescape=True,
        finalize=_words.visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        *(_words.ago, _words.as_text, _words.cut, _words.dollars, _words.duration),
        *(_words.moment, _words.number, _words.plural, _words.share),
        *(explain_skip, local_path, own_findings, shlex.quote, unescaped, unwrapped, user_message),
        rendered,
    )
    environment.filters |= {each.__name__: each for each in filters} | {"n": _words.count}
    environment.globals.update(
        anchor=anchor,
        asset=_asset,
        charts=_charts,
        chat_rows=chat_rows,
        check_word=check_word,
        checks_fed=checks_fed,
        client_key=client_key,
        figure=figure,
        first_difference=first_difference,
        heading=heading,
        marked_answers=marked_answers,
        now=time.time,
        opening=opening,
        side_by_side=side_by_side,
        url=url,
        MAX_TEXT=MAX_CHANGED,
        SUGGESTION_LEAD=SUGGESTION_LEAD,
        TAINTED=TAINTED,
    )
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)
