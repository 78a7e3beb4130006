import pytest

from tests.end_to_end.chaos.rig import FIGURES, Rig


@pytest.fixture
def make_rig(processes):
    def make(agent_env=None, **config):
        rig = Rig(processes, **config)
        rig.start_redis()
        return rig.start_all(**agent_env or {})

    return make


@pytest.fixture
def rig(make_rig):
    return make_rig()


def pytest_terminal_summary(terminalreporter):
    if FIGURES:
        terminalreporter.section("no client request failed, and no shadow process wrote")
        terminalreporter.line(f"{'fault':<34}  sent  seen compared peak MB  skipped")
        for line in FIGURES:
            terminalreporter.line(line)
