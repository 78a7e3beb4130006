"""Plays a case's requests, in order, on whatever takes an envelope."""

import json
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from shadow_core.answers import read_response
from shadow_core.cases.format import EARLIER_ANSWER, Case, CaseRequest
from shadow_core.cases.matching import wild_paths
from shadow_core.cases.tape import calls_of
from shadow_core.config.policy import Policy
from shadow_core.config.replays import WorkerConfig
from shadow_core.record import Json
from shadow_core.replay import Envelope, Fault, Replayed, ToolPolicy
from shadow_core.run import Call, Run, ToolKind
from shadow_core.traffic import Request

_URL_CHARACTERS = "".join(map(chr, range(0x21, 0x7F)))


@dataclass(frozen=True)
class CaseSetup:
    """What holds for every case of one run."""

    policy: Policy = field(default_factory=Policy)
    worker: WorkerConfig = field(default_factory=WorkerConfig)  # the deadline, turn cap and answer
    headers: Mapping[str, str] = field(default_factory=dict)
    faults: Sequence[Fault] = ()  # a drill's, on top of the case's own
    seed: int = 0
    live_reads: bool = False
    writes: Sequence[str] = ()  # what other versions' code declares as writes


async def play(
    case: Case, trial: int, setup: CaseSetup, replay: Callable[[Envelope], Awaitable[Replayed]]
) -> list[Run]:
    """One run for each request. Each is known by the case, the request and the trial."""
    policy = case.policy(setup.policy)
    runs: list[Run] = []
    for number, request in enumerate(case.requests, 1):
        request = _with_answers(request, [run.answer or "" for run in runs])
        name = f"{case.name}/{number}/{trial}"
        tape = tape_of(request, policy, reads=not setup.live_reads)
        envelope = Envelope(
            name,
            _request(request, setup.headers),
            tape,
            _tools(tape, policy, [*setup.writes, *(e.tool for e in request.expect.effects)]),
            setup.worker.deadline,
            setup.worker.max_turns,
            live_reads=setup.live_reads,
            faults=[*(fault.fault() for fault in case.faults), *setup.faults],
            seed=zlib.crc32(f"{setup.seed}/{name}".encode(errors="replace")),
        )
        replayed = await replay(envelope)
        run, path = replayed.run, case.answer or setup.worker.answer
        read_response(run, replayed.response, path, envelope.max_response_bytes)
        runs.append(run)
    return runs


def tape_of(request: CaseRequest, policy: Policy, reads: bool = True) -> list[Call]:
    writes = {effect.tool for effect in request.expect.effects}

    def kind_of(tool: str) -> ToolKind:
        # This only orders the tape: no guess here can make the agent run a write.
        config = policy.tools.get(policy.tool_name(tool))
        return (config and config.kind) or ("write" if tool in writes else "read")

    return calls_of(request.tape, kind_of, reads)


def _tools(tape: list[Call], policy: Policy, writes: list[str]) -> dict[str, ToolPolicy]:
    tools = policy.tool_policies()

    def under_each_name(tool: str) -> list[ToolPolicy]:
        names = (tool, *tools.get(tool, ToolPolicy()).aliases)
        return [tools.setdefault(name, ToolPolicy()) for name in names]

    # A version that mislabels one as a read would run it, where reads are live.
    for write in writes:
        for tool in under_each_name(write):
            tool.kind = "write"
    # The agent matches the tape by rules, so a wildcard becomes a path to ignore.
    for call in tape:
        if paths := ["$"] if call.arguments is None else [*wild_paths(call.arguments)]:
            for tool in under_each_name(call.tool):
                ignore = [*dict.fromkeys(tool.rules.ignore + paths)]
                tool.rules = replace(tool.rules, ignore=ignore)
    return tools


def _request(request: CaseRequest, extra: Mapping[str, str]) -> Request:
    headers = {name.lower(): value for name, value in (request.headers | dict(extra)).items()}
    body = request.body or ""
    if request.json_body is not None:
        body = json.dumps(request.json_body, ensure_ascii=False, default=str)
        headers.setdefault("content-type", "application/json")
    target = quote(request.path, _URL_CHARACTERS, errors="replace")
    return Request(
        request.method.upper(), target, [*headers.items()], body.encode(errors="replace")
    )


def _with_answers(request: CaseRequest, answers: list[str]) -> CaseRequest:
    """Saves are held back, so a later request's history names the earlier answers."""

    def filled(value: Json) -> Json:
        if isinstance(value, str):
            return EARLIER_ANSWER.sub(lambda found: answers[int(found[1]) - 1], value)
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        return [filled(item) for item in value] if isinstance(value, list) else value

    if not answers:
        return request
    tape = [entry.model_copy(update={"result": filled(entry.result)}) for entry in request.tape]
    return request.model_copy(
        update={"json_body": filled(request.json_body), "body": filled(request.body), "tape": tape}
    )
