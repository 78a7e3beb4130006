from shadow_core._config._base import Listen, Section, Share, Size


class GatewayConfig(Section):
    listen: Listen = "127.0.0.1:8080"
    admin_listen: Listen = "127.0.0.1:8081"


class MirrorConfig(Section):
    sample: Share = 1.0
    conversation: str | None = None
    max_body: Size = 8 * 2**20
