"""A test may fill a database in its body. The agent that it then calls may not."""

import contextlib
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from dryrun.runtime._recorder import enclosing_call

# Between a test's own line and a guard there are only these. Any other code could be the agent.
_CLIENTS = frozenset(
    """
    dryrun contextlib functools socket ssl psycopg psycopg2 psycopg_pool asyncpg pymysql MySQLdb
    mysql aiomysql asyncmy redis valkey pymongo boto3 botocore aiobotocore sqlalchemy sqlmodel
    peewee factory model_bakery
    """.split()  # noqa: SIM905
)
# Not all of Django: its test client runs the agent's views.
_DJANGO = ("django.db.", "django.utils.", "django.core.cache.", "django.contrib.auth.")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

under_way: list[CodeType] = []


@contextlib.contextmanager
def unguarded_lines(test: CodeType | None) -> Iterator[None]:
    under_way.extend(filter(None, [test]))
    try:
        yield
    finally:
        under_way.clear()


def is_the_tests_own() -> bool:
    """Whether the client was called by a line of the test function itself."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not under_way[0]:
        module = frame.f_globals.get("__name__") or ""
        is_client = module.partition(".")[0] in _CLIENTS or module.startswith(_DJANGO)
        if not is_client and frame.f_code.co_name not in _COMPREHENSIONS:
            return False
        frame = frame.f_back
    return frame is not None and enclosing_call() is None
