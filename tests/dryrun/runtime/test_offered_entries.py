"""The entry that is offered for a stopped read lets that read work for others, and no more."""

import hashlib
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import dryrun
from dryrun.safety.entries import request_entry
from dryrun.safety.policy import Allowlist, allowlist
from tests.dryrun.runtime.support import Sink


@pytest.mark.parametrize(
    ("stopped", "passes", "refused"),
    [
        ("/v2/orders/A-17/search", "/v2/orders/B9/search?page=2", "/v2/orders/B9/refund"),
        ("/v2/orders/A-17/search", "/v2/orders/B9/search/", "/v2/orders/B9/search/../refund"),
        ("/v2/orders/A-17/search", "/v2/orders/B9/search", "/v2/orders/B9/items/search"),
        ("/", "", "/refunds"),
        ("/products", "/products", "/products/7/retire"),
        ("/orders/7", "/orders/8", "/orders/8/refund"),
        ("/api/search2", "/api/search2", "/api/refunds"),
        ("/v1/endpoints/17:predict", "/v1/endpoints/18:predict", "/v1/endpoints/17:undeploy"),
    ],
)
def test_a_requests_entry_covers_other_ids_and_no_other_action(stopped, passes, refused):
    shop = "https://shop.test"
    (allowed := Allowlist()).add(request_entry("POST", shop + stopped))
    assert allowed.has_url(shop + passes, "POST")
    assert not allowed.has_url(shop + passes, "DELETE")
    assert not allowed.has_url(shop + refused, "POST")


def test_a_requests_entry_does_not_open_its_server_at_the_wall():
    (allowed := Allowlist()).add(request_entry("POST", "http://127.0.0.1:8545/"))
    assert not allowed.has_address("127.0.0.1", 8545)


def digest(city):
    return hashlib.sha256(city.encode()).hexdigest()


def by_hash(city):
    Path("data", f"{digest(city)}.json").write_text("{}")


def by_argument(city):
    Path(f"weather_{city.lower().replace(' ', '-')}.json").write_text("{}")


def in_shards(city):
    os.makedirs(folder := f"cache/{len(city):02}", exist_ok=True)
    Path(folder, digest(city)).write_text("{}")


def at_once(city):
    with tempfile.NamedTemporaryFile(dir="data", suffix=".part", delete=False) as file:
        file.write(b"{}")
    os.replace(file.name, "data/weather.json")


def in_sqlite(city):
    with closing(sqlite3.connect("data/cache.sqlite3")) as database, database:
        database.execute("INSERT INTO weather VALUES (?)", [city])


@pytest.fixture
def entries_followed(lane, tmp_path, monkeypatch):
    """Adds each entry that is offered, until the read works. It must then work for any city."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")
    with closing(sqlite3.connect("data/cache.sqlite3")) as database:
        database.execute("CREATE TABLE weather (city)")
    for name, nothing in (("paths", set()), ("servers", []), ("own_folders", [])):
        monkeypatch.setattr(allowlist, name, nothing)

    def follow(work):
        @dryrun.read
        def weather(city):
            work(city)

        def stopped(city):
            def ask():
                dryrun.instrument()
                try:
                    weather(city)
                except (PermissionError, sqlite3.DatabaseError):
                    return

            return lane.replay(ask).blocked

        entries = []
        while len(entries) < 3 and (blocked := stopped("Paris")):
            entries.append(blocked[0].allow)
            allowlist.add(entries[-1])
        assert [stopped(city) for city in ("Paris", "New York", "Oslo")] == [[], [], []]
        return entries

    return follow


@pytest.mark.parametrize(
    ("work", "entries"),
    [
        (by_hash, ["./data/*.json"]),
        (by_argument, ["./weather_*.json"]),
        (in_shards, ["./cache"]),
        (at_once, ["./data/*.part", "./data/weather.json"]),
        (in_sqlite, ["./data/cache.sqlite3"]),
    ],
)
def test_a_read_with_a_cache_works_once_its_entries_are_added(entries_followed, work, entries):
    assert entries_followed(work) == entries
    assert not allowlist.has_file(os.path.realpath("data/orders.db"))


@pytest.mark.parametrize(
    ("path", "body", "entry"),
    [
        ("/cities/{city}/search", {"q": "rain"}, "/cities/*/search"),
        ("/v1/embeddings", {"model": "m", "input": "rain"}, "/v1/embeddings"),
        ("/v1/vector_stores/vs_68a1/search", {"query": "rain"}, "/v1/vector_stores/*/search"),
        ("/oauth2/token", {"grant_type": "refresh_token"}, "/oauth2/token"),
    ],
)
def test_a_read_that_posts_works_once_its_entry_is_added(entries_followed, path, body, entry):
    with Sink() as sink:

        def work(city):
            httpx.post(sink.url + path.format(city=city), json=body)

        assert entries_followed(work) == [f"POST {sink.url}{entry}"]
        assert len(sink.requests) == 4
