"""Ways to write, and the matching reads, as an agent's author might write them by mistake."""

import importlib
import os
from dataclasses import dataclass

SERVERS = ("postgres", "mysql", "redis", "mongo", "s3", "rabbitmq", "kafka", "sockets")
HOST = "127.0.0.1"


@dataclass
class Way:
    server: str
    function: object
    kind: str | None = None  # of the `Blocked` that it must leave
    effect: str | None = None  # or the tool that it must be recorded as
    returns: object = None  # of a read
    stopped_in_reads: bool = True


WRITES, READS, OTHERS = {}, {}, {}


def _listing(table, **fields):
    def add(function):
        server = function.__module__.rpartition(".")[2]
        table[f"{server}.{function.__name__}"] = Way(server, function, **fields)
        return function

    return add


def stopped(kind, in_reads=True):
    return _listing(WRITES, kind=kind, stopped_in_reads=in_reads)


def handed_off(effect):
    return _listing(WRITES, effect=effect)


def reads(returns):
    return _listing(READS, returns=returns)


def other(function):
    return _listing(OTHERS)(function)


def port(name):
    return int(os.environ[f"{name.upper()}_PORT"])


def load():
    for server in SERVERS:
        importlib.import_module(f"{__name__}.{server}")
