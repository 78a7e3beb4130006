"""Tests on libraries that are not in the `dev` extra. `.ci/try-libraries` names each file."""

import pytest

from dryrun.testing import ScriptedModel
from harness.processes import Processes
from tests.dryrun.frameworks.lab import Lab

collect_ignore_glob = ["*.py"]


@pytest.fixture(scope="module")
def lab(request, tmp_path_factory):
    scenarios = [f"tests.libraries.scenarios.{request.module.SCENARIOS}"]
    with Processes(tmp_path_factory.mktemp("lab")) as processes, ScriptedModel() as model:
        yield Lab(processes, model, scenarios)
