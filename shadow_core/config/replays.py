"""The `worker` section, whose limits hold wherever a request is replayed."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from shadow_core.config.chat_model import ChatModelConfig
from shadow_core.config.values import Duration, Pattern, Section, Timeout
from shadow_core.model_endpoints import checked_base_url

ModelEndpoints = Annotated[
    list[Annotated[str, AfterValidator(checked_base_url)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value or []),
]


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
    trials: int = Field(default=1, ge=1, le=32)  # replays of a request, on each side
    reuse_turns: bool = True
    reuse_ignore: list[Pattern] = Field(default_factory=list)
    follow_ups: int = Field(default=2, ge=0, le=10)  # to one request, on each side
    simulated_user: ChatModelConfig | None = None

    @field_validator("answer")
    @classmethod
    def _check_answer(cls, answer: str | None) -> str | None:
        if answer is not None and not answer.startswith("json:"):
            raise ValueError(f"say where the answer is in the response, as in json:{answer}")
        return answer
