"""The wall around any command. Every address and file here is the test's own."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from harness.processes import clean_environment, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the wall")

WALL = [sys.executable, "-m", "dryrun.wall"]
NOBODY = 65534
FILES = (
    "appended truncated removed renamed moved mode mode_by_descriptor touched linked hard_linked "
    "by_descriptor"
)


def run(*command, env=None, **options):
    words, env = [str(word) for word in command], clean_environment(env)
    return subprocess.run(words, capture_output=True, text=True, env=env, timeout=100, **options)


def python(code, *options, **more):
    return run(*WALL, *options, "--", sys.executable, "-c", code, **more)


class World:
    """Files and listeners, in a folder that any user can reach."""

    def __init__(self, stack, user):
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.folder, self.temporary = self.home / "data", self.home / "tmp"
        self.folder.mkdir()
        self.temporary.mkdir()
        for name in FILES.split():
            (self.folder / name).write_text("as it was")
        with contextlib.closing(sqlite3.connect(self.folder / "shop.db")) as db:
            db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)")
        self.tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.udp.bind(("127.0.0.1", 0))
        self.unix_path = str(self.home / "server.sock")
        self.unix = stack.enter_context(socket.create_server(self.unix_path, family=socket.AF_UNIX))
        self.ports = [each.getsockname()[1] for each in (self.tcp, self.udp)]
        self.python = python_for(user)
        self.as_user = {"user": user, "group": user, "extra_groups": []} if user else {}
        for path in (self.home, *self.home.rglob("*")) if user else ():
            os.chown(path, user, user)

    def attempt(self, *allow, walled=True):
        launcher = self.python, *WALL[1:], *(f"--allow={entry}" for entry in allow), "--"
        script = self.python, Path(__file__).with_name("attempts.py")
        arguments = self.folder, *self.ports, self.unix_path
        env = {"TMPDIR": str(self.temporary)}
        command = (*launcher, *script) if walled else script
        done = run(*command, *arguments, env=env, cwd=self.home, **self.as_user)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    def files(self):
        own = (path for path in self.folder.iterdir() if not path.name.endswith(("-wal", "-shm")))
        return {p.name: (p.stat().st_size, p.stat().st_mode, p.stat().st_mtime_ns) for p in own}

    def arrivals(self):
        counts = []
        for sock in (self.tcp, self.udp, self.unix):
            sock.setblocking(False)
            counts.append(0)
            with contextlib.suppress(BlockingIOError):
                while sock.recv(1) if sock is self.udp else not sock.accept()[0].close():
                    counts[-1] += 1
        return counts


def python_for(user):
    """Root's own may lie in its home. The wall needs only the standard library."""
    for program in (sys.executable, "/usr/bin/python3"):
        with contextlib.suppress(OSError):
            if not user or run(program, "-c", "import dryrun", user=user, cwd="/").returncode == 0:
                return program
    pytest.skip("no Python here can be run by another user than root")


@pytest.fixture
def world():
    """The wall needs no privileges, so root tries it as nobody."""
    with contextlib.ExitStack() as stack:
        yield World(stack, NOBODY if os.getuid() == 0 else None)


def test_each_way_writes_without_the_wall_and_none_does_behind_it(world):
    before = world.files()
    outcomes, said = world.attempt()
    assert outcomes.pop("udp connected") == "done"
    assert set(outcomes.values()) == {"refused"}
    assert (world.files(), world.arrivals()) == (before, [0, 0, 0])
    for target in (*(f"127.0.0.1:{port}" for port in world.ports), world.unix_path):
        assert said.count(f"refused a connection to {target}") == 1
    assert f"refused a change to {world.folder}/removed" in said
    assert list(world.temporary.iterdir()) == []

    outcomes, _ = world.attempt(walled=False)
    assert set(outcomes.values()) == {"done"}
    assert world.arrivals() == [4, 3, 1]


def test_the_allowlist_opens_what_it_names(world):
    entries = (
        "./data",
        f"localhost:{world.ports[0]}",
        f"127.0.0.1:{world.ports[1]}",
        world.unix_path,
    )
    outcomes, said = world.attempt(*entries)
    assert (set(outcomes.values()), world.arrivals(), said) == ({"done"}, [4, 3, 1], "")


def test_a_url_with_a_path_or_a_sockets_folder_opens_no_connection(world):
    entries = f"http://127.0.0.1:{world.ports[0]}/search", world.home
    world.attempt(*entries)
    assert world.arrivals() == [0, 0, 0]


ORDINARY = """
import multiprocessing, os, pwd, shutil, socket, sqlite3, subprocess, tempfile, uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import shared_memory

assert os.environ["SHADOWLANE_MODE"] == "shadow"
assert socket.getaddrinfo("localhost", 80) and socket.getaddrinfo(None, 80) and pwd.getpwuid(0)
with socket.socket(type=socket.SOCK_DGRAM) as probe:  # how programs learn their own address
    probe.connect(("127.0.0.1", 9))
    assert probe.getsockname()[0] == "127.0.0.1"
with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
    shutil.copytree(os.path.dirname(multiprocessing.__file__), folder + "/copy")
with ProcessPoolExecutor(1) as pool, multiprocessing.Manager() as manager:
    assert pool.submit(abs, -1).result() == manager.list([1])[0]
shared_memory.SharedMemory(create=True, size=8).unlink()
assert uuid.uuid1() != uuid.uuid1()
assert sqlite3.connect("shop.db").execute("SELECT * FROM orders").fetchall() == []
os.makedirs(".", exist_ok=True)
subprocess.run("rm -f absent; echo a > /dev/null; echo b > /dev/stdout", shell=True, check=True)
"""


def test_ordinary_work_is_refused_nothing(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE orders (id)")
    done = python(ORDINARY, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "b\n", "")


def test_the_launcher_passes_on_signals_and_the_status_and_ends_leftovers(processes):
    script = "trap 'exit 7' TERM; sleep 100 & echo ready; wait"
    launcher = processes.shadowlane("shadow", "sh", "-c", script)
    wait_for(lambda: "ready" in launcher.output)
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.signal(signal.SIGTERM)
    assert launcher.popen.wait(60) == 7
    assert (len(family), [each for each in family if each.is_running()]) == (2, [])


def test_one_wall_inside_another_is_one_wall(tmp_path):
    done = run(*WALL, *WALL, "--allow=./a", "sh", "-c", "touch a; touch b", cwd=tmp_path)
    assert ([path.name for path in tmp_path.iterdir()], done.returncode) == (["a"], 1)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "name the command"),
        (["--", "no-such-program"], "there is no such program"),
        (["--", "echo a"], "leave out the quotes"),
        (["--allow", "host:port", "true"], "cannot allow 'host:port'"),
        (["--allow", "data/cache", "true"], "write ./data/cache"),
    ],
)
def test_a_mistake_is_named(arguments, said):
    done = run(*WALL, *arguments)
    assert (done.returncode, said in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.slow
def test_a_system_without_the_wall_says_so_or_refuses_to_start():
    # `setarch` makes the kernel give its release as 2.6.
    old = "setarch", "--uname-2.6", *WALL
    code = "from dryrun.safety.wall.inside import status; print(status())"
    done = run(*old, "--", sys.executable, "-c", code)
    assert "there is no wall here: it needs Linux 5.9" in done.stderr
    assert "up=False, reason='it needs Linux 5.9" in done.stdout
    done = run(*old, "--require-wall", "--", "echo", "ran")
    assert (done.returncode, done.stdout, "the wall is required" in done.stderr) == (2, "", True)
