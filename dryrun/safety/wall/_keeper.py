"""The launcher's side of the wall: it answers each call that the kernel has stopped."""

import contextlib
import errno
import json
import os
import re
import select
from collections import Counter
from typing import Any

from dryrun.safety.policy import Allowlist, Server
from dryrun.safety.wall._channel import DESCRIPTOR
from dryrun.safety.wall._dead_ends import DeadEnds
from dryrun.safety.wall._files import FileRules
from dryrun.safety.wall._kernel import Listener, StoppedCall, signed
from dryrun.safety.wall._network import NetworkRules
from dryrun.safety.wall._refusals import Refusals
from dryrun.safety.wall._signals import outside_target
from dryrun.safety.wall._syscalls import SYSCALLS

_MAX_MESSAGE_BYTES = 8192
_MAX_ANNOUNCED = 4096
# Python and `uuid.uuid1()` try these and do without them, so refusing them is no news.
_OPTIONAL = re.compile(r"/__pycache__(/|$)|^/var/lib/libuuid/|^(/var)?/run/uuidd/request$")


class Keeper:
    def __init__(self, allowed: Allowlist) -> None:
        self._allowed = allowed
        self._refusals = Refusals()
        self._dead_ends = DeadEnds(lambda target: self._refusals.add("connection", target))
        self.files = FileRules(allowed, self._refuse)
        self._network = NetworkRules(allowed, self.files, self._dead_ends, self._refuse)
        # By thread, what Python is about to do: the descriptor, whether a guard vouches, the run.
        self._announced: dict[int, tuple[int, bool, str]] = {}
        self._run: str | None = None  # of the call in hand

    def serve(self, listener: Listener, done: int) -> None:
        """Until the descriptor `done` can be read."""
        poll = select.poll()
        for descriptor in (listener.descriptor, self._dead_ends.arrivals.fileno(), done):
            poll.register(descriptor, select.POLLIN)
        while True:
            for descriptor, events in poll.poll():
                if descriptor == done:
                    self._dead_ends.drain()
                    return
                if descriptor != listener.descriptor:
                    self._dead_ends.drain()
                elif not events & select.POLLIN:  # nothing is left behind the wall
                    poll.unregister(descriptor)
                elif call := listener.receive():
                    call.answer(self._judge(call))

    def _judge(self, call: StoppedCall) -> int | None:
        self._run = None
        action = SYSCALLS[call.name].action
        on_socket = action == "socket"
        try:
            if action == "signal":
                target = outside_target(call)
                return self._refuse(call, "signal", target) if target else None
            if not on_socket:
                return self.files.judge(call)
            if call.name == "connect" and signed(call.arguments[0]) == DESCRIPTOR:
                return self._answer_message(call)
            vouched = False
            if self._announced.get(call.thread, (None,))[0] == signed(call.arguments[0]):
                _, vouched, self._run = self._announced.pop(call.thread)
            return self._network.judge(call, vouched)
        except PermissionError:
            if action == "lock":  # such a process was handed no database
                return None
            # A process that hides its memory, as ssh-agent does, is refused everything.
            kind = "connection" if on_socket else "file"
            return self._refuse(call, kind, "something unknown, from a process that cannot be read")
        except OSError as error:
            return -(error.errno or errno.EIO)
        except Exception:  # an address or a pointer that the kernel would refuse too
            return -errno.EINVAL

    def _refuse(self, call: StoppedCall, kind: str, target: str) -> int:
        if _OPTIONAL.search(target):
            return -errno.EACCES
        program = ""
        with contextlib.suppress(OSError):
            program = call.status("Name")
        self._refusals.add(kind, target, program, self._run)
        return -errno.EACCES

    def _answer_message(self, call: StoppedCall) -> int:
        _, buffer, room, *_ = call.arguments
        message = call.read(buffer, min(signed(room), _MAX_MESSAGE_BYTES)).partition(b"\0")[0]
        if (reply := self._reply(call, json.loads(message))) is None:
            return 0
        data = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
        if len(data) > signed(room):
            return -errno.EMSGSIZE
        call.write(buffer, data)
        return len(data)

    def _reply(self, call: StoppedCall, message: Any) -> Any:
        match message:
            case ["next", descriptor, vouched, run]:
                if len(self._announced) >= _MAX_ANNOUNCED:  # left by threads that have ended
                    del self._announced[next(iter(self._announced))]
                self._announced[call.thread] = (descriptor, vouched, run)
            case ["open", thread, port]:
                self._network.openings[thread, port] += 1
            case ["close", thread, port]:
                self._network.openings -= Counter([(thread, port)])
            case ["admit", host, port]:
                admitted = self._network.admitted[call.status("Tgid")]
                if host.startswith("/"):
                    admitted.paths.add(os.path.realpath(host))
                else:
                    admitted.add_server(Server(host.strip("[]"), port))
            case ["watching", True]:
                self.files.databases.watched.add(call.thread)
            case ["watching", False]:
                self.files.databases.watched.discard(call.thread)
            case ["allow", entry]:
                self._allowed.add(entry)
            case ["claim", run, started]:
                self._dead_ends.drain()
                return self._refusals.claim(run, started)
            case ["totals"]:
                self._dead_ends.drain()
                return self._refusals.totals()
        return None
