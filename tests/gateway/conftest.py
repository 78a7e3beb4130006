import pytest

from harness.raw_gateway import RawUpstream


@pytest.fixture(scope="module")
def shared_upstream():
    with RawUpstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.reset()
    return shared_upstream
