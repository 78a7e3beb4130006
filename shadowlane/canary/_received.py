"""What a user received from either side, and whether it is less than the primary usually gives."""

import re
from collections import Counter, OrderedDict, deque
from collections.abc import Container
from dataclasses import dataclass, field, replace

from shadow_core.errors import RecordError
from shadow_core.received import events_of, received_of
from shadow_core.traffic import Response, decoded_body

# Only this much of each end of a body is kept, which bounds the gateway's memory and time.
_END_BYTES = 16 * 1024
_END_LINES = 75  # of a stream, in which each line costs time
MAX_ROUTES = 200
_WINDOW = 100
_LEAST_SEEN = 20
_USUAL_SHARE = 0.9
_ID_SEGMENT = re.compile(rb"(?<=/)(?!v\d{1,2}(?:/|$))[^/]*\d[^/]*")
_ODD_SEGMENT = re.compile(rb"(?<=/)[^/]*[^\w/-][^/]*")
_BLANK_VALUE = re.compile(rb'": ?""')
_HEADER = re.compile(rb"^(content-type|content-encoding): *([^\r]*)", re.IGNORECASE | re.MULTILINE)


@dataclass
class ReplySummary:
    """`traits` leaves out an aspect that could not be read, such as a long body's fields."""

    failure: str | None = None
    traits: dict[str, set[str]] = field(default_factory=dict)
    last_event: str | None = None
    was_left: bool = False  # by the client, so its last event is not how such a reply ends


class ReplyReader:
    """A `ResponseWatcher` that keeps both ends of the body."""

    def __init__(self) -> None:
        self._lines: bytes | None = None
        self._body = bytearray()
        self._is_cut = False

    def begin(self, header_lines: bytes) -> None:
        self._lines = header_lines

    def add(self, piece: bytes) -> None:
        self._body += piece
        if len(self._body) > 2 * _END_BYTES:
            del self._body[_END_BYTES:-_END_BYTES]
            self._is_cut = True

    def reply(self, method: bytes, status: int | None, is_complete: bool) -> ReplySummary:
        """`is_complete` is false if the client left first."""
        if status is None:
            return ReplySummary("no answer before the client left")
        if self._lines is None or status == 304:  # the gateway's own answer, or a cache's
            return ReplySummary()
        reply = ReplySummary(
            f"status {status}" if status >= 300 else None, was_left=not is_complete
        )
        reply.traits["status"] = {f"status {status}"}
        if method not in (b"HEAD", b"OPTIONS") and (response := self._response(status)):
            self._read_body(reply, response, is_complete)
        return reply

    def _response(self, status: int) -> Response | None:
        found = _HEADER.findall(self._lines or b"")
        headers = [(name.lower().decode(), value.decode("latin-1")) for name, value in found]
        try:
            body = decoded_body(headers, bytes(self._body), 2 * _END_BYTES)
        except RecordError:
            return None
        if self._is_cut:  # without the lines that the cut runs through
            first, last = body[:_END_BYTES], body[_END_BYTES:]
            body = (first.rpartition(b"\n")[0] or b".") + b"\n\n" + last.partition(b"\n")[2]
        is_document = b"application/json" in (self._lines or b"").lower()
        if not is_document and body.count(b"\n") > 2 * _END_LINES:
            lines = body.split(b"\n")
            body = b"\n".join([*lines[:_END_LINES], b"", *lines[-_END_LINES:]])
            self._is_cut = True
        # A field that is there but blank gives the user nothing either.
        body = _BLANK_VALUE.sub(b'":null', body)
        return Response(status, [each for each in headers if each[0] == "content-type"], body)

    def _read_body(self, reply: ReplySummary, response: Response, is_complete: bool) -> None:
        received = received_of(response, 4 * _END_BYTES)
        is_whole = is_complete and not self._is_cut
        if received.type == "broken_json" and self._is_cut:
            received.type = "json"
        if received.error:
            reply.failure = reply.failure or f"an error reported under status {response.status}"
        elif received.type in ("empty", "broken_json"):
            what = "an empty body" if received.type == "empty" else "broken JSON"
            reply.failure = reply.failure or what
        reply.traits["type"] = {f"type {received.type}"}
        if is_whole:
            reply.traits["events"] = {f"event `{kind}`" for kind in received.events}
            reply.traits["fields"] = {
                f"`{path}` ({kind})"
                for path, kinds in received.shape.items()
                for kind in kinds.split(" or ")
            }
        # A long stream's last event is known only if it fits in the end that was kept.
        # One that the client left counts too: a stream that stalls has no other end.
        if received.events and self._keeps_last_event():
            reply.traits["ending"] = {f"final event `{kind}`" for kind in received.events}
            reply.last_event = _last_event(response)

    def _keeps_last_event(self) -> bool:
        is_whole = len(self._body) < 2 * _END_BYTES
        return is_whole or self._body[-_END_BYTES:].strip().count(b"\n") > 2


