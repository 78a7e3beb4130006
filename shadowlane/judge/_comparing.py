"""Puts a pair to the judge in both orders, unnamed, and reads what it says."""

from collections.abc import Mapping, Sequence

from shadow_core.config.policy import Policy
from shadow_core.run import Turn
from shadow_store.stored import StoredComparison
from shadowlane.judge import _questions as questions
from shadowlane.judge._questions import Question
from shadowlane.judge._writer import Writer, is_sampled
from shadowlane.judge.config import JudgeConfig
from shadowlane.review.labels.continuations import continuations
from shadowlane.review.labels.records import JudgeReason

ENOUGH = 300  # pairs, after which a judge whose check is decided sees only judge.sample of them


def has_enough(said: Mapping[str, int]) -> bool:
    return sum(times for result, times in said.items() if result != "unknown") >= ENOUGH


def still_wanted(ids: Sequence[str], config: JudgeConfig) -> list[str]:
    return [id for id in ids if is_sampled(id, config.sample)]


def questions_about(stored: StoredComparison, writer: Writer, policy: Policy) -> list[Question]:
    """With the primary first, and then second."""
    request = writer.request_text(stored.request.body or stored.request.target)
    primary, candidate = map(writer.continuation, continuations(stored.comparison, policy))
    about = writer.config.criteria, request
    return [
        questions.compare_question(*about, primary, candidate),
        questions.compare_question(*about, candidate, primary),
    ]


def read_comparison(turns: Sequence[Turn], config: JudgeConfig) -> JudgeReason:
    """If it is `unknown`, its reason says what went wrong."""
    first, second = (questions.read_reply("" if turn.error else turn.text) for turn in turns)
    judged = questions.preference(questions.choice_in(first), questions.choice_in(second))
    reason = trouble_in(turns, config) if judged == "unknown" else questions.reason_in(first)
    return JudgeReason(config.model, judged, reason)


def trouble_in(turns: Sequence[Turn], config: JudgeConfig) -> str:
    """Of turns that gave nothing usable."""
    message = next((turn.error for turn in turns if turn.error), None)
    if message is None:
        return "its reply is not the JSON that was asked for"
    for value in config.headers.values():  # some servers quote the key that they refuse
        if len(key := value.rpartition(" ")[2]) >= 8:
            message = message.replace(key, "[secret]")
    return " ".join(message.split())[:300]
