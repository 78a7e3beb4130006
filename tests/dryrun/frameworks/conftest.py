import pytest

from dryrun.testing import ScriptedModel
from harness.processes import Processes
from tests.dryrun.frameworks.lab import Lab


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("lab")) as processes, ScriptedModel() as model:
        yield Lab(processes, model)
