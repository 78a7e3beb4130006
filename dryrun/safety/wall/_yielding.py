"""Makes a shadow process give way to production: for the CPU, and for memory."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

from dryrun.safety.wall._family import descendants, parent_of
from dryrun.safety.wall._refusals import say
from shadow_core.errors import ConfigError

MEMORY_VARIABLE = "SHADOWLANE_MAX_MEMORY_BYTES"
_NICENESS = 10  # about a tenth of a contested CPU
_LOOK_SECONDS = 0.2
_LOOKS_BETWEEN_SCANS = 5  # finding the processes costs far more than reading their sizes


def memory_limit() -> int:
    """By default a quarter of the machine's, so that two shadows leave production half."""
    text = os.environ.get(MEMORY_VARIABLE, "").strip()
    if not text:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4
    if not text.isdecimal() or int(text) < 1:
        raise ConfigError(f"{MEMORY_VARIABLE} is {text!r}: it must be a whole number, 1 or more")
    return int(text)


def give_way() -> None:
    """For this thread and all that it starts."""
    os.nice(max(0, _NICENESS - os.nice(0)))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Linux may share the CPU out by session first. Someone else's session is not ours to slow.
    for _ in range(10) if os.getsid(0) == os.getpid() else ():
        try:
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
        except BlockingIOError:  # the whole machine may do it ten times a second
            time.sleep(0.1)
            continue
        except OSError:
            pass
        return


def _bytes_in(pids: list[int], file: str, *fields: str) -> int:
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
            total += sum(map(int, re.findall(rf"^(?:{'|'.join(fields)}):\s+(\d+)", text, re.M)))
    return total * 1024


def watch_memory(root: int, limit: int) -> None:
    """Kill what `root` started, or is, once it uses more than `limit`. Returns when `root` ends.

    This counts memory in use. An rlimit counts address space, of which Node, Go, the JVM and CUDA
    reserve far more than they touch.
    """
    me = os.getpid()
    while parent_of(root) is not None:
        pids = [pid for pid in (root, *descendants(root)) if pid != me]
        for _ in range(_LOOKS_BETWEEN_SCANS):
            time.sleep(_LOOK_SECONDS)
            if _bytes_in(pids, "status", "RssAnon", "RssShmem", "VmSwap") <= limit:
                continue
            # That counted the pages which forks share once for each. This is exact, and slow.
            if (
                used := _bytes_in(pids, "smaps_rollup", "Pss_Anon", "Pss_Shmem", "SwapPss")
            ) > limit:
                say(
                    f"the shadow process was killed, since it used {used >> 20:,} MiB of memory "
                    f"and its limit is {limit >> 20:,} MiB. To raise that, set {MEMORY_VARIABLE}."
                )
                for pid in pids:
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                break


def watch_memory_from_outside(limit: int) -> None:
    """For a process that is about to become the command."""
    root = os.getpid()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        if not os.fork():  # twice, so that it is no child of the command's
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.closerange(0, 2)
            watch_memory(root, limit)
    finally:
        os._exit(0)
