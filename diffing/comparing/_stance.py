"""Whether two texts say yes and no to the same thing. It knows only English."""

import re
from collections import defaultdict

_OPPOSITES = {
    "approval": (
        "approv accept grant authoriz authoris eligib qualif allow permit",
        "deny deni reject declin refus ineligib unauthoriz unauthoris disallow disapprov",
    ),
    "confirmation": ("confirm book schedul", "cancel"),
    "success": ("succe", "fail unsucce"),
    "activation": ("activat enabl unlock unblock", "deactivat disabl lock block suspend"),
    "payment": ("paid", "unpaid overdue"),
    "availability": ("availab", "unavailab"),
    "direction": ("increas upgrad", "decreas downgrad reduc"),
}
_STEMS = {
    stem: (topic, side == 0)
    for topic, sides in _OPPOSITES.items()
    for side, stems in enumerate(sides)
    for stem in stems.split()
}
_KNOWN = re.compile("|".join(_STEMS))
_TOKEN = re.compile(r"[a-z]+(?:'t)?|[.,;:!?\n]")
_NEGATION = re.compile(r"not|never|cannot|unable|\w+n't")
_BETWEEN = re.compile(r"be|been|being|to|yet|able|an?|the|get|have|\w+ly")
_ENDING = re.compile(r"(?:ed|ing|e?s|e)$")
_DOUBLED = re.compile(r"(.)(?=\1)")
_CONDITIONS = frozenset(["if", "unless", "whether", "once", "until", "when"])


def _stances(text: str) -> dict[str, set[bool]]:
    """By word or topic: whether it is affirmed, denied, or both. A condition does neither."""
    said: dict[str, set[bool]] = defaultdict(set)
    is_negated = is_condition = False
    for word in _TOKEN.findall(text.casefold().replace("\u2019", "'")):
        if not word[0].isalpha():
            is_negated = is_condition = False
        elif is_condition := is_condition or word in _CONDITIONS:
            continue
        elif _NEGATION.fullmatch(word):
            is_negated = True
        elif known := _KNOWN.match(word):
            topic, is_yes = _STEMS[known[0]]
            said[topic].add(is_yes != is_negated)
            is_negated = False
        elif not _BETWEEN.fullmatch(word):
            said[_ENDING.sub("", _DOUBLED.sub("", word))].add(not is_negated)
            is_negated = False
    return said


def says_the_opposite(one: str, other: str) -> bool:
    ours, theirs = _stances(one), _stances(other)
    return any(not ours[topic] & theirs[topic] for topic in ours.keys() & theirs.keys())
