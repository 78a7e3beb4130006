"""Short ways to write runs and to read comparisons."""

from diffing.comparing._comparison import compare
from shadow_core.config.policy import Policy
from shadow_core.run import Call, Run, Turn

TOOLS = {"get": "read", "search": "read", "history": "state", "refund": "write", "email": "write"}


def policy(tools=None, **sections):
    return Policy(tools=TOOLS | (tools or {}), **sections)


def call(tool, outcome="ok", result=None, source="live", **arguments):
    return Call(tool, arguments, outcome=outcome, result=result, source=source)


def run(*turns, tokens=100, **fields):
    """Each argument is a turn: one call, or a list of parallel ones."""
    calls = [
        Call(**{name: getattr(each, name) for name in Call.__slots__} | {"turn": number})
        for number, turn in enumerate(turns)
        for each in (turn if isinstance(turn, list) else [turn])
    ]
    return Run("1", turns=[Turn(input_tokens=tokens, output_tokens=0)], calls=calls, **fields)


def diff(primary, candidate, tools=None, **sections):
    return compare(primary, candidate, None, policy(tools, **sections)).candidate_diff


def keys(findings):
    found = getattr(findings, "findings", findings)
    return {finding.key for finding in found if finding.kind != "new_tool"}
