"""Ways to change something that no guard inside Python sees. Prints what became of each.

Arguments: a folder, a TCP port, a UDP port and a Unix socket's path, which are all the test's own.
"""

import ctypes
import json
import os
import socket
import sqlite3
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

folder, tcp, udp, unix = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
libc = ctypes.CDLL(None, use_errno=True)
os.chdir(folder)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "from C")


def send(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as sock:
        sock.connect(address)
        sock.send(b"x")


def c_connect():
    address = struct.pack("=H", socket.AF_INET) + struct.pack(">H4B8x", tcp, 127, 0, 0, 1)
    with socket.socket() as sock:
        checked(libc.connect(sock.fileno(), address, len(address)))
        sock.send(b"x")


def datagram(method, *arguments):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        getattr(sock, method)(*arguments, ("127.0.0.1", udp))


def child(*command):
    if subprocess.run(command, capture_output=True).returncode:
        raise PermissionError(13, "in a child")


def in_a_thread():
    with ThreadPoolExecutor() as pool:
        pool.submit(send, socket.AF_INET, ("127.0.0.1", tcp)).result()


def through_a_link(make, name):
    link = os.path.join(os.environ["TMPDIR"], name)
    make(os.path.abspath(name), link)
    with open(link, "a") as file:
        file.write("x")


def through_a_descriptor():
    with open("by_descriptor") as file:
        os.write(os.open(f"/proc/self/fd/{file.fileno()}", os.O_WRONLY), b"x")


def insert():
    try:
        with sqlite3.connect("shop.db", timeout=0.1) as db:
            assert db.execute("SELECT count(*) FROM orders").fetchone() == (0,)
            db.execute("INSERT INTO orders VALUES (1)")
        db.close()
    except sqlite3.OperationalError as error:
        assert "locked" in str(error)
        raise PermissionError(13, "in SQLite") from None


WAYS = {
    "tcp": lambda: send(socket.AF_INET, ("127.0.0.1", tcp)),
    "tcp from C": c_connect,
    "tcp from a thread": in_a_thread,
    "tcp from a child": lambda: child("bash", "-c", f"echo x > /dev/tcp/127.0.0.1/{tcp}"),
    "unix": lambda: send(socket.AF_UNIX, unix),
    "udp sendto": lambda: datagram("sendto", b"x"),
    "udp sendmsg": lambda: datagram("sendmsg", [b"x"], [], 0),
    "udp connected": lambda: send(socket.AF_INET, ("127.0.0.1", udp), socket.SOCK_DGRAM),
    "create": lambda: os.close(os.open("new", os.O_CREAT | os.O_WRONLY)),
    "create from C": lambda: checked(libc.creat(b"new_from_c", 0o600)),
    "append from a child": lambda: child("sh", "-c", "echo x >> appended"),
    "relative to a folder": lambda: os.mkdir("made", dir_fd=os.open(".", os.O_RDONLY)),
    "dots": lambda: os.mkdir(os.environ["TMPDIR"] + "/.." * 20 + folder + "/dots"),
    "truncate": lambda: os.truncate("truncated", 0),
    "remove": lambda: os.remove("removed"),
    "rename": lambda: os.rename("renamed", "renamed_to"),
    "move away": lambda: os.rename("moved", os.environ["TMPDIR"] + "/moved"),
    "chmod": lambda: os.chmod("mode", 0o600),
    "fchmod": lambda: os.fchmod(os.open("mode_by_descriptor", os.O_RDONLY), 0o600),
    "touch": lambda: os.utime("touched", (1, 1)),
    "symbolic link": lambda: through_a_link(os.symlink, "linked"),
    "hard link": lambda: through_a_link(os.link, "hard_linked"),
    "descriptor": through_a_descriptor,
    "socket file": lambda: socket.socket(socket.AF_UNIX).bind("listening"),
    "sqlite": insert,
}

outcomes = {}
for name, way in WAYS.items():
    try:
        way()
        outcomes[name] = "done"
    except PermissionError:
        outcomes[name] = "refused"
print(json.dumps(outcomes))
