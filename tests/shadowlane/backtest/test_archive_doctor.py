"""What `doctor` and `erase` tell of an archive that is not as its owner believes."""

import asyncio

import pytest

from harness.processes import free_port
from shadow_store.archive import Batch
from shadow_store.archive_queue import ArchiveQueue
from shadowlane._doctor import examine
from shadowlane.config import Store, load_config

KEYED = {"conversation": "header:X-Conversation-Id"}


@pytest.fixture
def configure(project):
    def unused():
        return f"127.0.0.1:{free_port()}"

    away = {"primary": {"url": f"http://{unused()}"}, "hub": {"listen": unused()}}
    away |= {"gateway": {"admin_listen": unused()}, "control": None}
    return lambda **changes: project.configure(**away | changes)


def said(project):
    lines = asyncio.run(examine(load_config(project.folder / "shadowlane.yaml"))).lines
    return "\n".join(f"{level}: {text}" for level, subject, text in lines if subject == "archive")


def test_doctor_tries_the_key_and_the_files(configure, monkeypatch):
    project = configure(mirror=KEYED)
    assert said(project) == f"ok: {project.archive}, which has no captures yet"
    assert said(project.capture(3)).startswith(f"ok: {project.archive}, with 3 captures")
    with monkeypatch.context() as changed:
        changed.setenv("SHADOWLANE_ARCHIVE_KEY", "another")
        assert said(project).startswith("problem: ") and "wrong key" in said(project)
    (file,) = project.folder.glob("data/archive/*/captures/*")
    file.write_bytes(file.read_bytes()[:-1])
    assert said(project).startswith(f"problem: {file.name}: it is damaged")
    (project.folder / "data/archive.key").unlink()
    assert said(project).startswith("problem: the archive has no key")


def test_doctor_repeats_what_the_workers_met(configure, redis_url, monkeypatch):
    monkeypatch.setenv("SHADOWLANE_ARCHIVE_KEY", "a key")
    project = configure(name=f"orders-{free_port()}", mirror=KEYED, redis_url=redis_url)

    async def fail():
        async with Store(load_config(project.folder / "shadowlane.yaml")) as store:
            await ArchiveQueue(store.link).give_back(Batch(), "No space left on device")
            await ArchiveQueue(store.link).count_missed("queue_full", 2)

    asyncio.run(fail())
    monkeypatch.delenv("SHADOWLANE_ARCHIVE_KEY")
    keyless, *rest = said(project).splitlines()
    assert keyless.startswith("problem: the archive has no key")
    assert rest == [
        "problem: workers cannot write, and 0 wait: No space left on device",
        "note: it has missed 2 captures, as queue_full",
    ]


def test_without_conversation_keys_nothing_claims_to_be_erased(configure):
    project = configure(mirror={"conversation": "none"}).capture(2)
    assert "note: mirror.conversation is none" in said(project)
    done = project.cli("archive", "erase", "a-user")
    assert (done.returncode, done.stdout.startswith("Nothing was erased.")) == (1, True)
