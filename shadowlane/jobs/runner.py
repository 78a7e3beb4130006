"""The `jobs` role: an rq worker per queue, and the clock for periodic jobs and retries."""

import asyncio
import contextlib
import contextvars
import threading
from typing import Any

import structlog
from rq import SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job as RqJob
from rq.serializers import JSONSerializer
from rq.timeouts import BaseDeathPenalty

from shadow_core.errors import ShadowlaneError
from shadow_core.record import Json
from shadow_store import StoreError
from shadow_store.link import blocking_client, key_prefix, redis_url
from shadow_worker.lifecycle import mark_alive, sleep_unless, stop_on_signals
from shadowlane.config import Config, Store
from shadowlane.features import parts
from shadowlane.jobs.queues import QUEUES, QueueName, queue

log = structlog.get_logger()

JOBS = {job.name: job for part in parts(lambda feature: feature.jobs()) for job in part.jobs}

_TICK_SECONDS = 0.25
_config: contextvars.ContextVar[Config] = contextvars.ContextVar("config")


def perform(name: str, payload: dict[str, Json]) -> None:
    """What rq calls for every job."""
    if (job := JOBS.get(name)) is None:
        log.error("job_unknown", job=name, error="a later release enqueued it; upgrade the jobs")
        raise LookupError(name)

    async def run() -> None:
        async with Store(_config.get(), migrating=True) as store, asyncio.timeout(job.timeout):
            await job.body(store, **payload)

    try:
        asyncio.run(run())
    except Exception as error:
        if isinstance(error, ShadowlaneError | TimeoutError):
            log.warning("job_failed", job=name, error=str(error) or "timed out")
        else:
            log.exception("job_failed", job=name)
        # A periodic job comes again anyway, and rq would keep each of its failures for a day.
        if job.every is None:
            raise


class _StoredJob(RqJob):
    @property
    def func(self) -> Any:
        """rq would import the path stored with the job, which would pin this module's place."""
        return perform


class _TimedByAsyncio(BaseDeathPenalty):
    def setup_death_penalty(self) -> None:
        """`perform` cancels a job that runs too long; rq's own way needs the main thread."""

    def cancel_death_penalty(self) -> None:
        """There is nothing to undo."""


class _ThreadWorker(SimpleWorker):
    """Runs on a thread, and stops between jobs once `stopping` is set."""

    death_penalty_class: Any = _TimedByAsyncio
    max_connection_wait_time = 2.0
    stopping: threading.Event
    _has_job = False

    @property
    def dequeue_timeout(self) -> int:
        return 1

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        if self.stopping.is_set() and self.get_state() == "idle" and not self._has_job:
            raise StopRequested
        super().heartbeat(*args, **kwargs)

    def reorder_queues(self, *args: Any, **kwargs: Any) -> None:
        self._has_job = True  # rq calls this once it has popped a job, which must then be run

    def execute_job(self, *args: Any, **kwargs: Any) -> None:
        super().execute_job(*args, **kwargs)
        self._has_job = False

    def handle_exception(self, *args: Any, **kwargs: Any) -> None:
        """`perform` has logged it."""

    def work_until_stopped(self) -> None:
        """In place of `work`, which takes over signals and listens for remote commands."""
        self.register_birth()  # type: ignore[no-untyped-call]
        try:
            with contextlib.suppress(StopRequested):
                while True:
                    self.check_for_suspension(burst=False)
                    if taken := self.dequeue_job_and_maintain_ttl(self.dequeue_timeout):
                        self.execute_job(*taken)
        finally:
            self.register_death()  # type: ignore[no-untyped-call]


def _work(config: Config, name: QueueName, stopping: threading.Event) -> None:
    _config.set(config)
    while not stopping.is_set():
        try:
            connection = blocking_client(redis_url(config), key_prefix(config))
            with contextlib.closing(connection):
                worker = _ThreadWorker(
                    [queue(config, name, connection)],
                    connection=connection,
                    job_class=_StoredJob,
                    serializer=JSONSerializer,
                    maintenance_interval=30,  # how soon a dead runner's job is retried
                )
                worker.stopping = stopping
                worker.log.setLevel("WARNING")
                worker.work_until_stopped()
        except Exception as error:  # rq gives up on some Redis errors; this role never does
            log.warning("job_worker_restarts", queue=name, error=str(error))
        stopping.wait(1)


async def _keep_time(store: Store, stop: asyncio.Event) -> None:
    config = store.config
    queues = [queue(config, name) for name in QUEUES]
    periods = {job: period for job in JOBS.values() if job.every and (period := job.every(config))}

    def enqueue_retries() -> None:
        for each in queues:
            registry = each.scheduled_job_registry
            for job_id in registry.get_jobs_to_schedule():
                with each.connection.pipeline() as pipeline:
                    if due := each.fetch_job(job_id):
                        each.enqueue_job(due, pipeline=pipeline)
                    registry.remove(job_id, pipeline=pipeline)
                    pipeline.execute()

    while not stop.is_set():
        try:
            for job, period in periods.items():
                is_due = await store.status.lease(f"job:{job.name}", period)
                if is_due and (job.only_if is None or await job.only_if(store)):
                    await job.enqueue(store)
            # A lease in place of rq's lock, which outlives a killed runner by a minute.
            if await store.status.lease("retries", 1):
                await store.link.call(asyncio.to_thread(enqueue_retries))
        except StoreError as error:
            log.warning("redis_unavailable", error=str(error))
            await sleep_unless(stop, 1)
        await sleep_unless(stop, _TICK_SECONDS)


async def run_jobs(config: Config) -> None:
    """Until SIGTERM, after which the jobs that have begun may finish."""
    stopping = threading.Event()
    threads = [
        threading.Thread(target=_work, args=(config, name, stopping), name=name, daemon=True)
        for name in QUEUES
    ]
    async with Store(config, migrating=True) as store:
        stop = stop_on_signals()
        mark_alive()
        for thread in threads:
            thread.start()
        log.info("started", jobs=sorted(JOBS))
        await _keep_time(store, stop)
    stopping.set()
    log.info("stopping")
    deadline = asyncio.get_running_loop().time() + config.worker.drain
    for thread in threads:
        thread.join(max(0.0, deadline - asyncio.get_running_loop().time()))
    log.info("stopped")
