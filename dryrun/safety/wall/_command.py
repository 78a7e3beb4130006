"""The command behind the wall: its start, its signals, and the end of all that it started."""

import contextlib
import ctypes
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence

from dryrun.safety.wall._channel import ping
from dryrun.safety.wall._family import children
from dryrun.safety.wall._kernel import Listener, NoWall, install_filter

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_FROM_A_TERMINAL = 0x80  # SI_KERNEL: the whole process group has had this signal already
_GRACE_SECONDS = 5.0
_PASSED_ON = {
    signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2,
}  # fmt: skip


class WalledCommand:
    """One thread takes the filter and starts the command, so the launcher's others stay free."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, environment
        self._prctl = ctypes.CDLL(None).prctl
        self._listener: queue.SimpleQueue[Listener | None] = queue.SimpleQueue()
        self._error: Exception | None = None
        self._status: int | None = None
        self._pid: int | None = None
        self._started, self._exited = threading.Event(), threading.Event()
        self.done, self._set_done = os.pipe()

    def start(self) -> Listener | None:
        """Serve the listener until `done` can be read, and then ask for the `status`."""
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        # Orphans stay our descendants, whose memory we may read and whom we can end.
        self._prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_long(1))
        for job in (self._run, self._pass_signals_on, self._end_leftovers):
            threading.Thread(target=job, daemon=True).start()
        return self._listener.get()

    def status(self) -> int:
        if self._error:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            raise self._error
        assert self._status is not None
        return self._status if self._status >= 0 else 128 - self._status

    def _run(self) -> None:
        try:
            self._listener.put(install_filter())
            child = subprocess.Popen(self._command, env=self._environment, preexec_fn=self._prepare)
            self._pid = child.pid
            self._started.set()
            with contextlib.suppress(ChildProcessError):
                while True:
                    pid, status = os.wait()
                    if pid == child.pid and self._status is None:
                        self._status = child.returncode = os.waitstatus_to_exitcode(status)
                        self._exited.set()
        except subprocess.SubprocessError:
            self._error = NoWall("the launcher may not read its children's memory (ptrace_scope)")
        except Exception as error:
            self._error = error
        finally:
            self._listener.put(None)
            os.close(self._set_done)

    def _prepare(self) -> None:
        self._prctl(_PR_SET_PDEATHSIG, ctypes.c_long(signal.SIGTERM))
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
        if not ping():
            raise NoWall

    def _pass_signals_on(self) -> None:
        self._started.wait()
        while self._pid:
            received = signal.sigwaitinfo(_PASSED_ON)
            if received.si_code != _FROM_A_TERMINAL and not self._exited.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, received.si_signo)

    def _end_leftovers(self) -> None:
        """Without the launcher they could neither connect nor write, and would hold the port."""
        self._exited.wait()
        told: set[int] = set()
        deadline = time.monotonic() + _GRACE_SECONDS
        while True:
            time.sleep(0.05)
            for pid in children()[os.getpid()]:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if time.monotonic() > deadline:
                        os.kill(pid, signal.SIGKILL)
                    elif pid not in told:
                        told.add(pid)
                        os.kill(pid, signal.SIGTERM)
