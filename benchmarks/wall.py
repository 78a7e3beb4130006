"""What the wall adds to a system call: the same loop with and without it, on loopback.

python -m benchmarks.wall
"""

import os
import resource
import socket
import subprocess
import sys
import tempfile

ROUNDS = 3000


def work(name, rounds):
    import dryrun
    from dryrun.safety.wall import opening

    dryrun.instrument()
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as folder:
        address = server.getsockname()

        def connect():
            with opening(), socket.socket() as sock:
                sock.connect(address)
                server.accept()[0].close()

        steps = {
            "open a guarded connection": connect,
            "open a file to write": lambda: os.close(
                os.open(f"{folder}/a", os.O_CREAT | os.O_RDWR)
            ),
        }
        for _ in range(rounds):
            steps[name]()


def cpu_seconds(*command):
    """Of the launcher and the process together."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, env=os.environ | {"SHADOWLANE_MODE": "shadow"})
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def microseconds(launcher, name, rounds):
    command = *launcher, sys.executable, "-m", "benchmarks.wall", name
    idle = min(cpu_seconds(*command, "0") for _ in range(2))
    return (cpu_seconds(*command, str(rounds)) - idle) / rounds * 1e6


def main():
    wall = sys.executable, "-m", "dryrun.wall", "--require-wall", "--"
    print("| CPU to | without the wall | behind it | ratio |\n|---|---|---|---|")
    for name in ("open a guarded connection", "open a file to write"):
        plain, walled = (microseconds(launcher, name, ROUNDS) for launcher in ((), wall))
        print(f"| {name} | {plain:.0f} µs | {walled:.0f} µs | {walled / plain:.1f} |")


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
