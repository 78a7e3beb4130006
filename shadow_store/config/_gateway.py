from pydantic import PositiveInt

from shadow_core.config.values import Duration, Listen, Section, Size, Timeout


class GatewayConfig(Section):
    listen: Listen = "127.0.0.1:8080"
    admin_listen: Listen = "127.0.0.1:8081"
    reuse_port: bool = False
    preserve_host: bool | None = None  # None: for http, but not for https, which routes by name
    forwarded_headers: bool = False
    connect_timeout: Timeout = 5
    timeout: Timeout = 300
    client_timeout: Timeout = 75
    upstream_idle: Duration = 1  # under gunicorn's 2 s, the shortest among common servers
    upstream_max_age: Duration = 10
    share_connections: bool = False
    resolve_every: Timeout = 2
    max_connections: PositiveInt = 10_000
    max_head: Size = 64 * 2**10
    max_buffered: Size = 64 * 2**20
    max_captured: Size = 192 * 2**20
    drain: Duration = 20  # short, since the next gateway may only start once this one has gone
    handover_drain: Duration = 600
    flush: Duration = 5

    def drain_seconds(self, is_replaced: bool) -> float:
        return max(self.drain, self.handover_drain) if is_replaced else self.drain
