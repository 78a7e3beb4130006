"""An ASGI app that runs one scenario per request, and answers with all that happened."""

import importlib
import os
import traceback

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

import dryrun
from dryrun.runtime._errors import RunStopped
from dryrun.runtime._process import process
from dryrun.runtime._recorder import Recorder, recording
from dryrun.serve._carried import begin_with, memory_of
from shadow_core.replay import Envelope
from tests.dryrun.frameworks.scenarios import ledger

SIDE = os.environ["SCENARIO_SIDE"]


def instrument():
    dryrun.instrument(reads=["listed_read"], trusted_mcp=os.environ["TRUSTED_MCP"].split())


# The two orders are each tried once: frameworks after instrument(), and before it.
if SIDE == "live":
    instrument()
MODULES = {
    name.rpartition(".")[2]: importlib.import_module(name)
    for name in os.environ["SCENARIO_MODULES"].split()
}
if SIDE == "shadow":
    instrument()


async def run(request):
    asked = await request.json()
    module, name = asked["scenario"].split(".")
    envelope = asked["envelope"] and Envelope.from_dict(asked["envelope"])
    ledger.clear()
    with recording(Recorder("run", envelope)) as recorder:
        if envelope and envelope.memory:
            begin_with(recorder, envelope.memory)
        try:
            answer = {"result": await getattr(MODULES[module], name)(**asked["arguments"])}
        except (Exception, RunStopped):
            answer = {"crash": traceback.format_exc()}
    faults = {name: n for name, n in process.counters.items() if "fault" in name or "tape" in name}
    process.counters.clear()
    recorded = recorder.close().to_dict()
    recorded["memory"] = memory_of(recorder) if envelope and envelope.keep_memory else None
    return JSONResponse(answer | {"ledger": ledger, "run": recorded, "faults": faults})


async def handshake(request):
    tools = {name: [tool.kind, tool.origin] for name, tool in process.tools.items()}
    return JSONResponse({"tools": tools, "frameworks": process.frameworks})


app = Starlette(routes=[Route("/", run, methods=["POST"]), Route("/", handshake)])
