"""The pytest plugin of `dryrun.testing`.

Every pytest run of whoever installs Shadowlane loads this module. So it stands outside `dryrun`,
and imports that only once a test asks for it.
"""

import contextlib
import hashlib
import inspect
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dryrun.testing import DryRun

_DRY_RUN: "pytest.StashKey[DryRun]" = pytest.StashKey()
_GUARDS: pytest.StashKey[contextlib.ExitStack] = pytest.StashKey()
_MAX_NAME = 120
# An older pluggy refuses such a hook, which would stop suites that never asked for this plugin.
_CAN_WRAP = "wrapper" in inspect.signature(pytest.hookimpl).parameters


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("dryrun").addoption(
        "--dryrun-record",
        action="store_true",
        help="Record the selected tests' cassettes again, with real models and real reads.",
    )
    parser.addini("dryrun_config", "A Shadowlane config, for its tools and rules.")


def pytest_configure(config: pytest.Config) -> None:
    for line in (
        "dryrun(cassette=False, ignore=(), connect=(), config=None, seed=0, deadline=None, "
        "max_turns=None): use the dry_run fixture, with these options.",
        "dryrun_cases(*paths): run the test once for each case file, as its `case` argument.",
    ):
        config.addinivalue_line("markers", line)


def pytest_itemcollected(item: pytest.Item) -> None:
    # A test that carries only the marker must not be left to write for real.
    marked = item.get_closest_marker("dryrun")
    if isinstance(item, pytest.Function) and marked and "dry_run" not in item.fixturenames:
        item.fixturenames = [*item.fixturenames, "dry_run"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    if marker := test.get_closest_marker("dryrun_cases"):
        from dryrun.testing.plugin_support import load_cases
        from shadow_core import ShadowlaneError

        try:
            cases = load_cases(test.path.parent / path for path in marker.args or ["cases"])
        except ShadowlaneError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        metafunc.parametrize("case", cases, ids=[case.name for case in cases])


@pytest.fixture
def dry_run(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator["DryRun"]:
    """Makes this test's process a shadow process with no network: a dryrun.testing.DryRun."""
    from dryrun.testing import DryRun
    from dryrun.testing.plugin_support import writable
    from shadow_core import ShadowlaneError

    if not _CAN_WRAP:
        pytest.fail("dry_run needs pluggy 1.2 or later: upgrade it", pytrace=False)
    try:
        made = request.node.stash[_DRY_RUN] = DryRun(**_options(request.node))
    except (AssertionError, ShadowlaneError) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    with writable(tmp_path_factory.getbasetemp()), made._isolated():
        if _GUARDS in request.node.stash:  # asked for by getfixturevalue, in the test itself
            request.node.stash[_GUARDS].enter_context(_guarded(made, request.node))
        yield made


@contextlib.contextmanager
def _guarded(made: "DryRun", test: pytest.Item) -> Iterator[None]:
    from dryrun.testing.plugin_support import HiddenProblems

    __tracebackhide__ = True
    function: Any = getattr(test, "function", None)
    try:
        with made._guarded(getattr(inspect.unwrap(function), "__code__", None)):
            yield
    except HiddenProblems as error:
        if error.__cause__ is not None:
            raise
        # The test itself raised nothing, so a traceback would show only our own frames.
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _options(test: pytest.Item) -> dict[str, Any]:
    options: dict[str, Any] = {"record": test.config.getoption("dryrun_record")}
    if config := test.config.getini("dryrun_config"):
        options["config"] = test.config.rootpath / config
    for marker in reversed([*test.iter_markers("dryrun")]):
        options |= marker.kwargs
    cassette = options.pop("cassette", None)
    if cassette is True:
        cassette = Path("cassettes", test.path.stem, _file_name(test))
    return options | {"cassette": test.path.parent / cassette if cassette else None}


def _file_name(test: pytest.Item) -> str:
    name = test.nodeid.partition("::")[2].replace("::", ".")
    plain = re.sub(r"[^\w.\[\]-]", "_", name)[:_MAX_NAME]
    # Two tests may differ only in what a file's name cannot hold.
    digest = "" if plain == name else "-" + hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{plain}{digest}.yaml"


def _guard_the_call(item: pytest.Item) -> Generator[None, None, None]:
    """Here, and not in the fixture's teardown, so that a hidden problem fails the test itself."""
    __tracebackhide__ = True
    with contextlib.ExitStack() as guards:
        item.stash[_GUARDS] = guards
        guards.callback(item.stash.__delitem__, _GUARDS)
        if made := item.stash.get(_DRY_RUN, None):
            guards.enter_context(_guarded(made, item))
        return (yield)


if _CAN_WRAP:
    pytest_runtest_call = pytest.hookimpl(wrapper=True, trylast=True)(_guard_the_call)
