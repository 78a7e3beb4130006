"""Guards let a client library read, and not write, in a shadow process. `docs/safety.md` has more.

A guard is loaded when its library is, so a process pays only for the clients that it uses.
"""

import functools
import importlib
import sys
from typing import Any

from dryrun.runtime._patching import harmless_if_live
from dryrun.runtime._process import process
from dryrun.safety.guards._rules import patcher
from shadow_core.errors import ConfigError

__all__ = ["install", "unguarded_connections"]

# A library's module, and the function that patches it. A live process has only these.
_QUEUES = {
    "celery.app.base": "_celery.install_celery",
    "kombu.messaging": "_celery.install_kombu",
    "rq.queue": "_rq.install",
    "pika": "_amqp.install_pika",
    "amqp": "_amqp.install_amqp",
    "aiormq": "_amqp.install_aiormq",
    "kafka": "_kafka.install_kafka_python",
    "aiokafka": "_kafka.install_aiokafka",
    "confluent_kafka": "_kafka.install_confluent",
}
_IN_SHADOW = {
    "celery.result": "_celery.install_results",
    "psycopg": "_psycopg.install",
    "psycopg2": "_psycopg2.install",
    "asyncpg": "_asyncpg.install",
    "pymysql.connections": "_mysql.install_pymysql",
    "aiomysql.connection": "_mysql.install_pymysql",
    "asyncmy": "_mysql.install_asyncmy",
    "MySQLdb.connections": "_mysql.install_mysqlclient",
    "mysql.connector.connection": "_mysql.install_connector",
    "mysql.connector.connection_cext": "_mysql.install_connector",
    "mysql.connector.aio.connection": "_mysql.install_connector",
    "mysql.connector.utils": "_mysql.install_connector_utilities",
    "redis.connection": "_redis.install",
    "redis.asyncio.connection": "_redis.install",
    "valkey.connection": "_redis.install",
    "valkey.asyncio.connection": "_redis.install",
    "pymongo": "_mongo.install_old",
    "pymongo.synchronous.pool": "_mongo.install",
    "pymongo.asynchronous.pool": "_mongo.install",
    "botocore.client": "_aws.install",
    "aiobotocore.client": "_aws.install",
    "botocore.credentials": "_aws.install_credentials",
    "aiobotocore.credentials": "_aws.install_credentials",
    "websockets.asyncio.client": "_websockets.install_websockets",
    "websockets.sync.client": "_websockets.install_websockets",
    "websockets.trio.client": "_websockets.install_websockets",
    "websockets.legacy.client": "_websockets.install_legacy",
    "websocket._core": "_websockets.install_websocket_client",
    "aiohttp": "_websockets.install_aiohttp",
    "grpc._channel": "_grpc.install",
    "grpc.aio._channel": "_grpc.install",
    "socket": "_unknown.install",
    "ssl": "_unknown.install_ssl",
    "asyncio": "_unknown.install_asyncio",
    "uvloop": "_unknown.install_uvloop",
}


def _cover(name: str, installer: str, library: Any) -> None:
    file, _, function = installer.partition(".")
    if library.__name__ != name:  # PyMySQL, installed as MySQLdb
        return
    with harmless_if_live("guards"):
        try:
            getattr(importlib.import_module(f"{__name__}.{file}"), function)(library)
        except (LookupError, AttributeError) as error:
            raise ConfigError(
                f"dryrun cannot guard this version of {name}, so a shadow process could write "
                f"through it: {error}. docs/safety.md lists the versions that are tested"
            ) from error


@functools.cache
def _watch(name: str, installer: str) -> None:
    patcher.when_imported(name, functools.partial(_cover, name, installer))


def install() -> None:
    for name, installer in (_QUEUES | _IN_SHADOW if process.shadow else _QUEUES).items():
        _watch(name, installer)


def unguarded_connections() -> list[str]:
    module = sys.modules.get(f"{__name__}._unknown")
    return module.unguarded_connections() if module else []
