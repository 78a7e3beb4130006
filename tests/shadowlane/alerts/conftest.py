import pytest

from tests.shadowlane.alerts.rig import Inbox


@pytest.fixture
def inbox():
    with Inbox() as started:
        yield started
