import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from harness.processes import SHARED_DATA, Processes, find_program, free_port

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def module_processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("processes")) as started:
        yield started


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """One Valkey for many tests, which keep apart by using `agent_name` as the config's name."""
    with Processes(tmp_path_factory.mktemp("valkey")) as started:
        port = free_port()
        started.valkey(port)
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture
def agent_name():
    return f"agent-{uuid.uuid4().hex[:8]}"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the recorded data is not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def program():
    """`program("promtool")` is its path, or skips the test."""
    return lambda name: find_program(name) or pytest.skip(f"{name} is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("SHADOWLANE_TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped here: {report.longrepr}"
    return report
