"""Every tool's kind, and where that came from."""

import difflib

from shadow_core.replay import Handshake
from shadow_core.run import ToolKind, agreed_kind
from shadowlane._doctor._results import Results
from shadowlane.config import Config


def check_tools(config: Config, handshakes: dict[str, Handshake], out: Results) -> None:
    policies = config.tool_policies()
    in_code = {name for handshake in handshakes.values() for name in handshake.tools}
    for name in sorted(in_code | set(config.tools)):
        said: dict[str, ToolKind | None] = {}
        for handshake in handshakes.values():
            if tool := handshake.tools.get(name):
                said[tool.origin] = tool.kind
        if name in policies and policies[name].kind:
            said["the config"] = policies[name].kind
        declared = {origin: kind for origin, kind in said.items() if kind}
        origins = "; ".join(declared)
        if len(set(declared.values())) > 1:
            origins = "; ".join(f"{origin} says {kind}" for origin, kind in declared.items())
            out.problem(name, "its declarations disagree, so it is a write: correct one of them")
        elif not declared:
            origins = "; ".join(["not declared, so a write", *said])
        shown: str = agreed_kind(*declared.values())
        if name in policies and (argument := policies[name].rules.sql):
            shown = f"read or write, by the SQL in `{argument}`"
        out.tools.append((name, shown, origins))
        known = name in in_code or in_code.intersection(policies[name].aliases)
        if in_code and not known:
            close = difflib.get_close_matches(name, in_code - set(policies), n=1)
            hint = f"did you mean {close[0]}?" if close else "some appear only once they are used"
            out.note(name, f"it is in the config, and no agent lists it: {hint}")
