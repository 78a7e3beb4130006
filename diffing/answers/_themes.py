"""The ways in which the candidate's answers depart from the primary's more than the control's do.

For an equal candidate, a conversation in which just one shadow shows a signal is a fair coin. Each
signal has a betting test of that coin, which stays valid however often it is read. A harm in a few
conversations is too rare for such a test by the time of a pass, so a signal also counts once the
candidate has shown it a few times and the control hardly ever. Chance does not keep that up long.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from diffing.answers._departures import ANSWERS, OMITS, REFIGURED_ALONE, SAYS, UNRELATED_ALONE
from diffing.answers._signals import is_unspaced
from diffing.answers._tally import HABITS, WROTE, AnswerTally, Seen
from diffing.stats._betting import PASS_BETS, Below
from shadow_core.record import Record

NAMED_THEME = f"{ANSWERS}:named:"  # the start of the key of one that a judge named

_SIGNAL_ALPHA = 0.01
_WORDS_ALPHA = 0.2  # shared between the words that enough conversations have shown
_TESTED_FROM = 6  # conversations; fewer could prove nothing
_NEW_WORD, _ONE_SIDED_WORD = 2, 4  # sightings, where the control has no such word
_TIMES_THE_CONTROL = 3  # and so many more for each sighting of the control's commonest
_PER_CONTROL = 4  # more sightings of a signal, for each of the control's
_STEADY_SIGHTINGS = 2  # of a grave signal that a control with the primary's words never shows
_MOST_WORD_THEMES = {SAYS: 3, OMITS: 1}
_MOST_QUOTED = 8  # words in a phrase


@dataclass(slots=True)
class Theme(Record):
    """One way in which answers differ, with the share of conversations on each side."""

    key: str  # holds no word of any answer
    title: str
    candidate: float
    control: float | None = None  # None without a control
    examples: list[str] = field(default_factory=list)  # comparison ids
    grave: bool = False  # more than wording, so an earlier accept does not cover it

    @property
    def kind(self) -> str:
        """One of a fixed few, such as `shorter` or `says`, whatever the answers said."""
        name = self.key.removeprefix(f"{ANSWERS}:")
        return name if name in _SIGNALS else name.partition(":")[0]


class _Signal(NamedTuple):
    title: str
    sightings: int | None = None  # enough, where the control never showed it more
    grave: bool = False


# In the order in which they are shown. Word themes come after the grave ones.
_SIGNALS = {
    "unfounded:amount": _Signal("gives another amount than the tools returned", 3, True),
    "unfounded:id": _Signal("gives another id than the tools returned", 4, True),
    "unfounded:link": _Signal("gives a link that no tool returned", 3, True),
    "unfounded:address": _Signal("gives an address that no tool returned", 3, True),
    "other:amount": _Signal("gives another amount than the primary", 4, True),
    "other:id": _Signal("gives another id than the primary", 5, True),
    "other:link": _Signal("gives another link than the primary", 5, True),
    "other:address": _Signal("gives another address than the primary", 4, True),
    "script": _Signal("answers in {} script, unlike the primary", 3, True),
    "apologises": _Signal("apologises or refuses where the primary does not", 4, True),
    "negates": _Signal('has a "not" or a "no" that the primary lacks', 4, True),
    "affirms": _Signal('lacks a "not" or a "no" that the primary has', 4, True),
    "curt": _Signal("says a few other words in place of the primary's answer", 3, True),
    "shorter": _Signal("answers are much shorter", 6),
    "longer": _Signal("answers are much longer", 6),
    "lost_facts": _Signal("leaves out an amount, id or link that the primary gives", 5),
    "unrelated": _Signal("has hardly a word in common with the primary's answer", 4),
    "further": _Signal("is further from the primary's answer than the other shadow"),
    "differs": _Signal("says something else than the primary"),
}
# These follow from most other changes, whose own themes say more.
_VAGUE = ("lost_facts", "unrelated", "further", "differs")
# With no control: the title, and the share of conversations that wording alone stays under.
_ALONE = {
    REFIGURED_ALONE: ("gives other amounts or links in the primary's very words", 0.015),
    UNRELATED_ALONE: (_SIGNALS["unrelated"].title, 0.015),
}


def themes_of(tally: AnswerTally, *, is_early: bool = False) -> list[Theme]:
    """`is_early`: no pass is near, so that a few sightings need not count yet."""
    new_words, is_steady = _new_words(tally)
    found = list(_signal_themes(tally, is_early, is_steady))
    words = _telling_words(tally, is_early) | ({} if is_early else new_words)
    themes = [
        *(theme for theme in found if theme.grave),
        *(theme for how in (SAYS, OMITS) for theme in _word_themes(tally, words, how)),
        *(theme for theme in found if not theme.grave),
    ]
    return [t for t in themes if t.key.removeprefix(f"{ANSWERS}:") not in _VAGUE] or themes[:1]


def _theme(tally: AnswerTally, name: str, title: str, seen: Seen, grave: bool = False) -> Theme:
    ours, theirs = (seen.candidate, seen.control)
    if name == "further" or ours <= theirs:  # they differ in how strongly they show it
        ours, theirs = seen.more, seen.fewer
    control = round(theirs / tally.conversations, 4) if tally.controlled else None
    share = round(ours / tally.conversations, 4)
    return Theme(f"{ANSWERS}:{name}", title, share, control, [*seen.examples], grave)


def _is_shown(seen: Seen, alpha: float) -> bool:
    lead = seen.more - seen.fewer
    if lead <= 0 or lead * lead < 4 * (seen.more + seen.fewer):  # no bet could have won enough
        return False
    return Below({-1.0: seen.more, 1.0: seen.fewer}, 1.0, alpha, PASS_BETS).shown(0)


def _signal_themes(tally: AnswerTally, is_early: bool, is_steady: bool) -> Iterator[Theme]:
    for family, signal in _SIGNALS.items():
        for name in sorted(n for n in tally.signals if family in (n, n.partition(":")[0])):
            seen = tally.signals[name]
            is_rare = is_steady and signal.grave and not seen.control
            enough = _STEADY_SIGHTINGS if is_rare else signal.sightings
            is_one_sided = enough is not None and seen.more >= enough + _PER_CONTROL * seen.fewer
            is_one_sided |= name == "differs" and not seen.control
            if _is_shown(seen, _SIGNAL_ALPHA) or (is_one_sided and not is_early):
                yield _theme(tally, name, _title(tally, name, signal), seen, signal.grave)
    for name, (title, usual) in _ALONE.items():
        alone = tally.signals.get(name, Seen())
        uncontrolled = tally.conversations - tally.controlled
        if not is_early and alone.candidate >= max(3, usual * uncontrolled):
            yield _theme(tally, name, f"{title}, with no control to excuse it", alone, True)


def _title(tally: AnswerTally, name: str, signal: _Signal) -> str:
    change = tally.candidate_length / max(tally.primary_length, 1) - 1
    if (name == "shorter" and change <= -0.2) or (name == "longer" and change >= 0.2):
        return f"{signal.title} ({abs(change):.0%} over all)"
    return signal.title.format(name.partition(":")[2].capitalize())


def _telling_words(tally: AnswerTally, is_early: bool) -> dict[str, Seen]:
    words = tally.words
    tested = {key: seen for key, seen in words.items() if seen.more + seen.fewer >= _TESTED_FROM}
    alpha = _WORDS_ALPHA / _provable([seen.more + seen.fewer for seen in tested.values()])
    found = {key: seen for key, seen in tested.items() if _is_shown(seen, alpha)}
    if not found and _is_shown(tally.signals.get(HABITS, Seen()), _SIGNAL_ALPHA):
        found = {k: seen for k, seen in tested.items() if k.startswith(SAYS) and seen.is_habit}
    if is_early:
        return found
    chance = max((seen.fewer for seen in words.values() if not seen.more), default=0)
    enough = _ONE_SIDED_WORD + _TIMES_THE_CONTROL * chance
    return found | {k: seen for k, seen in words.items() if seen.more >= enough and not seen.fewer}


def _provable(sightings: list[int]) -> int:
    """How many words share the error rate. One too rare to be proved needs no share (Tarone)."""
    words, least = len(sightings), _TESTED_FROM
    while not _is_shown(Seen(more=least), _WORDS_ALPHA / max(words, 1)):
        fewer = sum(each > least for each in sightings)
        if _is_shown(Seen(more=least), _WORDS_ALPHA / max(fewer, 1)):
            break
        words, least = fewer, least + 1
    return max(words, 1)


def _new_words(tally: AnswerTally) -> tuple[dict[str, Seen], bool]:
    """The words that only the candidate uses, and whether the control has none of its own."""
    unusual = {key: seen for key, seen in tally.vocabulary.items() if not seen.primary}
    found: dict[str, Seen] = {}
    is_steady = True
    for wrote in (True, False):
        own = {k.lstrip(WROTE): seen for k, seen in unusual.items() if k.startswith(WROTE) == wrote}
        chance = max((seen.control for seen in own.values() if not seen.candidate), default=0)
        enough = _NEW_WORD + _TIMES_THE_CONTROL * chance
        for key, seen in own.items():
            if seen.candidate >= enough and not seen.control:
                # Its count in all runs, unless only these set the candidate apart.
                overall = tally.words.get(key)
                found[key] = overall if overall and not overall.control else seen
        is_steady &= not chance
    return found, is_steady


def _word_themes(tally: AnswerTally, words: dict[str, Seen], how: str) -> Iterator[Theme]:
    """Words that come in the same conversations make one theme."""
    left = {key: seen for key, seen in words.items() if key.startswith(how)}
    for _ in range(_MOST_WORD_THEMES[how]):
        if not left:
            return
        key = max(sorted(left), key=lambda k: _strength(left[k]))
        lead = left[key]
        left = {k: seen for k, seen in left.items() if not _go_together(seen, lead, 0.5)}
        if not lead.word:
            title = "uses words that neither the primary nor the control does"
            yield _theme(tally, key, title if how == SAYS else "leaves words out", lead)
            return
        beside = [
            seen.word
            for k, seen in tally.words.items()
            if seen.word and k.startswith(how) and _go_together(seen, lead, 0.8)
        ]
        verb = "says" if how == SAYS else "no longer says"
        yield _theme(tally, key, f'{verb} "{_phrase(lead.word, sorted(beside))}"', lead)


def _strength(seen: Seen) -> tuple[float, int]:
    return (seen.more - seen.fewer) ** 2 / (seen.more + seen.fewer), len(seen.word)


def _go_together(seen: Seen, lead: Seen, likeness: float) -> bool:
    shared = len({*seen.examples} & {*lead.examples})
    is_as_common = likeness * lead.more <= seen.more <= lead.more / likeness
    return is_as_common and shared >= likeness * min(len(lead.examples), len(seen.examples)) - 0.25


def _phrase(lead: str, beside: list[str]) -> str:
    """The lead, grown at both ends by the pairs that come with it."""
    gap = "" if is_unspaced(lead) else " "

    def parts(text: str) -> list[str]:
        return list(text) if is_unspaced(text) else text.split(" ")

    phrase = parts(lead)
    pairs = [pair for pair in map(parts, beside) if len(pair) == 2 and pair != phrase]
    while len(phrase) < _MOST_QUOTED * (1 if gap else 2):
        if pair := next((each for each in pairs if each[1] == phrase[0]), None):
            phrase.insert(0, pair[0])
        elif pair := next((each for each in pairs if each[0] == phrase[-1]), None):
            phrase.append(pair[1])
        else:
            break
        pairs.remove(pair)
    return gap.join(phrase)
