"""Gets the data folder ready for the Valkey that `shadowlane up` runs."""

import contextlib
import fcntl
import os
import socket
from pathlib import Path

import structlog

from shadow_core.errors import ShadowlaneError
from shadow_store.embedded import server_command, socket_path
from shadowlane.config import Config

log = structlog.get_logger()

_BLOCK_BYTES = 2**16


class EmbeddedValkey:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._folder = Path(config.data_dir)
        self._lock: int | None = None

    def command(self) -> list[str]:
        """Raises while Valkey cannot be started."""
        command = server_command(self._config)
        if not self._take_folder() or self._answers():
            raise ShadowlaneError(
                f"data_dir: another `shadowlane up` is using {self._folder}, so this one shares "
                "its Valkey until it stops; unless this is a restart, give each its own"
            )
        for path in self._folder.glob("appendonlydir/*.incr.aof"):
            _cut_trailing_zeros(path)
        return command

    def advice(self) -> str:
        """What to tell when Valkey has ended."""
        path, lines = self._folder / "valkey.log", []
        with contextlib.suppress(OSError), path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - _BLOCK_BYTES))
            lines = file.read().decode(errors="replace").splitlines()
        last = next(
            (line.partition(" # ")[2] for line in reversed(lines[-3:]) if " # " in line), ""
        )
        return (
            f"{last or 'Valkey ended'} (see {path}). Users are served, and nothing is compared. If "
            f"its files are damaged, move {self._folder / 'appendonlydir'} aside to start empty"
        )

    def release(self) -> None:
        """Let another `up` start its Valkey here, while this one's gateway still drains."""
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _take_folder(self) -> bool:
        if self._lock is None:
            self._lock = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:  # a network file system without locks; the socket is still tried
            pass
        return True

    def _answers(self) -> bool:
        """A Valkey outlives a killed supervisor for as long as it takes to save."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            return probe.connect_ex(str(socket_path(self._config))) == 0


def _cut_trailing_zeros(path: Path) -> None:
    """A power cut leaves them, and Valkey refuses the file. No whole command ends in one.

    Other damage is left for a person: cutting there could bring back a canary that was rolled back.
    """
    with path.open("r+b") as file:
        size = end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - _BLOCK_BYTES))
            kept = len(file.read(end - start).rstrip(b"\0"))
            end = start + kept
            if kept:
                break
        if end < size:
            file.truncate(end)
            log.warning("valkey_file_mended", path=str(path), zeros_cut=size - end)
