"""What can be measured in one answer, in any language and with no model."""

import functools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Literal, NamedTuple

from shadow_core.record import Json

FactKind = Literal["amount", "id", "link", "address"]

_OPENING = 24  # words, whose order is kept as pairs: a refusal or a claim comes early
_LONGEST_WORD = 40
_LONGEST_REMEMBERED = 64  # characters of a piece

# Scripts that put no spaces between words. Each two characters in a row count as a word there.
_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_UNSPACED = f"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc{_HAN}"
# Vowel signs and accents, which `\w` leaves out.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
_SYMBOLS = "<>+≤≥≠$%£¥\u20a0-\u20c0\u2600-\u27bf\U0001f300-\U0001faff"
_LETTERS = rf"(?:[^\W\d_{_UNSPACED}]|[{_MARKS}])+"
_TOKEN = re.compile(rf"([{_UNSPACED}]+)|({_LETTERS}(?:'{_LETTERS})?|[{_SYMBOLS}])")
_IS_HAN, _IS_UNSPACED = re.compile(f"[{_HAN}]"), re.compile(f"[{_UNSPACED}]")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_FACT = re.compile(
    r"(?P<link>(?:https?://|\bwww\.)[!#-&*-;=?-Z^-z~]{1,2000})"
    r"|(?P<address>(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})"
    r"|\b(?P<ordinal>\d{1,2})(?:st|nd|rd|th)\b"
    r"|(?P<id>(?<![\w-])(?!\d{1,3}(?:-[a-z]{3,20}){1,3}(?![\w-]))"  # not 30-day
    r"(?=[a-z_-]{0,40}\d)(?=[\d_-]{0,40}[a-z])[\w-]{3,200})"
    r"|(?P<amount>(?:(?<![^ ($])-)?\d{1,40}(?:[.,]\d{1,20}){0,6})",
    re.ASCII,
)
_LIST_NUMBER = re.compile(r"^[ \t#*]{0,12}\d{1,2}[.)](?=[ *])", re.MULTILINE)
_DIGITS = re.compile(r"\d{1,40}")
_THOUSANDS = re.compile(r"[.,](?=\d{3}(?!\d))")

# These lists only give a head start to words that would be found anyway, like any others.
_NEGATION = re.compile(
    r"n't\b|\b(?:not|no|never|cannot|nicht|kein\w{0,2}|ne|pas|non|não|nunca|niet|geen|nie|inte|ikke"
    r"|değil|tidak|không|не|нет|لا|لم|لن|לא)\b|[不没沒未无無않없못]|ない|ません|नहीं|ไม่"
)
_APOLOGY = re.compile(
    r"\b(?:sorry|apolog|unable|unfortunately|can(?:no|')t (?:help|assist)|désolé|leider|tut mir"
    r"|lo siento|desculp|dispiace|helaas|przepraszam|üzgünüm|maaf|xin lỗi|извини|к сожалению)"
    r"|آسف|عذر|抱歉|对不起|對不起|申し訳|すみません|죄송|क्षमा|ขออภัย"
)


class Fact(NamedTuple):
    kind: FactKind
    value: str


@dataclass(frozen=True, slots=True)
class AnswerSignals:
    text: str  # without its layout
    words: tuple[str, ...]  # in order and in lower case, without the facts
    phrases: tuple[str, ...]  # pairs of words, from the opening
    facts: tuple[Fact, ...]  # in order
    script: str  # of most letters, such as `latin`; empty if there are none
    negations: int
    apologises: bool


def signals_of(text: str) -> AnswerSignals:
    """The signals of one answer. Give it redacted text if its words will be kept or shown."""
    written, text = " ".join(text.split()), _plain(text)
    words, facts = _read(text)
    spaced = [word for word in words[:_OPENING] if not is_unspaced(word)]
    return AnswerSignals(
        written,
        words,
        tuple(map(" ".join, pairwise(spaced))),
        facts,
        _script(text),
        len(_NEGATION.findall(text)),
        bool(_APOLOGY.search(text)),
    )


