"""What has been counted for each pair of versions."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from shadow_core.errors import MovedOn
from shadow_store import lua
from shadow_store.backlog import skips_in
from shadow_store.link import Link, texts
from shadow_store.recording import SIZES, TIMELINES, CountRow
from shadow_store.status import MAX_ACTIONS, Action, Pair, logged

# Does nothing if the conversation has grown since it was read, or another worker has closed it.
_CLOSE = f"""{lua.BLOBS}{lua.ADD_COUNTS}{lua.QUEUE_ANSWERS}
local key = P .. 'conversation:' .. ARGV[1]
if redis.call('LLEN', key) ~= tonumber(ARGV[2]) then return 0 end
if redis.call('ZREM', P .. 'conversations', ARGV[1]) == 0 then return 0 end
local answers = redis.call('LRANGE', P .. 'answers:open:' .. ARGV[1], 0, -1)
redis.call('DEL', key, P .. 'answers:open:' .. ARGV[1])
local pair = string.match(ARGV[1], '^[^:]*')
if redis.call('EXISTS', P .. 'pair:' .. pair) == 1 then
  local about = P .. 'pair:' .. pair
  local began = redis.call('ZSCORE', about .. ':open', ARGV[1])
  if began and tonumber(began) > tonumber(redis.call('HGET', about, 'last_began') or 0) then
    redis.call('HSET', about, 'last_began', began)
  end
  redis.call('ZREM', about .. ':open', ARGV[1])
  add_counts(pair, cjson.decode(ARGV[3]), tonumber(ARGV[4]))
  queue_answers(pair, answers)
end
return 1
"""

_UNDO = """
local pair, finding, seen, action, most = unpack(ARGV)
local key = P .. 'pair:' .. pair .. ':accepted'
if seen ~= '' then
  local accept = redis.call('HGET', key, finding)
  if not accept then return 1 end
  if cjson.decode(accept).at ~= tonumber(seen) then return 0 end
