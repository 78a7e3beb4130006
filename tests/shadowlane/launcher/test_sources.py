"""Where a launched agent's code and version come from, and what the config takes."""

import re

import pytest

from shadow_core.config.load import parse_yaml
from shadow_core.errors import ConfigError, ShadowlaneError
from shadow_core.replay import Handshake
from shadowlane.config import Config
from shadowlane.launcher._source import at_ref, in_folder
from shadowlane.launcher.agents import launched


def config(text):
    return parse_yaml(f"name: a\nprimary: {{url: 'http://p'}}\n{text}", "c.yaml", Config)


@pytest.mark.slow
def test_a_folders_version_is_its_commit_and_changes_with_its_files(repository, tmp_path):
    commit = repository.commit("one")
    assert in_folder(repository.folder, "candidate").version == commit
    versions = set()
    for text in ("two", "three"):
        (repository.folder / "agent.py").write_text(text)
        versions.add(in_folder(repository.folder, "candidate").version)
    assert [version.partition("+")[0] for version in versions] == [commit] * 2
    assert in_folder(tmp_path, "candidate").version is None


@pytest.mark.slow
def test_a_ref_is_checked_out_as_deep_as_the_folder_and_leaves_the_repository_alone(
    repository, tmp_path
):
    commit = repository.commit("one", "bot/agent.py")
    repository.git("tag", "-am", "release", "v1")
    repository.commit("two", "bot/agent.py")
    before = sorted(repository.folder.rglob("*"))
    source = at_ref(repository.folder / "bot", "v1", tmp_path / "checkout", "control")
    assert (source.version, (source.folder / "agent.py").read_text()) == (commit, "one")
    assert sorted(repository.folder.rglob("*")) == before
    with pytest.raises(ConfigError, match=r"cannot check out 'v2'.* the control: .*no such commit"):
        at_ref(repository.folder, "v2", tmp_path / "checkout", "control")


@pytest.mark.slow
def test_an_agent_that_does_not_start_is_named_with_its_last_words(tmp_path):
    with (
        pytest.raises(ShadowlaneError, match=r"ended with status 3\n  no module on \d+"),
        launched("echo no module on {port}; exit 3", folder=tmp_path),
    ):
        pass


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("candidate: {command: a, url: 'http://c'}", "and not both"),
        ("candidate: {folder: .}", "`folder` needs `command`"),
        ("candidate: {url: 'http://c', ref: main}", "`ref` needs `command`"),
        ("candidate: {headers: {a: b}}", "`url` is required"),
        ("candidate: {command: a, ref: 1.10}", "put it in quotes"),
        ("kind: model\ncandidate: {command: a}", "give a `url` here"),
    ],
)
def test_a_mistake_in_the_config_is_named(text, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        config(text)


@pytest.mark.parametrize(
    ("keys", "version", "build", "stands"),
    [
        ("command: a", "v1", "same", True),
        ("command: a", "abc1234def", "other", True),
        ("command: a, ref: v1", "v1", "other", True),
        ("command: a", "v1", "other", False),
        ("command: a, version: abc1234", "v1", "same", False),
        ("url: 'http://c'", "v1", "same", False),
    ],
)
def test_a_control_that_git_named_may_be_the_primarys_version(keys, version, build, stands):
    control = config(f"control: {{{keys}}}").control
    theirs = Handshake("shadow", "abc1234", "same")
    assert control.stands_for(Handshake("live", version, build), theirs) is stands
