import os
import socket

from shadow_core.config.values import split_listen
from shadow_core.errors import ConfigError
from shadowlane.config import Config


def bind(listen: str, key: str) -> socket.socket:
    host, port = split_listen(listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise ConfigError(f"{key}: cannot listen on {listen}: {cause}; choose another") from None


def local_url(listen: str) -> str:
    """Where a process on this machine reaches a listener."""
    host, port = split_listen(listen)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def hub_url(config: Config) -> str:
    return local_url(config.hub.listen)
