"""The request that a client would send next, made from the one that it did send."""

import contextlib
import copy
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import parse_qsl, urlencode

from shadow_core.conversation_keys import keys_given_out
from shadow_core.errors import RecordError
from shadow_core.record import Json
from shadow_core.run import Run
from shadow_core.traffic import Headers, Request, Response, decoded_body, header
from shadow_core.wire.shapes import loads, obj

Path = tuple[str | int, ...]
Carrier = Literal["json", "form", "query", "text"]

_DEEPEST = 12
_ROLE_FIELDS = ("role", "type", "sender", "author", "from", "speaker")
_OTHER_ROLE = {"user": "assistant", "human": "ai", "customer": "agent"}
_AGENT_ROLES = ("assistant", "ai", "agent", "model", "bot")
_MESSAGE = re.compile(r"message|text|content|prompt|query|question|input|utterance|body", re.I)
_NO_MESSAGE = re.compile(r"role|type|model|user|lang\w*|locale|id|.*(?:_id|Id|ID|_key|_name)")
_HISTORY = re.compile(r".*(?:history|messages|transcript)|conversation|turns", re.I)
_STATE = re.compile(r"(?:\w+_)?(?:state|context|memory)")
_ONE_USE = re.compile(
    r"(?:x-)?(?:message|request|run|event|update|idempotency)[_-]?(?:id|key)", re.I
)


def user_texts(run: Run) -> list[list[str]]:
    """For each of the run's model requests, what its user messages say. Tool results are not."""
    requests = run.requests
    asked = [requests.messages_of(sent) for sent in requests.sent] if requests else []
    texts = [[_said(each.value) for each in messages if each.role == "user"] for messages in asked]
    lines = [line[6:] for line in run.opening or () if line.startswith("user: ")]
    return [found for each in texts if (found := [*filter(None, each)])] or [lines]


def _said(message: Json) -> str:
    content = message.get("content", message.get("parts")) if isinstance(message, dict) else message
    parts = content if isinstance(content, list) else [content]
    texts = (part if isinstance(part, str) else obj(part).get("text") for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str)).strip()


@dataclass(frozen=True)
class Message:
    """The user's message, in the request that holds it."""

    request: Request
    carrier: Carrier
    document: Json
    path: Path

    @property
    def text(self) -> str:
        return str(_at(self.document, self.path))

    def after(self, run: Run, reply: str, limit: int) -> "Message":
        """The next one, from a client that got this run's response and whose user replies so."""
        response = run.response or Response(200)
        document, path = [copy.deepcopy(self.document)], (0, *self.path)  # a list, for a bare text
        given = obj(loads(_body(response, limit) or b""))
        _renew_ids(document, 0)
        if (depth := _depth_of_item(document, path)) is not None:
            path = _add_to_messages(document, path, depth, run, given)
        elif isinstance(holder := _at(document, path[:-1]), dict) and self.carrier == "json":
            for fields in {id(each): each for each in (holder, obj(document[0]))}.values():
                _add_to_history(fields, self.text, run.answer or "", given)
        _at(document, path[:-1])[path[-1]] = reply
        headers = _with_keys(obj(document[0]), self.request.headers, response, limit)
        request = _written(replace(self.request, headers=headers), self.carrier, document[0])
        return Message(request, self.carrier, document[0], path[1:])


def find_message(request: Request, primary: Run, limit: int) -> Message | None:
    """The text of the request that the primary gave its model as the user's latest message."""
    latest = {" ".join(texts[-1].split()) for texts in user_texts(primary) if texts}
    best: tuple[tuple[bool, bool, int], Message] | None = None
    for carrier, document in _documents(request, limit):
        for path, text in _texts(document, ()):
            name = next((step for step in reversed(path) if isinstance(step, str)), "text")
            if not (text := " ".join(text.split())) or _NO_MESSAGE.fullmatch(name):
                continue
            is_named = bool(_MESSAGE.search(name))
            # An app may put the message in a template, and so too a name or a language.
            is_inside = (is_named or " " in text) and any(text in each for each in latest)
            rank = text in latest, is_named, len(text)
            if (rank[0] or is_inside) and (best is None or rank > best[0]):
                best = rank, Message(request, carrier, document, path)
    return best and best[1]


