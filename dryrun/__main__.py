"""`python -m dryrun MODULE...`: a shadow process for entries, with no queue and no web app."""

import argparse
import contextlib
import importlib
import os
import signal
import socket
import socketserver
import sys
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import dryrun
from dryrun.runtime._process import process
from dryrun.runtime._recorder import current
from shadow_core.errors import ConfigError, ShadowlaneError


class _ReplayServer(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 1024

    def server_bind(self) -> None:
        socketserver.TCPServer.server_bind(self)  # WSGIServer's own waits for a reverse look-up
        self.server_name, self.server_port = "localhost", self.server_address[1]
        self.setup_environ()


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def _no_routes(_: Any, start_response: Any) -> list[bytes]:
    if current() is None:  # a health check, since the middleware refuses all else
        start_response("200 OK", [("content-type", "text/plain")])
        return [b"ok\n"]
    start_response("404 Not Found", [("content-type", "text/plain")])
    return [b"this process has entries only; if the primary has routes too, serve its web app\n"]


def _serve(modules: list[str], host: str, port: int) -> None:
    if os.environ.setdefault("SHADOWLANE_MODE", "shadow").strip() != "shadow":
        raise ConfigError("this command starts a shadow process: unset SHADOWLANE_MODE")
    if "DJANGO_SETTINGS_MODULE" in os.environ:
        importlib.import_module("django").setup()
    for name in modules:
        name = name.partition(":")[0].removesuffix(".py").replace(os.sep, ".").lstrip(".")
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
            raise ConfigError(f"there is no module {name!r} in {os.getcwd()}") from None
    if not process.has_entries:
        raise ConfigError(f"no function in {', '.join(modules)} has @dryrun.entry")
    app = dryrun.WSGIMiddleware(_no_routes)
    _ReplayServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server = _ReplayServer((host, port), _QuietHandler)
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None
    server.set_app(app)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"taking replays on {host}:{server.server_port}", flush=True)
    with server, contextlib.suppress(KeyboardInterrupt):
        server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m dryrun",
        description="Take replays of the @dryrun.entry functions in these modules, in shadow mode.",
        allow_abbrev=False,
    )
    parser.add_argument("modules", nargs="+", metavar="MODULE")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()
    try:
        _serve(options.modules, options.host, options.port)
    except ShadowlaneError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
