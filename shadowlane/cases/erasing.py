"""Erases the cases that were exported from a conversation, and what their runs reported."""

from pathlib import Path

from shadow_core.cases.files import load_case
from shadow_core.errors import ShadowlaneError
from shadow_core.text import read_text
from shadow_store.erasing import Erasure
from shadowlane.cases.store import CaseResults
from shadowlane.config import Config, Store


def from_files(config: Config, erasure: Erasure) -> None:
    smoke = map(Path, config.smoke.cases if config.smoke else ())
    marks = [erasure.conversation, *erasure.requests]
    for given in dict.fromkeys([*erasure.case_paths, *smoke]):
        for path in [given] if given.is_file() else sorted(given.rglob("*")):
            try:
                if path.suffix.lower() == ".zip":
                    erasure.failures.append(f"{path}: cases in a zip file are not searched")
                elif path.suffix.lower() in (".yaml", ".yml") and path.is_file():
                    text = read_text(path)
                    if any(mark in text for mark in marks):
                        _erase(path, given, erasure)
            except (ShadowlaneError, OSError) as error:
                erasure.failures.append(str(error))


def _erase(path: Path, folder: Path, erasure: Erasure) -> None:
    """Only a file that says it was exported from the conversation is deleted."""
    name = path.stem if path == folder else path.relative_to(folder).with_suffix("").as_posix()
    case = load_case(path, name)
    is_its = case.source.get("conversation") == erasure.conversation
    if is_its or case.source.get("comparison") in erasure.requests:
        path.unlink()
        erasure.cases.add(case.name or name)
        erasure.erased["exported case"] += 1


async def from_redis(store: Store, erasure: Erasure) -> None:
    """A case's problems quote its arguments."""
    await CaseResults(store.link).forget(erasure.cases)
