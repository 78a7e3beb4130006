"""Slack's incoming webhooks. Users' text goes in `plain_text`, where it can mention nobody."""

import html
from urllib.parse import quote

from shadow_core.record import Json
from shadowlane.alerts._message import Message, Post, encoded, paragraph
from shadowlane.alerts.config import Receiver

# Slack takes 50 blocks: a header, two for each alert, and one about the rest.
_MAX_ALERTS = 24


def posts(receiver: Receiver, message: Message) -> list[Post]:
    blocks: list[Json] = [{"type": "header", "text": _plain(f"Shadowlane: {message.agent}")}]
    for firing, resolved in message.alerts[:_MAX_ALERTS]:
        blocks.append({"type": "section", "text": _plain(paragraph(firing, resolved))})
        if not resolved:
            blocks.append(_link(message.url(firing.alert.link), "Open in the console"))
    if rest := message.alerts[_MAX_ALERTS:]:
        blocks.append(_link(message.url(), f"{len(rest)} more in the console"))
    body = {
        # What a notification shows. Slack looks for mentions and links in it.
        "text": html.escape(f"{message.agent}: {message.headline}", quote=False),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": blocks,
    }
    return [Post(receiver.url.get_secret_value(), encoded(body))]


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _link(url: str, text: str) -> Json:
    target = html.escape(quote(url, safe=":/?&=%#[]@"), quote=False)
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": f"<{target}|{text}>"}]}
