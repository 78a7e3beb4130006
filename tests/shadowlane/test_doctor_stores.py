"""What `doctor` makes of a primary whose store runs the agent."""

from shadow_core.replay import Handshake
from shadowlane._doctor._agents import _settings
from shadowlane._doctor._results import Results


def problems_with(counters):
    out = Results()
    about = Handshake("live", "v1", "b", instrumented=True, hub="http://hub", counters=counters)
    _settings(None, "primary", about, out)
    return [text for level, _, text in out.lines if level == "problem"]


def test_a_save_that_runs_the_agent_is_a_problem_with_a_fix():
    assert problems_with({"runs_sent": 3}) == []
    (problem,) = problems_with({"runs_sent": 3, "agent_turns_inside_a_save": 3})
    assert "saves=[...]" in problem
