"""The archive's key, and encryption with it: AES-256-GCM, under a new subkey for each file."""

import contextlib
import functools
import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path

import zstandard
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from shadow_core.errors import ConfigError, NewerFormatError, RecordError, ShadowlaneError
from shadow_core.text import read_text
from shadow_store.data_dir import private_folder

KEY_VARIABLE = "SHADOWLANE_ARCHIVE_KEY"
OLD_KEYS_VARIABLE = "SHADOWLANE_ARCHIVE_OLD_KEYS"
FORMAT = 1

_MAGIC = b"SHDWLANE"
_ID_BYTES, _SALT_BYTES = 8, 24
_HEADER_BYTES = len(_MAGIC) + 1 + _ID_BYTES + _SALT_BYTES
_NONCE = bytes(12)  # safe, since no subkey is used twice


class WrongKeyError(RecordError):
    pass


class Keys:
    """The first secret seals, and each of them opens."""

    def __init__(self, secret: str, old: Sequence[str] = (), origin: str = KEY_VARIABLE) -> None:
        masters = [_stretched(each) for each in (secret, *old)]
        self._masters = {_derived(each, b"", b"id")[:_ID_BYTES]: each for each in masters}
        self._id = next(iter(self._masters))
        self._origin = origin

    def seal(self, plain: bytes, level: int = 3) -> bytes:
        """Compress, then encrypt."""
        salt = os.urandom(_SALT_BYTES)
        header = _MAGIC + bytes([FORMAT]) + self._id + salt
        cipher = AESGCM(_derived(self._masters[self._id], salt, b"file"))
        return header + cipher.encrypt(_NONCE, zstandard.compress(plain, level), header)

    def unseal(self, sealed: bytes) -> bytes:
        """Raises RecordError, whose message follows the file's name."""
        header, body = sealed[:_HEADER_BYTES], sealed[_HEADER_BYTES:]
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
            raise RecordError("it is damaged, or not a file of the archive")
        version, key_id = header[len(_MAGIC)], header[len(_MAGIC) + 1 : -_SALT_BYTES]
        if version > FORMAT:
            raise NewerFormatError(
                f"it has format {version} and this release reads up to {FORMAT}: upgrade Shadowlane"
            )
        if key_id not in self._masters:
            raise WrongKeyError(
                f"wrong key: it was written with another key than the one in {self._origin}; "
                f"set {KEY_VARIABLE} to that key, or add it to {OLD_KEYS_VARIABLE}"
            )
        cipher = AESGCM(_derived(self._masters[key_id], header[-_SALT_BYTES:], b"file"))
        try:
            return zstandard.decompress(cipher.decrypt(_NONCE, body, header))
        except InvalidTag:
            raise RecordError("it is damaged: it was cut short or changed") from None


@functools.lru_cache(maxsize=16)
def _stretched(secret: str) -> bytes:
    """Slow on purpose, since someone will use a password."""
    return Scrypt(b"shadowlane archive", 32, n=2**14, r=8, p=1).derive(os.fsencode(secret))


def _derived(master: bytes, salt: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, purpose).derive(master)


def find_keys(data_dir: str | Path, create: bool = False, file: str = "archive.key") -> Keys:
    """From the environment, or else from a file in `data_dir`, which `create` makes if needed."""
    old = [
        key for each in os.environ.get(OLD_KEYS_VARIABLE, "").split(",") if (key := each.strip())
    ]
    if secret := os.environ.get(KEY_VARIABLE, "").strip():
        return Keys(secret, old)
    path = Path(data_dir) / file
    try:
        if create:
            private_folder(data_dir)
            if not path.exists():
                _make_key(path)
        secret = read_text(path).strip() if path.exists() else ""
    except OSError as error:
        raise ConfigError(f"cannot make the key {path}: {error.strerror}") from None
    except ShadowlaneError as error:
        raise ConfigError(f"cannot read the archive's key: {error}") from None
    if not secret:
        raise ConfigError(
            f"the archive has no key: {KEY_VARIABLE} is not set, and there is none in {path}. "
            "Give every worker and backtest the same one; `openssl rand -hex 32` makes a new one"
        )
    return Keys(secret, old, str(path))


def _make_key(path: Path) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # another worker was first, and its key stands
            os.link(draft.name, path)
