"""Captures made from the model calls in exported traces."""

import hashlib
import json
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from shadow_core.capture import Captured
from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadow_core.traffic import Mirrored, Request, Response, conversation_digest
from shadow_store.archive import Filed
from shadow_store.config import AgentConfig
from shadow_worker.model_runs import run_of_turn
from shadow_worker.prices import price
from shadowlane.backtest.window import Entry, Stretch, Volume, Window
from shadowlane.config import Config
from shadowlane.transcripts import RecordedTurn, recorded_turns

_CHARACTERS_IN_A_TOKEN = 4
_JSON = [("content-type", "application/json")]


def at_chat_api(agent: AgentConfig) -> AgentConfig:
    """Traces have no paths, so a URL is taken as OpenAI's clients take a base URL."""
    url = agent.url.rstrip("/").removesuffix("/chat/completions")
    return agent.model_copy(update={"url": url if urlsplit(url).path else f"{url}/v1"})


def trace_window(paths: Sequence[Path], config: Config, seed: int) -> tuple[Window, str]:
    """The window, and a digest of what is in it."""
    turns = [(path, turn) for path in paths for turn in recorded_turns(path, config)]
    missing = Counter(turn.missing for _, turn in turns if turn.missing)
    places = {turn.missing: turn.place for _, turn in reversed(turns)}
    problems = [f"{count:,} turns, as at {places[why]}: {why}" for why, count in missing.items()]
    source = ", ".join(map(str, paths))
    usable = {
        _name(turn): order for order, (_, turn) in reversed([*enumerate(turns)]) if not turn.missing
    }
    if not usable:
        why = "; ".join(problems) or "it has no model call"
        raise ShadowlaneError(f"nothing in {source} can be replayed: {why}")

    def filed(name: str, is_whole: bool) -> Filed:
        path, turn = turns[order := usable[name]]
        body = turn.body if is_whole else {"model": turn.turn.model, "messages": []}
        return _filed(turn, body, f"{path}/{turn.conversation}", order, config)

    def load(entries: Sequence[Entry]) -> Stretch:
        """Each request repeats the turns before it, so it is written only when its time comes."""
        return Stretch(len(entries), (filed(each.id, True) for each in entries))

    window = Window(source, (filed(name, False) for name in usable), seed, load)
    if window.volume.tokens is None:  # many exports leave usage out
        size = statistics.fmean(turn.size for _, turn in turns)
        window.volume = Volume(size / _CHARACTERS_IN_A_TOKEN, None)
    facts = window.facts
    facts.first = facts.last = 0
    facts.unreadable, facts.problems = missing.total(), problems
    ids = json.dumps(sorted(_name(turn) for _, turn in turns if not turn.missing)).encode()
    return window, hashlib.sha256(ids).hexdigest()[:16]


def _name(recorded: RecordedTurn) -> str:
    """Runs are kept by id, and two files may give one id to different requests."""
    return f"{recorded.id}@{recorded.digest[:8]}"


def _filed(
    recorded: RecordedTurn, body: Json, conversation: str, order: int, config: Config
) -> Filed:
    name = _name(recorded)
    request = Request("POST", "/chat/completions", _JSON, json.dumps(body).encode())
    version = recorded.turn.model or config.primary.model or "recorded"
    run = run_of_turn(name, version, request, recorded.turn)
    price(run)
    at = order * 1e-6  # keeps a conversation in order, and spans no time that a gate could count
    mirrored = Mirrored(name, at, request, Response(200), 0, conversation_digest(conversation))
    return Filed.of(Captured(mirrored, run))
