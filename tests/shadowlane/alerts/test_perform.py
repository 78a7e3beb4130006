import asyncio
import contextvars

import pytest

from shadowlane.jobs import runner
from shadowlane.jobs.define import Job
from shadowlane.jobs.runner import JOBS
from tests.shadowlane.alerts.rig import config_of


@pytest.fixture
def perform(monkeypatch, redis_url):
    def run(body, every=None, timeout=60):
        monkeypatch.setitem(JOBS, "tried", Job("tried", body, "steps", timeout, every))
        context = contextvars.copy_context()
        context.run(runner._config.set, config_of(redis_url=redis_url))
        context.run(runner.perform, "tried", {})

    return run


def test_a_failure_reaches_rq_for_a_retry_unless_the_job_is_periodic(perform):
    runs = []

    async def fails(store):
        runs.append(await store.ping())
        raise ZeroDivisionError

    perform(fails, every=lambda config: 1)
    with pytest.raises(ZeroDivisionError):
        perform(fails)
    assert len(runs) == 2


def test_a_job_past_its_timeout_is_cancelled(perform):
    with pytest.raises(TimeoutError):
        perform(lambda store: asyncio.sleep(600), timeout=0.05)


def test_a_job_from_a_later_release_fails_so_that_it_can_be_retried():
    with pytest.raises(LookupError):
        runner.perform("not_yet_invented", {})
