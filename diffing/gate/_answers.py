"""The hold on answers. A difference in wording is no proof of harm, so it never fails a check."""

from collections.abc import Sequence

from diffing.answers._departures import ANSWERS
from diffing.answers._tally import AnswerTally
from diffing.answers._themes import Theme, themes_of
from diffing.gate._verdict import ReviewItem, TrafficStatus, percent
from shadow_core.config.policy import Policy

_EARLY = 50  # requests, in which any rare signal is likely to be on one side only
_MOST_EXAMPLES = 10
_LIVE_ACTION = "Compare answers blind with `shadowlane label`, or run `shadowlane accept answers`"
_OFFLINE_ACTION = "Compare answers blind with `--label`, or run again with `--accept answers`"
_NO_CONTROL = (
    "with no control, answers were compared only for what one side does more than the other, such "
    "as a word or a length"
)


def note_answers(
    status: TrafficStatus, tally: AnswerTally, policy: Policy, named: Sequence[Theme] = ()
) -> None:
    """Gives `status` the themes, and the item by which they hold a pass.

    Those that a judge `named` only say more about a hold.
    """
    is_early = status.compared < min(_EARLY, policy.gate.min_compared)
    status.themes = themes_of(tally, is_early=is_early)
    status.review = [item for item in status.review if item.key != ANSWERS]
    status.unseen = [line for line in status.unseen if line != _NO_CONTROL]
    differing = tally.signals.get("differs")
    if differing and not tally.controlled:
        status.unseen.append(_NO_CONTROL)
    if not status.themes:
        return
    status.themes += named
    first = status.themes[0]
    examples = dict.fromkeys(id for theme in status.themes for id in theme.examples[:2])
    item = ReviewItem(
        ANSWERS,
        f"the answers have changed: {theme_line(first)}",
        ANSWERS,
        "\n".join([*map(theme_line, status.themes[1:]), "Answers that differ in any way:"]),
        _LIVE_ACTION if status.is_live else _OFFLINE_ACTION,
        [*examples][:_MOST_EXAMPLES],
        parts=[theme.key for theme in status.themes if theme.grave],
    )
    # Themes come and go as evidence grows, so an accept is tied to how many answers differ.
    item.candidate = differing.candidate / tally.conversations if differing else first.candidate
    if differing and tally.controlled:
        item.control = differing.control / tally.conversations
    status.review.append(item)


def theme_line(theme: Theme) -> str:
    control = "" if theme.control is None else f" (control {percent(theme.control)})"
    return f"{theme.title} in {percent(theme.candidate)}{control}"
