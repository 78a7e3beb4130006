import pytest

from dryrun.testing import ScriptedModel
from tests.frameworks.lab import Lab
from tests.support.processes import Processes


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("lab")) as processes, ScriptedModel() as model:
        yield Lab(processes, model)
