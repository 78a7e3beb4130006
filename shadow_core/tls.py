"""Whom a client of a configured address trusts."""

import ssl

from shadow_core.errors import ConfigError


def tls_context(section: str, ca_file: str | None) -> ssl.SSLContext:
    """Trusts `ca_file`, or else the system's authorities. `section` is its place in the config."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigError(f"{section}.ca_file: cannot load {ca_file}: {error}") from error


def verification(section: str, ca_file: str | None) -> ssl.SSLContext | bool:
    """For aiohttp and httpx, to which True means the authorities that they trust by default."""
    return tls_context(section, ca_file) if ca_file else True
