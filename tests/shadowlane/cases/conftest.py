import sys
from types import SimpleNamespace

import pytest

from shadowlane.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command line, in this process and in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["shadowlane", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run
