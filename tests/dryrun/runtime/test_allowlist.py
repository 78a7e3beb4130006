"""One entry means the same to the tripwire, the guards and the wall. Nothing here connects."""

import random

import pytest

from dryrun.safety.guards._rules import url_of
from dryrun.safety.policy import Allowlist
from shadow_core.errors import ConfigError

# As users spell a scheme: the name that its guard asks by, and its usual port.
SPELLINGS = {
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys", "Redis"), ("redis", 6379)),
    **dict.fromkeys(("mysql", "mariadb", "mysql+pymysql", "mariadb+asyncmy"), ("mysql", 3306)),
    **dict.fromkeys(("postgres", "postgresql", "postgresql+psycopg"), ("postgresql", 5432)),
    "mongodb": ("mongodb", 27017),
    "amqp": ("amqp", 5672),
    "amqps": ("amqps", 5671),
    "https": ("https", 443),
    "smtp": ("smtp", 25),
    "tcp": ("tcp", None),
}
HOSTS = ("127.0.0.1", "127.0.0.2", "::1")


def allowing(*entries):
    allowlist = Allowlist()
    for entry in entries:
        allowlist.add(entry)
    return allowlist


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_tripwire_the_guards_and_the_wall_agree(spelling):
    draw, (scheme, usual) = random.Random(spelling), SPELLINGS[spelling]
    for _ in range(40):
        host, port = draw.choice(HOSTS), draw.choice([None, draw.randrange(1, 65536)])
        path = draw.choice(["", "", "scratch"])
        entry = url_of(spelling, host, port, path) + draw.choice(["", "/", "?ssl=true"])
        allowlist = allowing(entry.replace("://", draw.choice(["://", "://ada:pw@"])))
        for asked_host in HOSTS:
            for asked_port in (port or 1, usual or 2, draw.randrange(1, 65536)):
                named = asked_host == host and (port or usual) in (None, asked_port)
                for asked_path in ("scratch", "scratch2"):
                    url = url_of(scheme, asked_host, asked_port, asked_path)
                    expected = named and path in ("", asked_path)
                    assert allowlist.has_url(url) == allowlist.has_database(url) == expected, entry
                assert allowlist.has_address(asked_host, asked_port) == (named and not path), entry


@pytest.mark.parametrize("scheme", ["kafka", "grpc", "s3", "aws"])
def test_one_protocol_on_any_port_opens_no_address(scheme):
    allowlist = allowing(f"{scheme}://127.0.0.1")
    assert allowlist.has_database(f"{scheme}://127.0.0.1:5432")
    assert not allowlist.has_address("127.0.0.1", 5432)


def test_a_socket_is_named_itself_or_lies_in_a_folder_of_the_process():
    allowlist = allowing("/shared", "/search.sock")
    allowlist.own_folders.append("/own")
    sockets = ["/search.sock", "/own/a.sock", "/search.sock2", "/shared/a.sock", "/owner.sock"]
    assert [path for path in sockets if allowlist.has_socket(path)] == sockets[:2]
    assert allowlist.has_file("/shared/a.sock")


def test_a_refused_entry_is_quoted_without_its_password():
    with pytest.raises(ConfigError, match="cannot allow 'ftp://files': an entry is"):
        allowing("ftp://ada:pw@files")