end
redis.call('HDEL', key, finding)
redis.call('XADD', P .. 'actions', 'MAXLEN', '~', most, '*', 'record', action)
return 1
"""


@dataclass
class FindingRow:
    key: str
    record: str
    candidate: int
    control: int
    examples: list[str]  # comparison ids, newest first; retention may have dropped some
    sizes: dict[str, str] = field(default_factory=dict)  # the candidate's, each with an example


@dataclass
class PairSummary:
    pair: Pair
    compared: int = 0
    first_at: float | None = None
    last_at: float | None = None

    @property
    def is_left_by_handover(self) -> bool:
        """One version against itself, with nothing compared."""
        return self.pair.primary == self.pair.candidate and not self.compared


@dataclass
class PairEvidence(PairSummary):
    skipped: dict[str, int] = field(default_factory=dict)
    unlisted_write_findings: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    sums: dict[str, float] = field(default_factory=dict)
    findings: list[FindingRow] = field(default_factory=list)
    accepted: dict[str, Action] = field(default_factory=dict)
    # Times are by Redis's clock. These two leave out polls and repeats.
    counted_from: float | None = None
    counted_to: float | None = None
    seen_from: float | None = None  # when a handshake first showed this pair
    last_place: int = 0  # in the stream, of the requests that were counted by themselves
    last_began: float | None = None  # of the conversations that have been counted


class StoredEvidence:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._close = link.script(_CLOSE)

    async def read(self, pair_id: str) -> PairEvidence | None:
        key = self._link.key("pair", pair_id)
        pipeline = self._link.redis.pipeline()
        for part in ("", ":counts", ":sums", ":findings", ":shown", ":examples", ":accepted"):
            pipeline.hgetall(key + part)
        hashes = map(texts, await self._link.call(pipeline.execute()))
        about, counts, sums, findings, shown, examples, accepted = hashes
        if "about" not in about:
            return None
        return PairEvidence(
            **vars(_summary(about, sums.get("compared"))),
            skipped=skips_in(about),
            unlisted_write_findings=int(about.get("unlisted_write_findings", 0)),
            counts={name: int(amount) for name, amount in counts.items()},
            sums={name: float(amount) for name, amount in sums.items()},
            findings=[
                FindingRow(
                    name,
                    record,
                    int(shown.get(f"candidate|{name}", 0)),
                    int(shown.get(f"control|{name}", 0)),
                    json.loads(examples.get(name, "[]")),
                    json.loads(examples.get(SIZES + name, "{}")),
                )
                for name, record in findings.items()
            ],
            accepted={name: Action.from_json(action) for name, action in accepted.items()},
            counted_from=_time(about, "counted_from"),
            counted_to=_time(about, "counted_to"),
            seen_from=_time(about, "seen_from"),
            last_place=int(about.get("last_place", 0)),
            last_began=_time(about, "last_began"),
        )

    async def seen_after(self, moment: float) -> list[Pair]:
        """The pairs that a handshake or a replay has shown since then."""
        link = self._link
        ids = await link.call(link.redis.zrangebyscore(link.key("pairs"), f"({moment}", "+inf"))
        pipeline = link.redis.pipeline(transaction=False)
        for pair_id in ids:
            pipeline.hget(link.key("pair", pair_id.decode()), "about")
        return [Pair.from_json(about) for about in await link.call(pipeline.execute()) if about]

    async def open_before(self, pair_id: str, moment: float) -> int:
        """How many conversations that began before then have not been counted yet."""
        key = self._link.key("pair", pair_id, "open")
        return int(await self._link.call(self._link.redis.zcount(key, "-inf", f"({moment}")))

    async def pairs(self) -> list[PairSummary]:
        """The latest first, without the empty ones that handovers leave."""
        link = self._link
        pipeline = link.redis.pipeline(transaction=False)
        for pair_id in await link.call(link.redis.zrevrange(link.key("pairs"), 0, -1)):
            key = link.key("pair", pair_id.decode())
            pipeline.hgetall(key).hget(f"{key}:sums", "compared")
        replies = await link.call(pipeline.execute())
        rows = zip(replies[::2], replies[1::2], strict=True)
        kept = (_summary(texts(about), compared) for about, compared in rows if b"about" in about)
        return [each for each in kept if not each.is_left_by_handover]

    async def timeline(self, pair_id: str, step: int) -> dict[int, dict[str, int]]:
        """Counts per series, by the Unix time at which each point starts. See TIMELINES."""
        points: dict[int, dict[str, int]] = {}
        for name, amount in (await self._link.hash("pair", pair_id, "timeline", str(step))).items():
            start, _, series = name.partition("|")
            points.setdefault(int(start), {})[series] = int(amount)
        return dict(sorted(points.items())[-TIMELINES[step] :])

    async def set_accepted(
        self,
        pair_id: str,
        finding: str,
        accepted: bool,
        by: str,
        note: str = "",
        covers: str = "",
        widens: bool = False,
        seen: str = "",
    ) -> None:
        """A second accept is only logged, unless it `widens` the first.

        `seen` is the time of the accept that the person was shown, and means to undo.
        """
        name = "accept" if accepted else "undo"
        action = Action(name, time.time(), by, note, pair_id, finding, covers)
        key, pipeline = self._link.key("pair", pair_id, "accepted"), self._link.redis.pipeline()
        if accepted:
            (pipeline.hset if widens else pipeline.hsetnx)(key, finding, action.to_json())
            await logged(self._link, pipeline, action)
        elif not await self._link.script(_UNDO)(
            pair_id, finding, seen, action.to_json(), MAX_ACTIONS
        ):
            raise MovedOn("someone has accepted this finding anew")

    async def idle_conversations(self, before: float, count: int) -> dict[str, list[bytes]]:
        """The observations of conversations whose last request came before `before`."""
        link = self._link
        read = link.redis.zrangebyscore(link.key("conversations"), "-inf", before, 0, count)
        names = [name.decode() for name in await link.call(read)]
        pipeline = link.redis.pipeline(transaction=False)
        for name in names:
            pipeline.lrange(link.key("conversation", name), 0, -1)
        return dict(zip(names, await link.call(pipeline.execute()), strict=True))

    async def close_conversation(self, name: str, length: int, counts: Sequence[CountRow]) -> bool:
        most = self._link.config.retention.max_count_keys
        return bool(await self._close(name, length, json.dumps(counts), most))

    async def open_conversations(self) -> int:
        return int(await self._link.call(self._link.redis.zcard(self._link.key("conversations"))))


def _time(about: dict[str, str], name: str) -> float | None:
    return float(about[name]) if name in about else None


def _summary(about: dict[str, str], compared: str | bytes | None) -> PairSummary:
    first, last = _time(about, "first_at"), _time(about, "last_at")
    return PairSummary(Pair.from_json(about["about"]), int(float(compared or 0)), first, last)
