"""How a shadow process knows its own requests to its own routes.

The peer's address cannot tell, since users come from loopback too, behind a proxy.
"""

import hashlib
import ipaddress
import os
import socket
from urllib.parse import urlsplit

from dryrun.runtime._process import process
from shadow_core.replay import HEADER_PREFIX

OWN_HEADER = f"{HEADER_PREFIX}own"


def own_mark() -> str:
    """The same in all workers of one server, since any of them may get the request."""
    group = os.getpgrp() if hasattr(os, "getpgrp") else os.getppid()
    return hashlib.sha256(f"{OWN_HEADER} {process.settings.token} {group}".encode()).hexdigest()


def own_headers(url: object) -> dict[str, str]:
    """What to add to a request. One that leaves this machine gets nothing."""
    host = urlsplit(str(url)).hostname or ""
    try:
        address = ipaddress.ip_address(host)
        is_here = address.is_loopback or address.is_unspecified
    except ValueError:
        is_here = host in ("localhost", socket.gethostname().lower())
    return {OWN_HEADER: own_mark()} if is_here else {}
