"""What a backtest needs of model mode."""

from shadow_core.replay import Handshake
from shadow_core.run import Run, Turn
from shadow_core.traffic import Request
from shadow_core.wire import model_call, offered_tools
from shadow_store.config import ServiceConfig
from shadow_worker._model_target import (
    _run,
    changes_the_prompt as changes_the_prompt,
    model_targets as model_targets,
    turn_asked_for,
)
from shadow_worker.targets import Skip


def run_of_turn(run_id: str, version: str, request: Request, turn: Turn) -> Run:
    """The run of a model that answered `request` with `turn`."""
    call = model_call(request.method, request.target, request.body)
    assert call is not None
    seconds = turn.seconds
    run = _run(run_id, Handshake("live", version, ""), call, turn, seconds or 0.0)
    run.status, run.seconds, turn.seconds = 200, seconds, seconds
    return run


def tools_offered_in(request: Request, config: ServiceConfig) -> list[str]:
    try:
        return list(offered_tools(turn_asked_for(config, request).body))
    except Skip:
        return []
