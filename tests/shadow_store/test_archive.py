import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings, strategies as st

from harness.order_traffic import order_batch, order_capture
from shadow_core.capture import Captured
from shadow_core.errors import ConfigError, NewerFormatError, RecordError
from shadow_core.traffic import conversation_digest
from shadow_store.archive import Archive, ArchiveError, Scan, Upkeep, open_archive, open_frozen
from shadow_store.archive.keys import KEY_VARIABLE, OLD_KEYS_VARIABLE, Keys, find_keys
from shadow_store.archive.places import FolderPlace, is_frozen
from shadow_store.config import ServiceConfig

DAY = 86400
CHAT_1 = conversation_digest("chat-1")


@pytest.fixture
def opener(tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "first key")
    return lambda: Archive(FolderPlace(tmp_path / "archive"), lambda: find_keys(tmp_path), 7 * DAY)


@pytest.fixture
def archive(opener):
    return opener()


def ids(captures):
    return {each.id for each in captures}


@given(st.binary(), st.binary())
@settings(max_examples=20)
def test_bodies_come_back_as_they_were(request_body, response_body):
    capture = order_capture(1)
    capture.mirrored.request.body, capture.mirrored.response.body = request_body, response_body
    assert Captured.unpack(capture.pack()) == capture


@given(st.integers(0, 69), st.integers(1, 255))
@settings(max_examples=60)
def test_any_changed_byte_is_refused(place, change):
    keys = Keys("first key")
    sealed = bytearray(keys.seal(b"a user's words"))
    sealed[place] ^= change
    with pytest.raises(RecordError):
        keys.unseal(bytes(sealed))


def test_a_later_format_says_to_upgrade():
    sealed = Keys("first key").seal(b"")
    with pytest.raises(NewerFormatError, match="upgrade"):
        Keys("first key").unseal(sealed[:8] + b"\2" + sealed[9:])


def test_files_are_private_small_and_unreadable(archive, tmp_path):
    batch = order_batch(range(100))
    size = archive.add(batch)
    (path,) = (tmp_path / "archive" / "captures").iterdir()
    assert list(archive.read()) == batch.captures
    assert size < sum(len(each.packed) for each in batch.captures) / 4
    assert b"refund" not in path.read_bytes() and path.stat().st_mode & 0o077 == 0


def test_a_damaged_file_and_another_key_leave_the_rest_open(opener, tmp_path, monkeypatch):
    opener().add(order_batch([0, 1]))
    monkeypatch.setenv(KEY_VARIABLE, "second key")
    archive, scan = opener(), Scan()
    archive.add(order_batch([2]))
    archive.add(order_batch([3]))
    damaged = tmp_path / "archive" / "captures" / archive.files()[1].name
    damaged.write_bytes(damaged.read_bytes()[:-9])
    (damaged.parent / ".DS_Store").write_text("not ours")
    assert len(list(archive.read(scan=scan))) == 1 and scan.unreadable == 3
    assert sorted(why.split(":")[0] for why in scan.problems.values()) == [
        "it is damaged",
        "wrong key",
    ]
    monkeypatch.setenv(OLD_KEYS_VARIABLE, "unused, first key")
    assert len(list(opener().read())) == 3


def test_a_key_is_made_only_where_one_machine_has_it_all(tmp_path, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    keys = {"name": "a", "primary": {"url": "http://127.0.0.1:9"}, "data_dir": str(tmp_path)}
    with pytest.raises(ConfigError, match=KEY_VARIABLE):
        open_archive(ServiceConfig(**keys, archive={}, redis_url="redis://127.0.0.1:9"), True)
    config = ServiceConfig(**keys, archive={})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: open_archive(config, True).add(order_batch([n])), range(4)))
    assert len(list(open_archive(config).read())) == 4


def test_age_and_size_are_bounded(archive):
    now = time.time()
    sizes = [archive.add(order_batch(range(20), at=now - days * DAY)) for days in (1, 2, 3, 4)]
    archive.keep = 3.5 * DAY
    assert len(list(archive.read())) == 60
    kept, evicted = Upkeep(archive, sum(sizes[:2])).trim()
    assert evicted == 20 and kept == archive.files()
    assert [round((now - file.last) / DAY) for file in kept] == [2, 1]


def test_a_reader_loses_nothing_to_a_merge(opener):
    archive, at = opener(), time.time() - DAY
    batches = [order_batch([n], at=at) for n in range(10)]
    batches[3].missed = 7
    for batch in batches:
        archive.add(batch)
    reading = opener().read()
    first = next(reading)
    Upkeep(archive, 2**30).merge(archive.files())
    assert ids([first, *reading]) == ids(batch.captures[0] for batch in batches)
    scan = Scan()
    assert len(list(archive.read(scan=scan))) == 10 and (scan.files, scan.missed) == (1, 7)


def test_erasing_reaches_files_and_what_is_on_its_way(opener):
    archive, worker = opener(), opener()
    worker.add(order_batch([0, 1, 2, 3], turns=3))
    on_its_way = order_batch([4, 5, 6], turns=3)
    assert len(archive.erase(CHAT_1, Scan())) == 1
    worker.add(on_its_way)
    on_disk = [each for file in archive.files() for each in archive.load(file).captures]
    assert len(on_disk) == 4 and CHAT_1 not in {each.conversation for each in on_disk}
    worker.add(order_batch([4], turns=3))  # the user came back
    assert len(list(archive.read())) == 5


def test_erasing_with_the_wrong_key_is_refused(opener, monkeypatch):
    opener().add(order_batch([1]))
    monkeypatch.setenv(KEY_VARIABLE, "second key")
    with pytest.raises(ArchiveError, match="wrong key"):
        opener().erase(CHAT_1, Scan())


def test_a_frozen_window_holds_each_capture_once(archive, tmp_path):
    now, path = time.time(), tmp_path / "week.frozen"
    recent = order_batch(range(5), at=now - 60)
    for batch in (recent, recent, order_batch([9], at=now - DAY)):
        archive.add(batch)
    assert archive.freeze(path, now - 3600, now, Scan()) == 5
    assert list(open_frozen(path, tmp_path).read()) == recent.captures
    path.write_bytes(path.read_bytes()[:-30])
    assert is_frozen(path)
    with pytest.raises(ArchiveError, match="cut short"):
        open_frozen(path, tmp_path)
