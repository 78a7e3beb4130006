"""Celery and kombu, above the transport, so on any broker."""

import functools
import importlib
import inspect
import typing
import uuid
from typing import Any
from urllib.parse import urlsplit

from dryrun.replay._plausible import plausible
from dryrun.runtime._code import tool_code
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current_call
from dryrun.safety.guards._job_options import message_headers, message_options, with_options
from dryrun.safety.guards._jobs import HandOff, hands_off, named_arguments, payload
from dryrun.safety.guards._rules import check_first, guard, is_private, patch
from dryrun.safety.policy import plain_scheme
from shadow_core.message_headers import HEADERS, JOB_OPTIONS

_MAX_REMEMBERED = 10_000
_OPTIONS = ("expires", "time_limit", "soft_time_limit")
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


def _listed(signatures: Any) -> list[Any]:
    return [*signatures] if isinstance(signatures, list | tuple) else [*filter(None, [signatures])]


class _JobArguments(dict[str, Any]):
    """Marks the call that hands off a job, so that its route can be added."""


def _destination(route: dict[str, Any]) -> dict[str, Any]:
    queue, exchange = (getattr(route.get(k), "name", route.get(k)) for k in ("queue", "exchange"))
    return {
        "queue": None if queue == "celery" else queue,
        "exchange": exchange,
        "routing_key": route.get("routing_key"),
        "priority": route.get("priority"),
    }


def _note_route(original: Any, router: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A router may keep count or pick at random, so a live process only notes what it chose."""
    route = original(router, *args, **kwargs)
    invocation = current_call.get()
    if invocation and invocation.recorder and type(invocation.arguments) is _JobArguments:
        with process.guard("job"):
            call, chosen = invocation.call, with_options({}, **_destination(route))
            options = call.arguments.pop(JOB_OPTIONS, {})
            if isinstance(options, dict):  # and not the digest of one that is too large
                options.pop("queue", None)
                options |= chosen.get(JOB_OPTIONS, {})
            call.arguments |= {JOB_OPTIONS: options} if options else {}
    return route


def _options(app: Any, name: str, given: dict[str, Any]) -> dict[str, Any]:
    queue = given.get("queue") or _routed_queue(app, name) or app.conf.task_default_queue
    return {
        **{option: given.get(option) for option in _OPTIONS},
        **_destination(given | {"queue": queue}),
        "countdown": given.get("countdown") or given.get("eta"),
        "on_error": [_signature(app, each) for each in _listed(given.get("link_error"))],
    }


def _routed_queue(app: Any, name: str) -> Any:
    """By the tables in `task_routes`. A job that follows another is routed later, by a worker."""
    for table in app.amqp.routes:
        if type(table).__module__ == "celery.app.routes" and (route := table(name)):
            return route.get("queue")
    return None


def _signature(app: Any, signature: Any) -> dict[str, Any]:
    """Without the ids that Celery gives each part of a canvas."""
    name, kwargs = signature.get("task"), dict(signature.get("kwargs") or {})
    for part in ("tasks", "header", "body") if signature.get("subtask_type") else ():
        if isinstance(inner := kwargs.get(part), dict | list | tuple):
            kwargs[part] = [_signature(app, each) for each in _listed(inner)]
    described = {"task": name, "args": signature.get("args"), "kwargs": kwargs}
    return with_options(described, **_options(app, name, signature.get("options") or {}))


def _job(
    own: set[str],
    /,
    app: Any,
    name: str,
    args: Any = None,
    kwargs: Any = None,
    *rest: Any,
    **options: Any,
) -> HandOff:
    """`own` are the parameters of `send_task`, which gives a router only the other options."""
    options = dict(zip(("countdown", "eta", "task_id"), rest, strict=False)) | options
    arguments = _arguments(app, name, args, kwargs)
    later = [
        *reversed(options.get("chain") or []),
        *_listed(options.get("link")),
    ]
    later += [options["chord"]] if options.get("chord") else []

    def handle(taped_id: str | None) -> Any:
        job_id = options.get("task_id") or taped_id or str(uuid.uuid4())
        _remember(job_id, app.tasks.get(name), arguments)
        for each in later:
            if later_id := each.get("options", {}).get("task_id"):
                _remember(later_id, app.tasks.get(each.get("task")), {})
        return (options.get("result_cls") or app.AsyncResult)(job_id)

    described = _options(app, name, options) | {HEADERS: message_headers(options.get("headers"))}
    if process.shadow:  # where Celery itself never gets as far as its router
        router, task = options.get("router") or app.amqp.router, options.get("task_type")
        given = {key: value for key, value in options.items() if key not in own}
        routed_as = options.get("route_name") or name
        route = router.route(given, routed_as, args, kwargs, task or app.tasks.get(name))
        described |= _destination(route)
    return HandOff(
        name,
        _JobArguments(
            with_options(
                {} if name == "celery.chord_unlock" else arguments,  # whose own are ids of jobs
                **described,
                then=[_signature(app, each) for each in later],
            )
        ),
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
    named = {*inspect.signature(base.Celery.send_task).parameters}
    hands_off(base.Celery, "send_task", functools.partial(_job, named))
    patch(importlib.import_module("celery.app.routes").Router, "route", _note_route)


def install_results(module: Any) -> None:
    for name in ("get", "wait", "_get_task_meta"):
        check_first(module.AsyncResult, name, _finish)
    guard(module.ResultSet, "join_native", _join)


def install_chords(module: Any) -> None:
    """No part of a chord is sent, so the backend has nothing to count."""

    def skip(original: Any, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_sent = is_private(broker_url(backend.app.connection_for_write().as_uri()))
        return original(backend, *args, **kwargs) if is_sent else None

    for name in ("apply_chord", "set_chord_size"):
        guard(module.RedisBackend, name, skip)


def _message(producer: Any, body: Any, routing_key: Any = None, *_: Any, **options: Any) -> HandOff:
    exchange = options.get("exchange")
    exchange = producer.exchange if exchange is None else exchange
    arguments = {
        "exchange": getattr(exchange, "name", exchange),
        "routing_key": producer.routing_key if routing_key is None else routing_key,
        "body": payload(body),
    }
    arguments = with_options(arguments, **message_options(options))
    return HandOff(
        "kombu.publish", arguments, broker=lambda: broker_url(producer.connection.as_uri())
    )


def install_kombu(messaging: Any) -> None:
    hands_off(messaging.Producer, "publish", _message)
