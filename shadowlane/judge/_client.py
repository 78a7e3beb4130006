"""Puts a question to the judge."""

import json
from typing import Any

from shadow_core.run import Turn
from shadow_worker.chat_client import ChatClient, chat_body
from shadowlane.judge._questions import Question
from shadowlane.judge.config import JudgeConfig


def judge_client(config: JudgeConfig) -> ChatClient:
    return ChatClient("judge", config)


def most_tokens(config: JudgeConfig, question: Question) -> int:
    """What to set aside from the budget, and what a reply without usage is charged."""
    return len(json.dumps(_body(config, question))) // 3 + config.max_reply_tokens


async def ask(client: ChatClient, config: JudgeConfig, question: Question) -> Turn:
    return await client.ask(_body(config, question), config.timeout)


def _body(config: JudgeConfig, question: Question) -> dict[str, Any]:
    form = {"name": "judgement", "strict": True, "schema": question.schema}
    return chat_body(
        config,
        question.instructions,
        question.data,
        max_completion_tokens=config.max_reply_tokens,
        response_format={"type": "json_schema", "json_schema": form},
    )
