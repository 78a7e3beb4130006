"""rq. What else it writes, such as cancelling a job, is stopped by the Redis guard."""

import sys
from typing import Any

from dryrun.runtime._code import tool_code
from dryrun.runtime._patching import harmless_if_live
from dryrun.runtime._process import process
from dryrun.safety.guards._jobs import HandOff, hands_off, is_watching, named_arguments
from dryrun.safety.guards._rules import patch, url_of


def _function(name: str) -> Any:
    """Only if it is imported: rq would import it, and the worker's code may not be here."""
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)


def _job(queue: Any, job: Any, *_: Any, **__: Any) -> HandOff:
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
    return HandOff(job.func_name, arguments, handle, lambda job: job.id, broker)


def _many(original: Any, queue: Any, job_datas: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_watching():
        return original(queue, job_datas, *args, **kwargs)
    job_datas, jobs = list(job_datas), []
    with harmless_if_live("job"):
        made = (queue.create_job(d.func, d.args, d.kwargs, job_id=d.job_id) for d in job_datas)
        jobs = [_job(queue, job) for job in made]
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
    hands_off(module.Queue, "enqueue_job", _job)
    hands_off(module.Queue, "schedule_job", _job)
    patch(module.Queue, "enqueue_many", _many)
