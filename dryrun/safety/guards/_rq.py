"""rq. What else it writes, such as cancelling a job, is stopped by the Redis guard."""

import sys
from typing import Any

from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import harmless_if_live
from dryrun.runtime._process import process
from dryrun.safety.guards._job_options import with_options
from dryrun.safety.guards._jobs import HandOff, hands_off, is_watching, named_arguments
from dryrun.safety.guards._rules import patch, url_of


def _function(name: str) -> Any:
    """Only if it is imported: rq would import it, and the worker's code may not be here."""
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)


def _enqueued(
    queue: Any, job: Any, pipeline: Any = None, at_front: bool = False, *_: Any, **__: Any
) -> HandOff:
    return _job(queue, job, at_front=at_front)


def _scheduled(queue: Any, job: Any, datetime: Any, *_: Any, **__: Any) -> HandOff:
    return _job(queue, job, countdown=datetime)


def _job(queue: Any, job: Any, **options: Any) -> HandOff:
    def handle(taped_id: str | None) -> Any:
        job.origin = queue.name
        if taped_id and not getattr(job, "_id", None):
            job.id = taped_id
        # It is not in Redis, where these would look for it.
        job.get_status = lambda refresh=True: job._status
        job.refresh = lambda: None
        return job

    def broker() -> str:
        settings = queue.connection.get_connection_kwargs()
        return url_of("redis", settings.get("host"), settings.get("port"), settings.get("db", 0))

    tool_code.note(job.func_name, job.func_name)
    arguments = named_arguments(_function(job.func_name), job.args, job.kwargs)
    arguments = with_options(
        arguments,
        **options,
        queue=None if queue.name == "default" else queue.name,
        expires=job.ttl,
        time_limit=None if job.timeout == queue.DEFAULT_TIMEOUT else job.timeout,
        retries=job.retries_left,
        waits_for=len(job._dependency_ids),
    )
    return HandOff(job.func_name, arguments, handle, lambda job: job.id, broker)


def _prepared(queue: Any, data: Any) -> HandOff:
    options = {name: getattr(data, name) for name in ("job_id", "ttl", "timeout", "retry")}
    job = queue.create_job(data.func, data.args, data.kwargs, depends_on=data.depends_on, **options)
    return _job(queue, job, at_front=data.at_front)


def _many(original: Any, queue: Any, job_datas: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_watching():
        return original(queue, job_datas, *args, **kwargs)
    job_datas, jobs = list(job_datas), []
    with harmless_if_live("job"):
        jobs = [_prepared(queue, data) for data in job_datas]
    if not jobs:
        return original(queue, job_datas, *args, **kwargs)
    if process.shadow and not jobs[0].is_private:
        return [job.run(lambda: None) for job in jobs]
    # The batch goes as it is, inside the first job's record.
    sent: list[Any] = []
    jobs[0].run(lambda: sent.extend(original(queue, job_datas, *args, **kwargs)))
    for job in jobs[1:]:
        job.run(lambda: None)
    return sent


def install(module: Any) -> None:
    hands_off(module.Queue, "enqueue_job", _enqueued)
    hands_off(module.Queue, "schedule_job", _scheduled)
    patch(module.Queue, "enqueue_many", _many)
