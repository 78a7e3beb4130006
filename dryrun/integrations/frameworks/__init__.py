"""Patches agent frameworks, so that their tools, handoffs and memory pass through dispatch.

Every patch is on a class or a module, never on one agent: hooks on an agent miss the agents that
it hands off or delegates to.
"""

from dryrun.runtime._patching import Patcher

patcher = Patcher(once=True)
trusted_mcp_servers: set[str] = set()  # named in instrument(trusted_mcp=...)
