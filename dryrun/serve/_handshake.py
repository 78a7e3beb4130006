"""What an agent reports about itself."""

from dryrun.integrations._unadapted import without_adapter
from dryrun.runtime._code import process_name, tool_code
from dryrun.runtime._process import process
from dryrun.safety.guards import unguarded_connections
from dryrun.safety.tripwire._rules import stopped_in_reads
from shadow_core.replay import LATE_EFFECTS, DeclaredTool, Handshake, WallStatus
from shadow_core.run import agreed_kind
from shadow_core.traffic import without_credentials


def handshake_of(version: str, build: str) -> Handshake:
    tools = dict(process.tools)
    for name in process.reads:
        known = tools.get(name, DeclaredTool())
        origin = ", ".join(filter(None, (known.origin, "instrument(reads=...)")))
        tools[name] = DeclaredTool(agreed_kind(known.kind, "read"), origin)
    late = {LATE_EFFECTS: process.late_effects} if process.late_effects else {}
    hub = process.settings.hub
    return Handshake(
        mode=process.settings.mode,
        version=version,
        build=build,
        tools=tools,
        instrumented=process.instrumented,
        frameworks=list(process.frameworks),
        hub=hub and without_credentials(hub),
        counters=dict(process.counters) | late,
        wall=_wall_status() if process.shadow else None,
        without_adapter=without_adapter(process.frameworks),
        model_endpoints=_model_endpoints(),
        unguarded=unguarded_connections(),
        stopped_in_reads=list(stopped_in_reads.values()),
        code=tool_code.current(),
        process=process_name(),
    )


def _wall_status() -> WallStatus:
    from dryrun.safety.wall import inside  # not at the top, where `import dryrun` would load it

    return inside.status()


def _model_endpoints() -> list[str]:
    from dryrun.integrations.models import settings  # nor this

    return [without_credentials(url) for url in settings.endpoints]
