import ast
import os
import re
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


def is_marked_slow(path):
    return any(
        re.match(r"pytestmark = \[?pytest\.mark\.slow\b", ast.unparse(node))
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.Assign)
    )


def pytest_ignore_collect(collection_path, config):
    """The quick run leaves slow files unimported, since it may lack their libraries."""
    is_quick = config.option.markexpr == "not slow"
    if is_quick and collection_path.match("test_*.py") and is_marked_slow(collection_path):
        return True
    return None  # not False, which would overrule `collect_ignore`


def pytest_itemcollected(item):
    """A test that needs an outside program, itself or through a fixture, is slow."""
    if "program" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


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
    """`program("promtool")` is its path, or skips the test. Using this makes a test slow."""
    return lambda name: find_program(name) or pytest.skip(f"{name} is not installed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("SHADOWLANE_TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped here: {report.longrepr}"
    return report
