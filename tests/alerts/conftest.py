import pytest

from tests.alerts.rig import Inbox


@pytest.fixture
def inbox():
    with Inbox() as started:
        yield started
