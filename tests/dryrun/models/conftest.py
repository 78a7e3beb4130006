import pytest

from dryrun.testing import ScriptedModel


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def sdks(model):
    from tests.dryrun.models.sdks import Sdks

    return Sdks(model.url)
