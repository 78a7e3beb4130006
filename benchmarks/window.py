"""The memory and temporary disk that a backtest's window takes: `python -m benchmarks.window`."""

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dryrun.testing import ScriptedModel
from harness.order_traffic import order_batch
from harness.processes import clean_environment
from shadow_store.archive import open_archive
from shadowlane.config import load_config

CAPTURES, IN_A_FILE = 20_000, 500
WALK = """
import sys
from shadow_store.archive import open_archive
from shadowlane.backtest.window import Window
from shadowlane.config import load_config
window = Window.of(open_archive(load_config("shadowlane.yaml")))
assert sys.argv[1] == "estimate" or sum(1 for _ in window) == window.facts.captures
"""


def measured(folder, *arguments):
    """CPU seconds, peak megabytes of memory, and peak megabytes of open temporary files."""
    scratch, disk = Path(folder, "scratch"), 0
    scratch.mkdir(exist_ok=True)
    env = clean_environment({"TMPDIR": str(scratch)})
    command = [sys.executable, *arguments]
    child = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        with contextlib.suppress(OSError):  # such a file has no name left
            files = Path(f"/proc/{child.pid}/fd").iterdir()
            sizes = (f.stat().st_size for f in files if f.readlink().is_relative_to(scratch))
            disk = max(disk, sum(sizes))
        time.sleep(0.02)
    _, status, used = ended
    assert os.waitstatus_to_exitcode(status) in (0, 3), arguments
    return f"{used.ru_utime + used.ru_stime:.1f} s | {used.ru_maxrss / 1e3:.0f} | {disk / 1e6:.0f}"


def transcripts(folder, model, conversations, turns):
    chance, path = random.Random(0), Path(folder, "runs.jsonl")
    with path.open("w") as file:
        for number in range(conversations):
            roles = ["user", "assistant"] * turns
            said = [{"role": role, "content": chance.randbytes(500).hex()} for role in roles]
            print(json.dumps({"id": number, "model": "m", "messages": said}), file=file)
    about = f"{conversations} conversations of {turns} turns | {path.stat().st_size / 1e6:.0f}"
    flags = "--from", path.name, "--candidate", model.url, "--model", "n", "--estimate"
    print(f"| estimate of {about} | {measured(folder, '-m', 'shadowlane', 'backtest', *flags)} |")
    flags = "-m", "shadowlane", "compare", path.name, path.name
    print(f"| compare of {about} | {measured(folder, *flags)} |", flush=True)


def archived(folder):
    """Each request has 2 KB of its own, and 8 KB that all share, as a prompt would be."""
    path, chance = Path(folder, "shadowlane.yaml"), random.Random(0)
    settings = {"name": "orders", "primary": {"url": "http://primary.invalid"}, "archive": {}}
    path.write_text(json.dumps(settings | {"data_dir": f"{folder}/data"}))
    archive, prompt = open_archive(load_config(path), to_write=True), chance.randbytes(4000).hex()
    for start in range(0, CAPTURES, IN_A_FILE):
        batch = order_batch(range(start, start + IN_A_FILE), turns=4)
        for index, filed in enumerate(batch.captures):
            capture = filed.capture()
            capture.primary.system_prompt = prompt + chance.randbytes(1000).hex()
            batch.captures[index] = filed._replace(packed=capture.pack())
        archive.add(batch)
    about = f"{CAPTURES:,} captures | {sum(file.size for file in archive.files()) / 1e6:.0f}"
    for job in ("estimate", "reading all"):
        print(f"| {job} of {about} | {measured(folder, '-c', WALK, job)} |", flush=True)


def main():
    print("| job | MB given | CPU | MB of memory | MB of temporary files |")
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        for conversations, turns in ((20, 50), (2, 500), (2, 1000)):
            transcripts(folder, model, conversations, turns)
        archived(folder)


if __name__ == "__main__":
    main()
