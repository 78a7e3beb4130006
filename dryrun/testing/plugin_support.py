"""What the pytest plugin, `dryrun_pytest`, needs from the test kit. Internal."""

from dryrun.testing._dry_run import HiddenProblems
from dryrun.testing._isolation import writable
from shadow_core.cases.files import load_cases

__all__ = ["HiddenProblems", "load_cases", "writable"]
