from shadow_core._config._base import Section, Url


class CanaryConfig(Section):
    url: Url
