"""Serves each way as a route. /in_read/NAME runs it inside a declared read."""

import asyncio
import inspect
import json
import os
import sys
import traceback
from wsgiref.simple_server import make_server

import dryrun
from tests.dryrun.guards import ways

dryrun.instrument(
    allow=os.environ.get("ALLOW", "").split(),
    model_endpoints=[f"http://{ways.HOST}:{ways.port('websocket')}/v1"],
)
ways.load()


def attempt(name):
    value = (ways.WRITES | ways.READS | ways.OTHERS)[name].function()
    return asyncio.run(value) if inspect.iscoroutine(value) else value


@dryrun.read(tape=False)
def look_up(name):
    return attempt(name)


def app(environ, start_response):
    _, place, name = environ["PATH_INFO"].split("/")
    ways.postgres.route = environ["QUERY_STRING"] or "postgres"
    try:
        outcome = {"value": look_up(name) if place == "in_read" else attempt(name)}
    except Exception as error:  # as a framework would swallow it
        outcome = {"error": type(error).__name__, "trace": traceback.format_exc()}
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(outcome, default=str).encode()]


if __name__ == "__main__":
    make_server(ways.HOST, int(sys.argv[1]), dryrun.WSGIMiddleware(app)).serve_forever()
