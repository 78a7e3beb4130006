"""Stand-ins for tools, which hold a call to the real tool's signature."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from dryrun.runtime._recorder import Invocation
from dryrun.runtime._tool import Answer
from dryrun.tools._decorators import declared
from dryrun.tools._shadow import simulated_answer


def name_of(tool: Any) -> str:
    """A tool's name, from itself, a declared function or a framework's tool."""
    name = tool if isinstance(tool, str) else getattr(declared(tool) or tool, "name", None)
    if not isinstance(name, str):
        raise TypeError(
            f"{tool!r} is not a tool: declare it with @dryrun.read or @dryrun.write, "
            "or give the name by which its framework knows it"
        )
    return name


class Stub:
    def __init__(
        self, name: str, results: Sequence[Any], does: Callable[..., Any] | None, strict: bool
    ) -> None:
        if results and does:
            raise TypeError("give a stub results or `does`, not both")
        self.calls: list[dict[str, Any]] = []
        """The arguments of each call that reached it, by name."""
        self._name, self._results, self._does, self._strict = name, results, does, strict

    def _answer(self, invocation: Invocation, report: Callable[[str], None]) -> Answer:
        arguments = invocation.arguments
        try:
            if invocation.tool.validate:
                invocation.tool.validate(arguments)
        except Exception as error:
            invocation.call.outcome = "invalid"
            if self._strict:
                report(f"a call of {self._name} does not fit its signature: {error}")
            return Answer("simulated", error=error)
        self.calls.append(dict(arguments) if isinstance(arguments, dict) else arguments)
        if does := self._does:
            return self._answer_by_function(does, arguments, report)
        if not self._results:
            return simulated_answer(invocation)
        result = self._results[min(len(self.calls), len(self._results)) - 1]
        if isinstance(result, type) and issubclass(result, BaseException):
            result = result()
        if isinstance(result, BaseException):
            return Answer("simulated", error=result)
        return Answer("simulated", result)

    def _answer_by_function(
        self, does: Callable[..., Any], arguments: Any, report: Callable[[str], None]
    ) -> Answer:
        signature = inspect.signature(does)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        given = {k: v for k, v in arguments.items() if takes_all or k in signature.parameters}
        try:
            signature.bind(**given)
        except TypeError as error:  # the agent would take it for the tool's own failure
            report(f"the stub of {self._name} does not fit the tool's parameters: {error}")
        return Answer("simulated", produce=lambda: does(**given))
