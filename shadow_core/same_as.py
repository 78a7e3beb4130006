"""A call of a renamed, merged or split tool, as the calls that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from shadow_core.arguments import normalise
from shadow_core.record import Json, Record


@dataclass(slots=True)
class SameAs(Record):
    """One call of another tool that a call stands for."""

    tool: str
    when: dict[str, Json] = field(default_factory=dict)  # only if its arguments have these values
    arguments: dict[str, str] = field(default_factory=dict)  # the other tool's name: its own
    adds: dict[str, Json] = field(default_factory=dict)  # what only the other tool is told


def stands_for(tool: str, arguments: Json, same_as: Sequence[SameAs]) -> list[tuple[str, Json]]:
    """Each call's tool and arguments; the call itself if no entry fits.

    An argument that no entry names goes to the first call, so that it is still compared.
    """
    if not (same_as and isinstance(arguments, dict)):
        return [(tool, arguments)]
    fitting = [each for each in same_as if _fits(arguments, each.when)]
    if not fitting:
        return [(tool, arguments)]
    calls = [
        each.adds | {new: arguments[own] for new, own in each.arguments.items() if own in arguments}
        for each in fitting
    ]
    named = {name for each in fitting for name in (*each.when, *each.arguments.values())}
    for name, value in arguments.items():
        if name not in named:
            while name in calls[0]:
                name += "_"
            calls[0][name] = value
    return [(each.tool, call) for each, call in zip(fitting, calls, strict=True)]


def _fits(arguments: dict[str, Json], when: dict[str, Json]) -> bool:
    given = {name: arguments.get(name) for name in when}
    is_plain = not any(isinstance(value, dict | list) for value in given.values())
    return is_plain and normalise(given) == normalise(when)
