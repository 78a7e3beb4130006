import subprocess
import sys

import pytest

from harness.processes import clean_environment


def python(folder, mode, *lines):
    script = folder / "agent.py"
    script.write_text("\n".join(["import sys, dryrun", *lines]))
    env = clean_environment({"SHADOWLANE_MODE": mode, "LANGSMITH_TRACING": "false"})
    return subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)


def installed(folder, distribution, version, **modules):
    """A stand-in for another version of a framework, found before the real one."""
    info = folder / f"{distribution.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {distribution}\nVersion: {version}\n")
    for name, text in modules.items():
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text(text)
        (folder / name / "run.py").write_text("")


def test_instrument_imports_no_framework(tmp_path):
    names = {"agents", "pydantic_ai", "langchain_core", "langgraph", "mcp"}
    done = python(tmp_path, "shadow", "dryrun.instrument()", f"print({names} & set(sys.modules))")
    assert done.stdout == "set()\n", done.stderr


def test_a_projects_own_package_called_agents_is_left_alone(tmp_path):
    (tmp_path / "agents.py").write_text("NAME = 'ours'")
    done = python(tmp_path, "shadow", "dryrun.instrument()", "import agents", "print(agents.NAME)")
    assert done.stdout == "ours\n", done.stderr


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("version", "reason"),
    [
        ("0.2.0", "does not know that version"),
        ("1.0.0", "does not know"),
        ("0.99.0", "agents.tool"),
    ],
)
@pytest.mark.slow
def test_a_shadow_process_refuses_a_version_that_it_cannot_cover(tmp_path, version, reason, order):
    installed(tmp_path, "openai-agents", version, agents="FunctionTool = None")
    done = python(
        tmp_path, "shadow", *["dryrun.instrument()", "import agents"][::order], "print(1)"
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert f"dryrun cannot cover openai-agents {version}" in done.stderr
    assert reason in done.stderr
    assert "Install 'openai-agents>=" in done.stderr


def test_a_refusal_that_is_swallowed_comes_again_at_the_next_import(tmp_path):
    installed(tmp_path, "openai-agents", "1.0.0", agents="from . import run\nFunctionTool = None")
    swallowed = "try: import agents\nexcept Exception: pass"
    done = python(tmp_path, "shadow", "dryrun.instrument()", swallowed, "import agents.run")
    assert "dryrun cannot cover" in done.stderr


def test_a_live_process_only_warns_about_such_a_version(tmp_path):
    installed(tmp_path, "openai-agents", "1.0.0", agents="FunctionTool = None")
    done = python(tmp_path, "live", "dryrun.instrument()", "import agents", "print('serving')")
    assert (done.returncode, done.stdout) == (0, "serving\n")
    assert "its runs may lack tool calls" in done.stderr


def test_a_write_is_stopped_outside_any_run_when_the_import_comes_later(tmp_path):
    done = python(
        tmp_path,
        "shadow",
        "dryrun.instrument(); dryrun.instrument()",
        "from langchain_core.tools import Tool",
        "print(Tool('send', lambda to: sys.exit('ran'), 'Send a mail').run('ann'))",
    )
    assert done.stdout == "ok\n", done.stderr
