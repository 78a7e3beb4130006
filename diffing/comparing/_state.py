"""Loads and saves: where they go, and whether a save keeps what the primary's kept.

A save holds the model's words, which differ from run to run and are compared as the answer. So
only its other values must be equal.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from diffing.comparing._calls import DiffedTool, inside_effects
from diffing.comparing._findings import Finding, about_tool, field_path, label, size_of_change
from diffing.comparing._further import Reference, further_finding
from diffing.comparing._values import as_number, is_prose, names_an_id, values_in
from shadow_core.config.policy import Policy
from shadow_core.record import Json
from shadow_core.run import Run

_MAX_FIELDS = 12  # of one tool
_DEEPEST_FIELD = 2  # an argument, and its own fields; deeper ones are a framework's bookkeeping
_LONGEST_VALUE = 200  # characters; a longer text is content


@dataclass(slots=True)
class _Use:
    """All of a run's calls of one tool, since the number of saves follows the path it took."""

    saves: bool = False
    fields: dict[str, set[Json]] = field(default_factory=lambda: defaultdict(set))
    wording: set[str] = field(default_factory=set)  # the fields that may hold anything
    texts: set[str] = field(default_factory=set)


class RunState:
    def __init__(self, run: Run, tools: dict[str, DiffedTool], policy: Policy) -> None:
        self.run = run
        self.uses: dict[str, _Use] = {}
        self._loads: list[Json] = []
        names = {name for name, tool in tools.items() if tool.kind == "state"}
        if not names:
            return
        inner = inside_effects(run, {name for name, t in tools.items() if t.kind == "write"})
        made, renamed = _made_by_the_model(run), _renamed_tools(run, policy)
        for index, call in enumerate(run.calls):
            # Those of `dryrun.` are the user, the time and ids, which are part of the request.
            if call.tool not in names or index in inner or call.tool.startswith("dryrun."):
                continue
            tool = tools[call.tool]
            use = self.uses.setdefault(tool.name, _Use())
            use.saves |= call.saves or call.kind is None
            self._loads.append(None if call.saves else call.result)
            for path, value, scope in values_in(call.arguments, tool.scope):
                if isinstance(value, str):
                    use.texts.add(value)
                if len(path) > _DEEPEST_FIELD or any(isinstance(step, int) for step in path):
                    continue
                # A save may name a tool, as that of a call which waits for approval does.
                use.fields[name := field_path(path)].add(renamed.get(value, value))
                is_free = scope and "free_text" in scope.active
                if is_free or (use.saves and (value in made or _is_content(value))):
                    use.wording.add(name)

    def loaded(self) -> set[str]:
        return {value for _, value, _ in values_in(self._loads) if is_prose(value)}

    def has_saved_its_answer(self, tool: str) -> bool:
        said = (self.run.turns[-1].text if self.run.turns else "").strip()
        return bool(said) and any(said in text for text in self.uses[tool].texts)


def _made_by_the_model(run: Run) -> set[Json]:
    made: set[Json] = {run.answer, run.version, run.tokens}
    for turn in run.turns:
        made |= {turn.text, turn.text.strip(), turn.model, *(asked.id for asked in turn.asked)}
        made |= {turn.input_tokens, turn.output_tokens, turn.tokens}
    return made - {0, ""}


def _renamed_tools(run: Run, policy: Policy) -> dict[Json, str]:
    """The config's name for each tool that this run has, which it may have under an alias."""
    asked = (each.tool for turn in run.turns for each in turn.asked)
    names = {*run.offered, *asked, *(call.tool for call in run.calls)}
    return {name: policy.tool_name(name) for name in names}


def _is_content(value: Json) -> bool:
    return is_prose(value) or (isinstance(value, str) and len(value) > _LONGEST_VALUE)


def state_findings(primary: RunState, shadow: RunState) -> Iterator[Finding]:
    """A run that failed is not judged, since it did not get as far as its saves."""
    if shadow.run.error or primary.run.error:
        return
    for tool in sorted(primary.uses.keys() | shadow.uses.keys()):
        ours, theirs = primary.uses.get(tool), shadow.uses.get(tool)
        if shadow.run.own_pause and not any(use and use.saves for use in (ours, theirs)):
            continue  # it loaded its own saves, which a framework's adapter does not record
        if ours and theirs:
            yield from list(_changed(tool, ours, theirs))[:_MAX_FIELDS]
            if ours.saves and (lost := _lost(tool, primary, shadow)):
                yield about_tool("lost_state", "{} saves less", tool, write=True, detail=lost)
        elif use := ours or theirs:
            how, what = "missing" if ours else "extra", "save" if use.saves else "load"
            yield about_tool(
                f"{how}_state", f"{how} {what}: {{}}", tool, write=use.saves, detail=""
            )


def _changed(tool: str, ours: _Use, theirs: _Use) -> Iterator[Finding]:
    name = label(tool)
    for path in sorted(ours.fields.keys() | theirs.fields.keys()):
        before, after = ours.fields.get(path, set()), theirs.fields.get(path, set())
        if before == after or (path in ours.wording and after - {""}):
            continue
        title = f"`{name}`: another `{path}` is {'saved' if ours.saves else 'loaded'}"
        finding = Finding(f"changed_state:{name}:{path}", title, "changed_state", name, path)
        finding.write, finding.sizes = ours.saves, {"other": 1.0}
        a, b = (as_number(_only(values)) for values in (before, after))
        if a is not None and b is not None and a != b and not names_an_id(path):
            finding.sizes = size_of_change(a, b)
        yield finding


def _lost(tool: str, primary: RunState, shadow: RunState) -> str | None:
    if absent := primary.uses[tool].texts - shadow.uses[tool].texts:
        loaded = primary.loaded() & shadow.loaded() if shadow.run.own_pause else primary.loaded()
        if dropped := (absent & loaded) - {primary.run.prompt}:
            return f"it lacks {len(dropped)} of the texts that the primary loaded and saved again"
        has_answer = shadow.run.turns and shadow.run.turns[-1].text.strip()
        if has_answer and primary.has_saved_its_answer(tool) > shadow.has_saved_its_answer(tool):
            return "it lacks the model's answer, which the primary saved"
    return None


def further_state_findings(
    reference: Reference, primary: RunState, ours: RunState, others: RunState
) -> Iterator[Finding]:
    """Such as one fixed key, where each run should make up a key of its own."""
    for tool in sorted(primary.uses.keys() & ours.uses.keys() & others.uses.keys()):
        uses = [state.uses[tool] for state in (primary, ours, others)]
        for path in sorted(uses[0].fields.keys() - uses[0].wording)[:_MAX_FIELDS]:
            values = [_only(use.fields.get(path, set())) for use in uses]
            if None not in values and (why := reference.why_further(*values)):
                yield further_finding(label(tool), path, why)


def _only(values: set[Json]) -> Json:
    return next(iter(values)) if len(values) == 1 else None
