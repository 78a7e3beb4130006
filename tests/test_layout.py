"""The rules of the layout that import-linter cannot state."""

import ast
import subprocess
import sys

import pytest

from harness.processes import ROOT
from shadowlane.features import FEATURES

PACKAGES = "diffing dryrun gateway shadow_core shadow_store shadow_worker shadowlane"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for package in PACKAGES.split()
    for path in (ROOT / package).rglob("*.py")
}


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def owner(name):
    """The package to which a name is private. Each folder of `shadowlane` counts as one."""
    parts = name.split(".")
    private = [at for at, part in enumerate(parts) if part[0] == "_" and part[-1] != "_"]
    if not private or parts[0] not in PACKAGES.split():
        return None
    return ".".join(parts[: min(private[-1], 2 if parts[0] == "shadowlane" else 1)])


def test_no_package_imports_what_is_private_to_another():
    reached = [
        f"{module} imports {name}"
        for module, tree in MODULES.items()
        for name in imported(tree)
        if owner(name) and not module.startswith(f"{owner(name)}.")
    ]
    assert reached == []


def loaded_with(*parts):
    """The modules of a new process that has asked the features for those parts."""
    asks = "".join(f"parts(lambda feature: feature.{part}()); " for part in parts)
    code = f"import sys; from shadowlane.features import parts; {asks}print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split())


def test_each_feature_plugs_in_the_parts_that_it_has():
    methods = ["commands", "doctor", "hub", "jobs", "worker", "gateway", "holds"]
    names = [*methods, "routes", "pages", "metrics", "conditions", "ingest", "passes"]
    present = {f"shadowlane.{each}.{name}" for each in FEATURES for name in names}
    loaded = loaded_with(*methods)
    assert (present & MODULES.keys()) - loaded == set()


@pytest.mark.parametrize("part", ["commands", "gateway"])
def test_the_command_line_and_the_gateway_load_no_other_role(part):
    assert loaded_with(part) & {"fastapi", "jinja2", "rq"} == set()


def test_only_the_store_touches_the_redis_client():
    """A feature uses `shadow_store.types`, or a script."""
    reached = [
        f"{module}:{node.lineno}"
        for module, tree in MODULES.items()
        if module.split(".")[0] in ("gateway", "shadow_worker", "shadowlane")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr in ("redis", "_redis")
    ]
    assert reached == []


def test_tests_and_benchmarks_share_only_the_harness():
    for folder, other in (("tests", "benchmarks"), ("benchmarks", "tests"), ("harness", "tests")):
        for path in (ROOT / folder).rglob("*.py"):
            names = imported(ast.parse(path.read_text()))
            assert [name for name in names if name.split(".")[0] == other] == [], path
