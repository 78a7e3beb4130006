"""Celery and kombu, above the transport, so on any broker."""

import inspect
import typing
import uuid
from typing import Any
from urllib.parse import urlsplit

from dryrun.replay._plausible import plausible
from dryrun.runtime._code import tool_code
from dryrun.runtime._process import process
from dryrun.safety.guards._jobs import HandOff, hands_off, named_arguments, payload
from dryrun.safety.guards._rules import check_first, guard
from dryrun.safety.policy import plain_scheme

_MAX_REMEMBERED = 10_000
# The jobs that no worker will run: the task of each, if it is known, and its arguments.
_never_sent: dict[str, tuple[Any, dict[str, Any]]] = {}


def broker_url(url: str) -> str:
    parts = urlsplit(url)
    scheme = plain_scheme(parts.scheme)
    path = parts.path if parts.path.strip("/") else "/0" if scheme == "redis" else ""
    return f"{scheme}://{parts.netloc.rpartition('@')[2]}{path}"


def _remember(job_id: str, task: Any, arguments: dict[str, Any]) -> None:
    _never_sent[job_id] = task, arguments
    if len(_never_sent) > _MAX_REMEMBERED:
        process.count("limit_remembered_jobs")
        _never_sent.pop(next(iter(_never_sent)), None)


def _arguments(app: Any, name: str, args: Any, kwargs: Any) -> dict[str, Any]:
    task = app.tasks.get(name)
    tool_code.note(name, task.run if task else name)
    return named_arguments(task and task.run, args or (), kwargs or {})


def _job(
    app: Any, name: str, args: Any = None, kwargs: Any = None, *rest: Any, **options: Any
) -> HandOff:
    options = dict(zip(("countdown", "eta", "task_id"), rest, strict=False)) | options
    arguments = _arguments(app, name, args, kwargs)
    links = options.get("link") or []
    later = [
        *reversed(options.get("chain") or []),
        *(links if isinstance(links, list | tuple) else [links]),
    ]
    later += [options["chord"]] if options.get("chord") else []
    extra = {
        "countdown": options.get("countdown"),
        "then": [{key: each.get(key) for key in ("task", "args", "kwargs")} for each in later],
    }
    extra = {key: value for key, value in extra.items() if value}

    def handle(taped_id: str | None) -> Any:
        job_id = options.get("task_id") or taped_id or str(uuid.uuid4())
        _remember(job_id, app.tasks.get(name), arguments)
        for each in later:
            if later_id := each.get("options", {}).get("task_id"):
                _remember(later_id, app.tasks.get(each.get("task")), {})
        return (options.get("result_cls") or app.AsyncResult)(job_id)

    return HandOff(
        name,
        arguments | ({"job_options": extra} if extra else {}),
        handle,
        id_of=lambda result: result.id,
        broker=lambda: broker_url(app.connection_for_write().as_uri()),
    )


def _finish(result: Any, *_: Any, **__: Any) -> None:
    """An agent that waits for a job that was never sent would wait for ever."""
    if result._cache is None and (job := _never_sent.get(result.id)):
        task, arguments = job
        try:
            returns = typing.get_type_hints(inspect.unwrap(task.run)).get("return", Any)
        except Exception:
            returns = Any
        value = plausible(returns, arguments)
        result._cache = {"task_id": result.id, "status": "SUCCESS", "result": value}
        result._cache |= {"traceback": None, "children": []}


def _join(original: Any, results: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(getattr(each, "id", None) in _never_sent for each in results.results):
        return [each.get() for each in results.results]
    return original(results, *args, **kwargs)


def install_celery(base: Any) -> None:
    hands_off(base.Celery, "send_task", _job)


def install_results(module: Any) -> None:
    for name in ("get", "wait", "_get_task_meta"):
        check_first(module.AsyncResult, name, _finish)
    guard(module.ResultSet, "join_native", _join)


def _message(producer: Any, body: Any, routing_key: Any = None, *_: Any, **options: Any) -> HandOff:
    exchange = options.get("exchange")
    exchange = producer.exchange if exchange is None else exchange
    arguments = {
        "exchange": getattr(exchange, "name", exchange),
        "routing_key": producer.routing_key if routing_key is None else routing_key,
        "body": payload(body),
    }
    return HandOff(
        "kombu.publish", arguments, broker=lambda: broker_url(producer.connection.as_uri())
    )


def install_kombu(messaging: Any) -> None:
    hands_off(messaging.Producer, "publish", _message)
