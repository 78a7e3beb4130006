"""A custom bot in Feishu or Lark. Users' text goes in `plain_text`, where it can mention nobody."""

import base64
import hmac
import json
import time

from shadow_core.record import Json
from shadowlane.alerts._message import Message, Post, Refusal, encoded, paragraph
from shadowlane.alerts.config import Receiver

_MAX_CARD_BYTES = 19_000  # of the 20 KB that a request may have
_RATE_LIMITED = (9499, 11232)  # 9499 also means a bad request, which then uses up its retries
_COLOURS = {"critical": "red", "warning": "orange", "info": "blue"}


def posts(receiver: Receiver, message: Message) -> list[Post]:
    shown = len(message.alerts)
    while shown > 1 and len(encoded(_card(message, shown))) > _MAX_CARD_BYTES:
        shown -= 1
    body = {"msg_type": "interactive", "card": _card(message, shown)}
    if secret := receiver.secret.get_secret_value():
        now = str(int(time.time()))
        # Feishu puts both in the key, and signs an empty message.
        signature = hmac.digest(f"{now}\n{secret}".encode(), b"", "sha256")
        body = {"timestamp": now, "sign": base64.b64encode(signature).decode()} | body
    return [Post(receiver.url.get_secret_value(), encoded(body))]


def refusal(reply: bytes) -> Refusal | None:
    try:
        fields = json.loads(reply)
        code = fields["code"] if "code" in fields else fields["StatusCode"]
    except (ValueError, KeyError, TypeError):
        return Refusal("the answer has no `code`: is this a bot's webhook URL?", lasting=True)
    if code == 0:
        return None
    return Refusal(f"code {code}: {fields.get('msg', '')}", lasting=code not in _RATE_LIMITED)


def _card(message: Message, shown: int) -> Json:
    elements: list[Json] = []
    for firing, resolved in message.alerts[:shown]:
        elements.append({"tag": "div", "text": _plain(paragraph(firing, resolved))})
        if not resolved:
            elements.append(_button(message.url(firing.alert.link), "Open in the console"))
    if rest := message.alerts[shown:]:
        elements.append(_button(message.url(), f"{len(rest)} more in the console"))
    gravest, resolved = message.alerts[0]
    return {
        "header": {
            "title": _plain(f"Shadowlane: {message.agent}"),
            "template": "green" if resolved else _COLOURS[gravest.alert.severity],
        },
        "elements": elements,
    }


def _plain(text: str) -> Json:
    return {"tag": "plain_text", "content": text}


def _button(url: str, text: str) -> Json:
    button = {"tag": "button", "type": "default", "text": _plain(text), "url": url}
    return {"tag": "action", "actions": [button]}
