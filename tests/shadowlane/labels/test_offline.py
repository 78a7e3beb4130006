"""The judge and the terminal's blind review, in `compare`."""

import json

import pytest
from typer.testing import CliRunner

from dryrun.testing import Reply, ScriptedModel
from shadow_core import ShadowlaneError
from shadowlane.cli import build_app
from shadowlane.review.labels.offline import LabelsFile
from tests.shadowlane.judge.judges import data_of, fair


@pytest.fixture
def compare(tmp_path):
    def write(name, answer):
        lines = (
            {"id": f"c{n}", "messages": [{"role": "user", "content": f"Ask {n}"}, answer]}
            for n in range(120)
        )
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return str(tmp_path / name)

    old = write("old.jsonl", {"role": "assistant", "content": "That is right."})
    new = write("new.jsonl", {"role": "assistant", "content": "Sadly, all of it is wrong."})

    def run(*options, keys=None, **config):
        config["gate"] = {"min_compared": 100, "limits": {"errors": 0.2, "runaways": 0.2}}
        (path := tmp_path / "shadowlane.yaml").write_text(json.dumps(config))
        arguments = ["compare", old, new, "--control", old, "-c", str(path), "--json", *options]
        result = CliRunner().invoke(build_app(), arguments, input=keys, catch_exceptions=False)
        return json.loads(result.stdout)

    return run


def test_labels_given_in_the_terminal_decide_and_are_kept(compare, tmp_path):
    file = tmp_path / "labels.jsonl"
    assert compare()["verdict"] == "wait"
    keys = "a\nu\nn\nboth are fine\ns\n" + "s\n" * 19 + "q\n"
    assert compare("--label", "--labels", str(file), keys=keys)["verdict"] == "wait"
    labels = [*LabelsFile(file).labels.values()]
    assert ({each.candidate_is for each in labels}, len(labels)) == ({"same"}, 20)
    assert labels[0].note == "both are fine"
    assert compare("--label", "--labels", str(file), keys="s\n" * 30)["verdict"] == "pass"
    assert compare("--labels", str(file))["verdict"] == "pass"


def test_a_damaged_file_of_labels_is_named_with_its_line(tmp_path):
    (file := tmp_path / "labels.jsonl").write_text("\n{")
    with pytest.raises(ShadowlaneError, match=r"labels\.jsonl, line 2"):
        LabelsFile(file)


def test_a_configured_judge_gates_and_gives_its_reasons(compare):
    with ScriptedModel(default=lambda p: fair(p) if "request" in data_of(p) else "{}") as model:
        judge = {"url": f"{model.url}/v1", "model": "scripted"}
        report = compare("--accept", "answers", judge=judge)
        assert (report["verdict"], "the judge finds" in report["reason"]) == ("fail", True)
        assert report["comparisons"][0]["judge"]["reason"] == "scripted"
        assert compare("--accept", "answers", "--no-judge", judge=judge)["verdict"] == "pass"


def test_a_judge_that_refuses_is_named_and_soon_left_alone(compare):
    with ScriptedModel(default=Reply(status=401)) as model:
        report = compare("--accept", "answers", judge={"url": model.url, "model": "scripted"})
        assert model.calls < 30
    assert (report["verdict"], "is not working" in report["reason"]) == ("wait", True)
