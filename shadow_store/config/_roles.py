from pydantic import Field, PositiveInt

from shadow_core.config.values import Listen, Pattern, Section, Size, Timeout, Url


class HubConfig(Section):
    listen: Listen = "127.0.0.1:8090"
    public_url: Url | None = None  # for links in alerts
    max_body: Size = 32 * 2**20
    sign_in_attempts: PositiveInt = 10  # wrong tokens a minute, from one address to one hub
    max_tool_labels: PositiveInt = 100


class RetentionConfig(Section):
    max_age: Timeout = 7 * 86400
    max_bytes: Size = 256 * 2**20
    max_text: PositiveInt = 32_000  # characters of one stored string
    max_pairs: PositiveInt = 20
    max_findings: PositiveInt = 500
    max_count_keys: PositiveInt = 4000
    max_paced_conversations: PositiveInt = 200_000
    max_distinct_requests: PositiveInt = 100_000  # remembered for each pair, to know repeats by
    max_effects: PositiveInt = 100_000
    max_effect_text: PositiveInt = 2000  # characters of an effect's arguments, and of its result
    backlog_entries: PositiveInt = 100_000
    backlog_bytes: Size = 256 * 2**20
    runs_bytes: Size = 256 * 2**20


class RedactConfig(Section):
    patterns: list[Pattern] = Field(default_factory=list)
    fields: list[str] = Field(default_factory=list)
