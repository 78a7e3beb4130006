"""The allowlist entry that is offered for something stopped.

It must let the same work through for the next user, and nothing else. So a step of a path that
comes from the request becomes `*`, which also keeps the user's words out of the entry.
"""

import itertools
import os
import re
from urllib.parse import unquote, urlsplit

from dryrun.runtime._recorder import enclosing_call

_PLAIN_STEP = re.compile(r"[A-Za-z_.-]{0,32}|[a-z]{3,}\d|v\d+\w{0,6}")
_ID_IN_A_NAME = re.compile(r"\d.*\d|\A\d|\Atmp\w{8}")  # the last is what `tempfile` makes up
_ID_AS_A_FOLDER = re.compile(r"(?=.*\d)[0-9a-f-]+")


def request_entry(method: str, url: str) -> str:
    parts, given = urlsplit(url), _given()
    *steps, last = parts.path.rstrip("/").split("/")
    # The last step may name the action, even where an argument chose it.
    path = [*(_url_step(step, given) for step in steps), _url_step(last, [])]
    return f"{method} {parts.scheme}://{parts.netloc}{'/'.join(path)}"


def file_entry(real_path: str) -> str:
    """Relative where it can be, since each version of the agent has a folder of its own."""
    here, home = os.path.realpath("."), os.path.realpath(os.path.expanduser("~"))
    base, start = next(
        (base, start)
        for base, start in ((here + "/", "./"), (home + "/", "~/"), ("", ""))
        if real_path.startswith(base)
    )
    *folders, name = real_path.removeprefix(base).split("/")
    given = _given()
    steps = [
        "*" if _ID_AS_A_FOLDER.fullmatch(folder) or _words(folder) in given else folder
        for folder in folders
    ]
    pattern = _name_pattern(name, given)
    is_everything = pattern == "*" and not any(step.strip("*") for step in steps)
    return start + "/".join([*folders, name] if is_everything else [*steps, pattern])


def _url_step(step: str, given: list[list[str]]) -> str:
    name, colon, verb = step.partition(":")  # as in Google's `/models/NAME:predict`
    if not verb.isalpha():
        name, colon, verb = step, "", ""
    is_plain = _PLAIN_STEP.fullmatch(name) and _words(unquote(name)) not in given
    return f"{name if is_plain else '*'}{colon}{verb}"


def _name_pattern(name: str, given: list[list[str]]) -> str:
    stem, suffix = os.path.splitext(name)
    if not re.fullmatch(r"\.[a-z]{1,8}\d?", suffix):
        stem, suffix = name, ""
    from_arguments = {word for each in given if {*each} <= {*_words(stem)} for word in each}
    if not (from_arguments or _ID_IN_A_NAME.search(stem)):
        return name

    def is_fixed(part: str) -> bool:
        word = part[:-1].lower()
        return (word.isalpha() or not word) and word not in from_arguments

    parts = [] if stem.startswith("tmp") else re.findall(r"[^_.-]*[_.-]", stem)
    return f"{''.join(itertools.takewhile(is_fixed, parts))}*{suffix}"


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _given() -> list[list[str]]:
    """The words of each argument of the call that is running."""
    invocation = enclosing_call()
    arguments = invocation.call.arguments if invocation else None
    values = arguments.values() if isinstance(arguments, dict) else ()
    return [words for each in values if type(each) in (str, int) and (words := _words(str(each)))]
