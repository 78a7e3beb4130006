"""The seccomp filter, and the descriptor on which the kernel asks about each call that it stops.

This is the kernel's interface itself, so that an agent's image needs no libseccomp.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import re
import struct
from collections.abc import Iterator

from dryrun.safety.wall._syscalls import HIDDEN, LAST_KNOWN, SYSCALLS

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_OLDEST_KERNEL = (5, 9)
_MACHINES = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}  # AUDIT_ARCH, seccomp()
_PR_SET_NO_NEW_PRIVS = 38
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _ASK, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | errno.ENOSYS
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _REPLACE_DESCRIPTOR = _WAKE_ON_THIS_CPU = 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_PATH_MAX = 4096


class NoWall(Exception):
    """This system cannot give the wall. The message says why."""


def _numbers() -> dict[int, str]:
    numbers = {getattr(call, platform.machine()): name for name, call in SYSCALLS.items()}
    return {number: name for number, name in numbers.items() if number is not None}


def _program() -> bytes:
    """Classic BPF. A step is (operation, steps to skip if true, steps to skip if false, value)."""
    machine = platform.machine()
    ask, allow, hide = ((_RETURN, 0, 0, result) for result in (_ASK, _ALLOW, _NO_SUCH_CALL))
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _MACHINES[machine][0]), hide]
    steps += [(_LOAD, 0, 0, 0), (_IF_ABOVE, 0, 1, LAST_KNOWN), hide]
    for number in HIDDEN[machine]:
        steps += [(_IF_EQUAL, 0, 1, number), hide]
    for number, name in _numbers().items():
        call, body = SYSCALLS[name], [ask]
        if call.action == "open" and call.flags is not None:
            body = [
                (_LOAD, 0, 0, 16 + 8 * call.flags),
                (_IF_ANY_BIT, 0, 1, WRITE_FLAGS),
                ask,
                allow,
            ]
        elif name == "fcntl":
            body = [(_LOAD, 0, 0, 16 + 8), (_IF_EQUAL, 0, 1, fcntl.F_SETLK), ask, allow]
        elif name == "sendto":  # with an address of no length, it is a plain `send`
            body = [(_LOAD, 0, 0, 16 + 8 * 5), (_IF_EQUAL, 1, 0, 0), ask, allow]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return b"".join(struct.pack("=HBBI", *step) for step in [*steps, allow])


def _release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


def unfit_system() -> str | None:
    """Why this Linux cannot give the wall, as far as that shows without trying."""
    if _release() < _OLDEST_KERNEL:
        return f"it needs Linux 5.9 or later, and this is {platform.release()}"
    if platform.machine() not in _MACHINES or struct.calcsize("P") != 8:
        return f"it needs a 64-bit Python on x86_64 or aarch64, not {platform.machine()}"
    return None


def install_filter() -> "Listener":
    """Put this thread, and every process that it starts, under the filter. It cannot be undone."""
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    code = ctypes.create_string_buffer(program := _program())
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0))
    # Since Linux 5.19, a signal need not interrupt a call while the launcher looks at it.
    flags = _NEW_LISTENER | _SPEC_ALLOW | (_WAIT_KILLABLE if _release() >= (5, 19) else 0)
    seccomp = word(_MACHINES[platform.machine()][1])
    descriptor = libc.syscall(seccomp, word(_SET_MODE_FILTER), word(flags), header)
    if descriptor < 0:
        raise NoWall(f"the kernel refused a seccomp filter: {os.strerror(ctypes.get_errno())}")
    return Listener(descriptor)


def signed(argument: int) -> int:
    """An argument of C's type `int`, such as a descriptor."""
    return ctypes.c_int(argument).value


class StoppedCall:
    """One system call, whose thread waits for an answer."""

    def __init__(self, listener: int, key: int, thread: int, name: str, *arguments: int) -> None:
        self.thread, self.name, self.arguments = thread, name, arguments
        self._listener, self._key = listener, key

    @contextlib.contextmanager
    def _memory(self, mode: int) -> Iterator[int]:
        memory = os.open(f"/proc/{self.thread}/mem", mode)
        try:
            yield memory
        finally:
            os.close(memory)

    def read(self, address: int, size: int) -> bytes:
        with self._memory(os.O_RDONLY) as memory:
            return os.pread(memory, size, address)

    def read_path(self, address: int) -> str:
        return os.fsdecode(self.read(address, _PATH_MAX).partition(b"\0")[0]) if address else ""

    def write(self, address: int, data: bytes) -> None:
        with self._memory(os.O_WRONLY) as memory:
            os.pwrite(memory, data, address)

    def status(self, field: str) -> str:
        """A line of /proc/THREAD/status, such as Name or Tgid."""
        with open(f"/proc/{self.thread}/status", errors="replace") as lines:
            return next(line for line in lines if line.startswith(field)).partition(":")[2].strip()

    def replace_descriptor(self, theirs: int, ours: int) -> None:
        """Their descriptor keeps its number and its flags, and becomes a copy of ours."""
        with open(f"/proc/{self.thread}/fdinfo/{theirs}") as lines:
            flags = int(next(line for line in lines if line.startswith("flags")).split()[1], 8)
        os.set_blocking(ours, not flags & os.O_NONBLOCK)
        request = (self._key, _REPLACE_DESCRIPTOR, ours, theirs, flags & os.O_CLOEXEC)
        fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, struct.pack("=QIIII", *request))

    def add_descriptor(self, ours: int, flags: int) -> int:
        """The number under which they now have a copy of ours."""
        request = bytearray(struct.pack("=QIIII", self._key, 0, ours, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request))

    def answer(self, result: int | None) -> None:
        """None lets the call run. Else it returns `result`, or fails if that is minus an errno."""
        value = result or 0
        reply = (self._key, max(value, 0), min(value, 0), _CONTINUE if result is None else 0)
        with contextlib.suppress(FileNotFoundError):  # the thread was killed meanwhile
            fcntl.ioctl(self._listener, _SEND, struct.pack("=QqiI", *reply))


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._names = _numbers()
        with contextlib.suppress(OSError):  # Linux 6.6 and later then answer sooner
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CPU)

    def receive(self) -> StoppedCall | None:
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        key, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return StoppedCall(self.descriptor, key, thread, self._names[number], *arguments)
