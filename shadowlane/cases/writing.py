"""Puts cases in a folder."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from shadow_core.errors import ShadowlaneError
from shadow_core.text import read_text, write_text
from shadow_store.stored import StoredComparison
from shadowlane.cases._export import CaseFile, export
from shadowlane.config import Config


def cases_of(
    comparisons: Iterable[StoredComparison], config: Config
) -> tuple[list[CaseFile], list[str]]:
    """With the reason for each that cannot be one."""
    files, skipped = [], []
    for stored in {each.id: each for each in comparisons}.values():
        try:
            files.append(export(stored, config))
        except ShadowlaneError as error:
            skipped.append(f"{stored.id} cannot be a case: {error}")
    return files, skipped


def write_cases(
    files: Iterable[CaseFile],
    skipped: Sequence[str],
    to: Path,
    force: bool,
    say: Callable[[str, str], None],
    remedy: str = "--force replaces it",
) -> bool:
    """Whether none was left out. `say` takes a line and its colour."""
    complete = not skipped
    for file in files:
        path = to / Path(file.name).name
        if path.exists() and read_text(path) == file.text:
            say(f"unchanged {path}", "")
        elif path.exists() and not force:
            say(f"kept {path}, which differs from the export; {remedy}", "yellow")
            complete = False
        else:
            write_text(path, file.text)
            say(f"wrote {path}", "")
            for note in file.notes:
                say(f"  {note}", "yellow")
    for reason in skipped:
        say(reason, "yellow")
    return complete
