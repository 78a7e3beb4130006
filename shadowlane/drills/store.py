"""What drills on shadow traffic have shown, for each pair. The gate reads none of these keys."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from shadow_core.record import Record
from shadow_store import lua
from shadow_store.types import CappedLog, Table
from shadowlane.config import Link

_ADD = f"""{lua.BLOBS}{lua.CAPPED_LOG}
local key, side = P .. 'drills:' .. ARGV[1], ARGV[2]
local counts, findings, examples = key .. ':counts', key .. ':findings', key .. ':examples'
redis.call('HINCRBY', counts, side, 1)
for name, record in pairs(cjson.decode(ARGV[3])) do
  if redis.call('HEXISTS', findings, name) == 1
      or redis.call('HLEN', findings) < tonumber(ARGV[5]) then
    redis.call('HSETNX', findings, name, record)
    redis.call('HINCRBY', counts, side .. '|' .. name, 1)
  else
    limit_hit('max_findings')
  end
end
if ARGV[4] ~= '' then add_to_log(examples, ARGV[4], ARGV[6]) end
for _, each in ipairs({{counts, findings, examples}}) do redis.call('EXPIRE', each, ARGV[7]) end
"""


@dataclass(slots=True)
class DrillFinding(Record):
    key: str
    title: str
    kind: str
    candidate: int = 0  # drills in which that side showed it
    control: int = 0


@dataclass(slots=True)
class DrillExample(Record):
    comparison: str
    at: float
    side: str
    faults: list[str]
    findings: list[str]
    calls: list[str]  # tools and outcomes; no arguments
    example: str | None = None  # the id of the run with its faults


@dataclass(slots=True)
class DrillReport(Record):
    drills: dict[str, int] = field(default_factory=dict)  # by side: replays in which a fault fired
    findings: list[DrillFinding] = field(default_factory=list)
    examples: list[DrillExample] = field(default_factory=list)  # newest first


class Drills:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._add = link.script(_ADD)

    async def add(
        self, pair_id: str, findings: Sequence[DrillFinding], example: DrillExample
    ) -> None:
        """Count one side's drill. The example is kept if there is a finding."""
        config = self._link.config
        await self._add(
            pair_id,
            example.side,
            json.dumps({finding.key: finding.to_json().decode() for finding in findings}),
            example.to_json() if findings else "",
            config.retention.max_findings,
            config.drills.max_examples,
            max(1, round(config.retention.max_age)),
        )

    async def report(self, pair_id: str | None) -> DrillReport:
        if pair_id is None:
            return DrillReport()
        link = self._link
        counts = await link.hash("drills", pair_id, "counts")
        findings = (await Table(link, DrillFinding, "drills", pair_id, "findings").all()).values()
        for finding in findings:
            finding.candidate = int(counts.get(f"candidate|{finding.key}", 0))
            finding.control = int(counts.get(f"control|{finding.key}", 0))
        return DrillReport(
            {side: int(counts[side]) for side in ("candidate", "control") if side in counts},
            sorted(findings, key=lambda each: (each.control - each.candidate, each.key)),
            await CappedLog(link, DrillExample, "drills", pair_id, "examples").newest(),
        )
