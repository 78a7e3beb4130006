from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from shadow_core._config._base import Duration, Listen, Pattern, Section, Size, Timeout, Url


class HubConfig(Section):
    listen: Listen = "127.0.0.1:8090"
    public_url: Url | None = None  # for links in alerts
    max_body: Size = 32 * 2**20
    max_tool_labels: PositiveInt = 100


class WorkerConfig(Section):
    concurrency: PositiveInt = 64  # requests being replayed, per process
    rate: PositiveFloat | None = None  # requests replayed a second, over all workers
    tokens_per_day: PositiveInt | None = None
    run_wait: Duration = 15
    control_wait: Duration = 30
    deadline: Timeout = 120
    max_turns: PositiveInt = 50
    max_age: Timeout = 3600
    max_attempts: PositiveInt = 3
    reclaim_after: Timeout = 30
    handshake_every: Timeout = 2
    drain: Duration = 25
    conversation_idle: Timeout = 600
    conversation_max_requests: PositiveInt = 200
    answer: str | None = None

    @field_validator("answer")
    @classmethod
    def _check_answer(cls, answer: str | None) -> str | None:
        if answer is not None and not answer.startswith("json:"):
            raise ValueError(f"say where the answer is in the response, as in json:{answer}")
        return answer


class RetentionConfig(Section):
    max_age: Timeout = 7 * 86400
    max_bytes: Size = 256 * 2**20
    max_text: PositiveInt = 32_000  # characters of one stored string
    max_pairs: PositiveInt = 20
    max_findings: PositiveInt = 500
    max_count_keys: PositiveInt = 4000
    max_effects: PositiveInt = 100_000
    max_effect_text: PositiveInt = 2000  # characters of an effect's arguments, and of its result
    backlog_entries: PositiveInt = 100_000
    backlog_bytes: Size = 256 * 2**20
    runs_bytes: Size = 256 * 2**20


class RedactConfig(Section):
    patterns: list[Pattern] = Field(default_factory=list)
    fields: list[str] = Field(default_factory=list)
