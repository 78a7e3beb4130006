import subprocess
from pathlib import Path

import pytest

AGENT = Path(__file__).with_name("shop_agent.py").read_text()


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        command = "git", *identity, "-C", self.folder, *arguments
        return subprocess.check_output(command, text=True).strip()

    def commit(self, text=AGENT, name="agent.py"):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        self.git("add", name)
        self.git("commit", "-qm", "Change the agent")
        return self.git("rev-parse", "--short", "HEAD")


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "the agent")
