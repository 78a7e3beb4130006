"""What the config and the running versions together say about each tool."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shadow_core.config.policy import Policy
from shadow_core.replay import Handshake, ToolPolicy
from shadow_core.run import agreed_kind


def write_tools(policy: Policy, handshakes: Sequence[Handshake]) -> list[str]:
    """By the names that the config knows them by."""
    policies = policy.tool_policies()
    declared = [handshake.tools for handshake in handshakes]
    return sorted(
        {
            policy.tool_name(name)
            for name in set(policies).union(*declared)
            if agreed_kind(
                policies[name].kind if name in policies else None,
                *(tools[name].kind for tools in declared if name in tools),
            )
            == "write"
        }
    )


def with_writes(
    tools: Mapping[str, ToolPolicy], handshakes: Sequence[Handshake]
) -> dict[str, ToolPolicy]:
    """The policies, with `write` on each tool that any version's code declares as one.

    A candidate that mislabels a write would otherwise run it wherever the tape does not show it.
    """
    policies = dict(tools)
    for handshake in handshakes:
        for name, tool in handshake.tools.items():
            if tool.kind == "write":
                for each in (name, *policies.get(name, ToolPolicy()).aliases):
                    known = policies.get(each, ToolPolicy())
                    always = known.always_writes or not tool.read_if
                    policies[each] = replace(known, kind="write", always_writes=always)
    writes = {name for name, policy in policies.items() if policy.kind == "write"}
    for name, policy in policies.items():
        if any(each.tool in writes for each in policy.same_as):
            policies[name] = replace(policy, kind="write")
    return policies
