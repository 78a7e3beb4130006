"""Adds the agent's packages, which are at the repository's root, to its wheel and its sdist.

Symbolic links would do the same, but a checkout on Windows turns them into text files.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AgentPackages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError(
                "deploy/agent cannot be installed as editable: leave out -e, or use it on the "
                "repository's root"
            )
        here = Path(self.root).resolve()
        in_sdist = (here / "PKG-INFO").exists()
        source = here if in_sdist else here.parent.parent
        for name in self.config["packages"]:
            if not (source / name).is_dir():
                raise FileNotFoundError(
                    f"{source / name} is missing: deploy/agent needs the repository around it. "
                    "To carry it elsewhere, build a wheel first."
                )
            build_data["force_include"][str(source / name)] = name
        if self.target_name == "sdist":
            build_data["force_include"][str(source / "LICENSE")] = "LICENSE"
        elif not in_sdist:  # in an sdist, hatchling finds the licence by itself
            build_data["extra_metadata"][str(source / "LICENSE")] = "licenses/LICENSE"
