"""A feature's template as a file that needs no server, script or network."""

from typing import Any

from shadowlane.console._render import FILE_POLICY, render
from shadowlane.console._report import MAX_COMPARISON_BYTES as MAX_COMPARISON_BYTES


def render_file(template: str, **values: Any) -> str:
    return render(template, policy=FILE_POLICY, **values)
