"""An agent that runs inside a store's save, which a replay holds back whole."""

from contextvars import ContextVar

from dryrun.runtime._process import log, process

# The save that a recorded request of a live process is in.
current_save: ContextVar[str | None] = ContextVar("dryrun_current_save", default=None)


def note_agent_turn(save: str) -> None:
    if process.count("agent_turns_inside_a_save") == 1:
        log.warning(
            "%s runs the agent, yet counts as a save, so no replay will run it: name the store's "
            "real saves and loads, as in dryrun.state.store(saves=[...], loads=[...])",
            save,
        )
