import subprocess
import sys

from harness.processes import clean_environment

PLUGIN = "dryrun_pytest"


def run_pytest(folder, *options, env=None):
    """The output of pytest, with our plugin and no other."""
    ended = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", PLUGIN, "-p", "no:cacheprovider", *options],
        cwd=folder,
        env=clean_environment({"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | (env or {})),
        capture_output=True,
        text=True,
        timeout=200,
    )
    return ended.stdout + ended.stderr
