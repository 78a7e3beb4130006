"""What `doctor` says of the judge. It puts one small question to it."""

import contextlib
from collections.abc import AsyncIterator

from shadow_core.errors import ShadowlaneError
from shadow_core.traffic import without_credentials
from shadowlane.config import Config, Store
from shadowlane.judge import _questions as questions
from shadowlane.judge._client import ask, judge_client
from shadowlane.judge._comparing import trouble_in
from shadowlane.judge._writer import Shown
from shadowlane.review.labels.judged import JudgedPairs


async def lines(config: Config) -> AsyncIterator[tuple[str, str, str]]:
    if (judge := config.judge) is None:
        return
    name, answer = f"{judge.model} at {without_credentials(judge.url)}", Shown("", "", "", "Hello.")
    try:
        async with judge_client(judge) as client:
            question = questions.compare_question(judge.criteria, "Hello!", answer, answer)
            turn = await ask(client, judge, question)
    except ShadowlaneError as error:
        yield "problem", "judge", str(error)
        return
    if turn.error or questions.choice_in(questions.read_reply(turn.text)) is None:
        yield "problem", "judge", f"{name} is not working: {trouble_in([turn], judge)}"
        return
    yield "ok", "judge", f"{name} answers"
    trouble = ""
    with contextlib.suppress(ShadowlaneError):  # Redis has a line of its own
        async with Store(config) as store:
            trouble = await JudgedPairs(store.link, judge.digest).trouble()
    if trouble:
        yield "note", "judge", f"the `jobs` role's latest question failed: {trouble}"