class Given:
    """What a run could quote without making it up: its request, and its tools' results."""

    def __init__(self, sources: Json) -> None:
        self.text = json.dumps(sources, ensure_ascii=False, default=str)

    @functools.cached_property
    def _pieces(self) -> list["_Piece"]:
        text = _plain(self.text).replace("\\n", " ").replace("\\t", " ").replace('"', " ")
        return _pieces_of(set(text.split(" ")))

    @functools.cached_property
    def words(self) -> set[str]:
        return {word for piece in self._pieces for word in piece.words}

    @functools.cached_property
    def facts(self) -> set[Fact]:
        """The numbers inside an id or a date count as well."""
        return {fact for piece in self._pieces for fact in piece.facts + piece.numbers}


def facts_of(text: str) -> tuple[Fact, ...]:
    return _read(_plain(text))[1]


def distance(one: AnswerSignals, other: AnswerSignals) -> float:
    """From 0, the same words, to 1, none in common."""
    ours, theirs = set(one.words), set(other.words)
    return len(ours ^ theirs) / len(ours | theirs) if ours or theirs else 0.0


def is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_IS_UNSPACED.match(word))


def _plain(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'").replace("\u2212", "-")
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


class _Piece(NamedTuple):
    """What stands between two spaces. No word or fact spans a space, and most pieces recur."""

    words: tuple[str, ...]
    facts: tuple[Fact, ...]
    numbers: tuple[Fact, ...]


def _read(text: str) -> tuple[tuple[str, ...], tuple[Fact, ...]]:
    words, facts, _ = zip(*_pieces_of(_LIST_NUMBER.sub("", text).split(" ")), strict=True)
    return tuple(chain.from_iterable(words)), tuple(chain.from_iterable(facts))


def _pieces_of(texts: Iterable[str]) -> list[_Piece]:
    return [(_remembered if len(each) <= _LONGEST_REMEMBERED else _piece)(each) for each in texts]


def _piece(text: str) -> _Piece:
    if not (facts := tuple(_facts(text))):
        return _Piece(tuple(_words(text)), (), ())
    numbers = tuple(Fact("amount", each.lstrip("0") or "0") for each in _DIGITS.findall(text))
    return _Piece(tuple(_words(_FACT.sub(" ", text))), facts, numbers)


_remembered = functools.lru_cache(maxsize=2**15)(_piece)


def _words(text: str) -> Iterator[str]:
    for unspaced, word in _TOKEN.findall(text):
        if word:
            yield word[:_LONGEST_WORD]
        else:
            yield from map("".join, pairwise(unspaced)) if unspaced[1:] else [unspaced]
            yield from _IS_HAN.findall(unspaced)


def _facts(text: str) -> Iterator[Fact]:
    for found in _FACT.finditer(text):
        if number := found["amount"] or found["ordinal"]:
            yield Fact("amount", _amount(number))
        else:
            kind: FactKind = "link" if found["link"] else "id" if found["id"] else "address"
            yield Fact(kind, found[0].rstrip(".,;:!?*-_`"))


def _amount(number: str) -> str:
    """One spelling for 1,200.50 and 1.200,5."""
    sign, number = "-" * number.startswith("-"), number.lstrip("-")
    if not number.startswith(("0.", "0,")):
        number = _THOUSANDS.sub("", number)
    whole, _, part = number.replace(",", ".").partition(".")
    return f"{sign}{whole.lstrip('0') or '0'}.{part.rstrip('0')}".rstrip(".")


def _script(text: str) -> str:
    if text.isascii():
        return "latin" if re.search("[a-z]", text) else ""
    letters: Counter[str] = Counter()
    for character, times in Counter(text).items():
        if character.isalpha():
            letters[_script_of(character)] += times
    # One of these characters says as much as several letters, and Japanese mixes three scripts.
    han, kana = letters.pop("cjk", 0), letters.pop("hiragana", 0) + letters.pop("katakana", 0)
    letters["japanese" if kana else "chinese"] = 3 * (han + kana)
    return max(sorted(+letters), key=letters.__getitem__, default="")


@functools.lru_cache(maxsize=8192)
def _script_of(letter: str) -> str:
    return re.split("[ -]", unicodedata.name(letter, "other"))[0].lower()