def _body(message: Request | Response, limit: int) -> bytes | None:
    try:
        return decoded_body(message.headers, message.body, limit)
    except RecordError:
        return None


def _documents(request: Request, limit: int) -> Iterator[tuple[Carrier, Json]]:
    body, kind = _body(request, limit), header(request.headers, "content-type") or ""
    if body and isinstance(document := loads(body), dict | list | str):
        yield "json", document
    elif body and "multipart" not in kind:
        text = body.decode(errors="replace")
        yield ("form", _fields(text)) if "urlencoded" in kind else ("text", text)
    yield "query", _fields(request.target.partition("?")[2])


def _fields(query: str) -> dict[str, str]:
    return dict(parse_qsl(query, keep_blank_values=True))


def _written(request: Request, carrier: Carrier, document: Json) -> Request:
    if carrier == "query":
        return replace(request, target=f"{request.target.partition('?')[0]}?{urlencode(document)}")
    write: Any = {"json": json.dumps, "form": urlencode, "text": str}[carrier]
    headers = [each for each in request.headers if each[0] != "content-encoding"]
    return replace(request, headers=headers, body=write(document).encode(errors="replace"))


def _at(value: Json, path: Path) -> Json:
    for step in path:
        value = value[step]
    return value


def _texts(value: Json, path: Path) -> Iterator[tuple[Path, str]]:
    """Of a list of messages, only those in the last, and only if that is the user's."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list) and len(path) < _DEEPEST:
        items: list[tuple[Any, Json]] = [
            *(value.items() if isinstance(value, dict) else enumerate(value))
        ]
        if isinstance(value, list) and any(map(_role_of, value)):
            items = items[-1:] if _is_users(value[-1]) else []
        for step, item in items:
            yield from _texts(item, (*path, step))


def _role_of(item: Json) -> tuple[str | int, str] | None:
    """Where a message names its sender, and that name."""
    is_pair = isinstance(item, list) and len(item) == 2
    for place, role in [(0, item[0])] if is_pair else [(f, obj(item).get(f)) for f in _ROLE_FIELDS]:
        if isinstance(role, str) and role.lower() in (*_OTHER_ROLE, *_AGENT_ROLES):
            return place, role
    return None


def _is_users(item: Json) -> bool:
    return (role := _role_of(item)) is not None and role[1].lower() in _OTHER_ROLE


def _depth_of_item(document: Json, path: Path) -> int | None:
    """How many steps lead to the list of messages that holds the text, if one does."""
    steps = (depth for depth in range(1, len(path)) if isinstance(path[depth], int))
    return next((d for d in steps if _is_users(_at(document, path[: d + 1]))), None)


def _add_to_messages(document: Json, path: Path, depth: int, run: Run, given: Json) -> Path:
    messages, inner = _at(document, path[:depth]), path[depth + 1 :]
    asked = messages[-1]
    state = {c.saves for c in run.calls if c.kind == "state" and not c.tool.startswith("dryrun.")}
    if state == {True, False} and sum(map(bool, map(_role_of, messages))) == 1:
        del messages[-1]  # the server keeps the history, and takes new messages as a list
    elif _is_transcript(returned := given.get(path[depth - 1])):
        messages[:] = returned if any(map(_is_users, returned)) else messages + returned
    else:
        messages.append(_as_agents(asked, inner, run.answer or "", messages))
    messages.append(_renewed_item(asked, "reply"))
    return (*path[:depth], len(messages) - 1, *inner)


def _is_transcript(value: Json) -> bool:
    return isinstance(value, list) and any(map(_role_of, value))


def _renewed_item(item: Json, salt: str) -> Json:
    item = copy.deepcopy(item)
    if isinstance(item, dict) and "id" in item:
        item["id"] = _renewed(item["id"], salt)
    return item


def _as_agents(users: Json, inner: Path, text: str, others: list[Json]) -> Json:
    """A message like the user's, under the name that the agent has in this API."""
    item, role = _renewed_item(users, "answer"), _role_of(users)
    assert role
    seen = (found[1] for each in others if (found := _role_of(each)) and not _is_users(each))
    is_gemini = inner[:1] == ("parts",) and "type" not in obj(_at(item, inner[:-1]))
    item[role[0]] = next(seen, "model" if is_gemini else _OTHER_ROLE[role[1].lower()])
    holder = _at(item, inner[:-1])
    holder[inner[-1]] = text
    if obj(holder).get("type") == "input_text":
        holder["type"] = "output_text"
    if len(inner) == 3 and isinstance(inner[1], int):  # without the user's attachments
        item[inner[0]] = [holder]
    return item


