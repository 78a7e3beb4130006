from shadow_core._config._base import Section


class SmokeConfig(Section):
    pass
