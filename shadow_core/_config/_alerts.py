from shadow_core._config._base import Section


class AlertsConfig(Section):
    pass