def _last_event(response: Response) -> str | None:
    lines = response.body.rstrip().split(b"\n")[-4:]
    ending = replace(response, body=b"\n".join(lines))
    events = events_of(ending, ending.body.decode(errors="replace")) or []
    return f"final event `{events[-1].kind}`" if events and not events[-1].incidental else None


class _Recent:
    def __init__(self) -> None:
        self.seen: deque[set[str]] = deque()
        self.counts: Counter[str] = Counter()

    def add(self, traits: set[str]) -> None:
        self.seen.append(traits)
        self.counts.update(traits)
        if len(self.seen) > _WINDOW:
            self.counts -= Counter(self.seen.popleft())

    def usual(self) -> set[str]:
        least = _USUAL_SHARE * len(self.seen)
        return {trait for trait, count in self.counts.items() if count >= least}


class UsualReplies:
    """The traits that nearly all of the primary's latest replies have, by route.

    The primary's own replies are held against it too, before it learns from them. So whatever it
    gets wrong, it gets wrong for both sides alike.
    """

    def __init__(self) -> None:
        self._routes: OrderedDict[bytes, dict[str, _Recent]] = OrderedDict()

    def knows(self, route: bytes) -> bool:
        return self._recent(route, "status") is not None

    def can_judge(self, route: bytes) -> bool:
        return self.knows(route) or self.knows(_method_of(route))

    def lack(self, route: bytes, reply: ReplySummary, accepted: Container[str] = ()) -> str | None:
        """The outermost usual trait that the reply lacks, unless that finding was `accepted`."""
        for aspect, traits in reply.traits.items():
            # A route that is rare, or has a name in it, is held against its method's.
            known = (
                self._recent(key, name)
                for key in (route, _method_of(route))
                for name in _names(aspect, reply)
            )
            recent = next(filter(None, known), None)
            lacking = recent.usual() - traits if recent else set()
            if lacking and aspect in ("status", "type") and f"response:{aspect}" in accepted:
                return None  # all else follows from it
            if lacking := {trait for trait in lacking if not _is_accepted(trait, accepted)}:
                trait = min(lacking, key=lambda name: (name.count("."), name))
                if aspect in ("status", "type"):
                    return f"{min(traits)} in place of {trait}"
                return f"a response without {trait}"
        return None

    def learn(self, route: bytes, reply: ReplySummary) -> None:
        for key in (route, _method_of(route)):
            aspects = self._routes.setdefault(key, {})
            self._routes.move_to_end(key)
            for aspect, traits in reply.traits.items():
                if aspect == "ending":
                    if reply.was_left:
                        continue
                    traits = traits & {reply.last_event}
                for name in _names(aspect, reply):
                    aspects.setdefault(name, _Recent()).add(traits)
        while len(self._routes) > MAX_ROUTES:
            self._routes.popitem(last=False)

    def _recent(self, route: bytes, aspect: str) -> _Recent | None:
        recent = self._routes.get(route, {}).get(aspect)
        return recent if recent and len(recent.seen) >= _LEAST_SEEN else None


def _is_accepted(trait: str, accepted: Container[str]) -> bool:
    """Whether the gate's finding for that event or field was, or for one that it is inside."""
    steps = trait.partition("`")[2].rpartition("`")[0].split(".")
    paths = ["$", *(".".join(steps[: end + 1]) for end in range(len(steps)))]
    kinds = ("event", "field", "retyped")
    return any(f"response:{kind}:{path}" in accepted for kind in kinds for path in paths)


def _names(aspect: str, reply: ReplySummary) -> tuple[str, ...]:
    """Answers are held against answers first: among many refusals, nothing of theirs is usual."""
    return (aspect,) if aspect == "status" or reply.failure else (f"{aspect} of answers", aspect)


def route_name(route: bytes) -> str:
    """For an alert, without a segment that may be an address."""
    return _ODD_SEGMENT.sub(b"*", route).decode("ascii", "replace")


def route_of(method: bytes, path: bytes) -> bytes:
    return b"%b %b" % (method, _ID_SEGMENT.sub(b"*", path[:200]))


def _method_of(route: bytes) -> bytes:
    return route.partition(b" ")[0]