def _add_to_history(fields: dict[str, Json], said: str, answer: str, given: Json) -> None:
    """Where the client sends the history, or other state that it was given, beside the message."""
    for name, value in given.items():
        if _STATE.fullmatch(name) and name in fields and isinstance(value, dict | list | str):
            fields[name] = value
    for name in [name for name in {**fields, **given} if _HISTORY.fullmatch(name)]:
        history, returned = fields.get(name), given.get(name)
        if isinstance(returned, list) and len(returned) > len(history or ()):
            fields[name] = returned
        elif name in fields and isinstance(history, list | None):
            fields[name] = [*(history or ()), *_exchange(history or [], said, answer)]


def _exchange(history: list[Json], said: str, answer: str) -> list[Json]:
    """One question and its answer, in the form of the earlier ones."""
    if users := next(filter(_is_users, history), None):
        role = (_role_of(users) or ("",))[0]
        texts = [each for each in _texts(users, ()) if each[0] != (role,)]
        inner, _ = max(texts, key=lambda e: bool(_MESSAGE.search(str(e[0][-1]))), default=((), ""))
        if inner:
            asked = _renewed_item(users, said)
            _at(asked, inner[:-1])[inner[-1]] = said
            return [asked, _as_agents(asked, inner, answer, history)]
    last = history[-1] if history else None
    if isinstance(last, str):
        return [said, answer]
    if isinstance(last, dict | list) and len(last) == 2 and not _role_of(last):
        return [dict(zip(last, (said, answer), strict=True)) if obj(last) else [said, answer]]
    return [{"role": "user", "content": said}, {"role": "assistant", "content": answer}]


def _renewed(value: Json, salt: str = "") -> Json:
    """Another id of the same form, since a server may drop a message that it has seen."""
    if not isinstance(value, str):
        return value + 1 + len(salt) if type(value) is int else value
    fresh = uuid.uuid5(uuid.NAMESPACE_OID, ascii((value, salt)))
    with contextlib.suppress(ValueError):
        uuid.UUID(value)
        return str(uuid.UUID(bytes=fresh.bytes, version=4))
    return f"{value}{fresh.int % 10**6}"


def _renew_ids(value: Json, depth: int) -> None:
    for each in value if depth == 0 else [value]:
        for name, item in obj(each).items():
            if _ONE_USE.fullmatch(name):
                each[name] = _renewed(item)
            elif depth < _DEEPEST:
                _renew_ids(item, depth + 1)


def _with_keys(fields: dict[str, Json], sent: Headers, response: Response, limit: int) -> Headers:
    """Takes over the conversation's id and the cookies that the shadow gave out."""
    headers = [(k, _renewed(v) if _ONE_USE.fullmatch(k) else v) for k, v in sent]
    changed: dict[str, str] = {}
    body = _body(response, limit) or b""
    for source, value in keys_given_out(response.headers, body):
        place, _, name = source.partition(":")
        if place == "header":
            changed[name] = value
        name = name.rpartition(".")[2].removeprefix("x-").replace("-", "_")
        holder = next((each for each in _objects(fields, 0) if name in each), fields)
        is_number = place == "json" and value.isdecimal() and f'"{value}"'.encode() not in body
        if place == "json" or name in holder:
            holder[name] = int(value) if is_number else value
    given = [v.partition(";")[0] for k, v in response.headers if k == "set-cookie"]
    if given:
        pairs = [*(header(sent, "cookie") or "").split(";"), *given]
        jar = {pair.partition("=")[0].strip(): pair.strip() for pair in pairs if pair.strip()}
        changed["cookie"] = "; ".join(jar.values())
    return [each for each in headers if each[0] not in changed] + [*changed.items()]


def _objects(value: Json, depth: int) -> Iterator[dict[str, Json]]:
    if isinstance(value, dict) and depth < _DEEPEST:
        yield value
        for item in value.values():
            yield from _objects(item, depth + 1)
