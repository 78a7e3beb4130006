import json
import signal
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import pytest

from harness.order_traffic import order_batch, order_capture
from harness.processes import free_port, wait_for
from shadow_store.archive import Batch, Filed
from shadowlane.backtest.config import parse_budget
from shadowlane.backtest.window import Window
from tests.shadowlane.backtest.conftest import COMMAND

slow = pytest.mark.slow


def test_a_window_gives_whole_conversations_in_a_seeded_order():
    captures = order_batch(range(30), turns=3).captures

    def order(seed, given):
        return [(each.id, each.conversation, ends) for each, ends in Window("", given, seed)]

    taken = order(1, captures)
    assert taken == order(1, captures[::-1] + captures) != order(2, captures)
    assert [ends for *_, ends in taken] == [False, False, True] * 10
    assert all(len({row[1] for row in taken[at : at + 3]}) == 1 for at in range(0, 30, 3))


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        (5000, (5000, "tokens")),
        ("1.5M", (1.5e6, "tokens")),
        ("200,000 tokens", (2e5, "tokens")),
        ("$0.50", (0.5, "dollars")),
        ("5 USD", (5, "dollars")),
    ],
)
def test_budgets(text, budget):
    assert parse_budget(text) == budget


@pytest.mark.parametrize("text", ["", "0", "-5", "1,5usd", "5 eur", ".50"])
def test_what_is_no_budget(text):
    with pytest.raises(ValueError, match="not a budget"):
        parse_budget(text)


@pytest.mark.slow
def test_a_good_candidate_passes_and_a_bad_one_stops_early(project):
    result = project.configure().capture(600).backtest("good", "double")
    good, double = result["candidates"]
    assert result["verdicts"] == ["pass", "fail"] and result["status"] == 0
    assert double["compared"] < 30 < good["compared"] < 600
    assert double["findings"][0]["key"] == "changed_effect:refund:amount"
    assert "A-" not in json.dumps(result)  # nothing of a user's
    assert result["said"].startswith("Estimate: up to 1,800 replays, 198,000 tokens, $")


@slow
def test_an_archived_answer_is_read_by_the_rules_of_the_day(project):
    captures = [order_capture(number) for number in range(220)]
    for each in captures:
        each.primary.answer = '{"answer": "as other rules read it", "took": 17}'
    project.configure().archive.add(Batch([*map(Filed.of, captures)]))
    result = project.backtest("good", flags=["--html", "report.html"])
    assert result["verdicts"] == ["pass"]
    assert "other rules" not in (project.folder / "report.html").read_text()


@slow
def test_five_candidates_cost_six_replays_and_the_control_is_kept(project, agents):
    five = "good", "double", "forgetful", "wordy", "curious"
    result = project.configure().capture(900, turns=2).backtest(*five)
    assert result["verdicts"] == ["pass", "fail", "fail", "fail", "wait"]
    assert result["by_version"]["curious"]["review"][0]["key"].startswith("extra_call:")
    replays = agents.replays()
    assert set(replays.values()) == {1}
    assert max(Counter(order for _, order in replays).values()) == 6
    assert result["by_version"]["curious"]["off_tape_share"] == 0.5
    assert result["by_version"]["wordy"]["averages"]["tokens"] == 1010

    agents.log.write_text("")
    again = project.backtest("good")
    assert {version for version, _ in agents.replays()} == {"good"}
    assert "used 1 time before, for 5 candidates" in " ".join(again["notes"])
    # Alone, it has the whole error rate.
    assert again["candidates"][0]["compared"] < result["candidates"][0]["compared"]


@slow
def test_todays_control_stands_in_for_an_earlier_primary(project, agents):
    project.configure(control={"url": agents("double")}).capture(400, version="v0")
    result = project.backtest("double", flags=["--seed", "3"])
    assert result["verdicts"] == ["pass"] and result["reference"] == "double"
    assert max(agents.replays().values()) == 2  # once as the candidate, once as the control
    result = project.backtest("good")  # which does what the earlier primary did
    assert result["verdicts"] == ["fail"] and "another primary (v0)" in " ".join(result["notes"])


@slow
def test_noise_is_no_regression_under_an_earlier_primary(project, agents):
    project.configure(control={"url": agents("noisy-1")}).capture(400, version="v0")
    result = project.backtest("noisy-2", "forgetful")
    assert result["verdicts"][0] != "fail" and result["verdicts"][1] == "fail"


@slow
def test_little_or_brief_traffic_waits(project):
    result = project.configure().capture(20).backtest("good", "double")
    assert result["verdicts"] == ["wait", "fail"] and result["status"] == 3
    project.configure(gate={"min_duration": "24h"}).capture(300)
    assert "gate.min_duration" in project.backtest("good")["candidates"][0]["reason"]
    project.archive.add(order_batch(range(300, 400), at=time.time() - 2 * 86400))
    assert project.backtest("good")["verdicts"] == ["pass"]
    assert project.backtest("good", flags=["--since", "1d"])["verdicts"] == ["wait"]


@slow
def test_a_budget_holds_against_a_costly_candidate_and_a_rerun_goes_on(project, agents):
    project.configure().capture(300)
    result = project.backtest("wordy", "good", flags=["--budget", "20k", "--all"])
    spent = [result["control"], *(each["spent"] for each in result["candidates"])]
    assert 18_000 < sum(each["tokens"] for each in spent) <= 20_000
    assert "budget of 20,000 tokens" in result["by_version"]["good"]["reason"]
    assert project.backtest("wordy", "good")["verdicts"] == ["fail", "pass"]
    assert set(agents.replays().values()) == {1}


@slow
@pytest.mark.parametrize("flags", [[], ["--fresh"]], ids=["plain", "fresh"])
def test_ctrl_c_pays_for_nothing_twice(project, agents, processes, flags):
    project.configure().capture(300)
    running = processes.shadowlane("backtest", agents("slow"), "--concurrency", "4", *flags)
    wait_for(lambda: agents.replays().total() > 40)
    running.signal(signal.SIGINT)
    assert running.popen.wait(60) == 130 and "again to resume" in running.output
    assert agents.replays().total() < 400
    result = project.backtest("slow", flags=flags)
    assert result["verdicts"] == ["pass"] and result["candidates"][0]["spent"]["kept"] >= 20
    assert set(agents.replays().values()) == {1}


@slow
def test_every_form_and_groups(project, agents):
    project.configure().capture(60)
    flags = ["--all", "--by", "json:language", "--by", "header:X-Tenant", "--by", "path"]
    groups = project.backtest("german", flags=flags)["candidates"][0]["groups"]
    assert [(each["value"], each["compared"], each["differing"]) for each in groups] == [
        ("de", 15, 15), ("en", 45, 0), ("acme", 60, 15), ("/chat", 60, 15),
    ]  # fmt: skip
    command = "backtest", agents("double"), agents("good"), *flags
    table = project.cli(*command, "--html", "report.html").stdout
    assert "changed_effect:refund:amount" in table and "110 (1.00x)" in table
    assert "missed the tape" in table and "json:language" in table
    page = (project.folder / "report.html").read_text()
    assert page.count('class="verdict ') == 2 and '<article class="view"' in page
    markdown = project.cli(*command, "--format", "markdown").stdout
    assert "| candidate | verdict | compared | tokens | cost | latency |" in markdown
    suites = ElementTree.fromstring(project.cli(*command, "--format", "junit").stdout)
    assert [suite.find("*/failure").get("type") for suite in suites] == ["fail", "wait"]


@slow
def test_a_frozen_window_needs_only_its_key(project, agents, tmp_path_factory):
    project.configure().capture(300)
    assert "Froze 300 captures" in project.cli("archive", "freeze", "week.frozen").stdout
    frozen, key = project.folder / "week.frozen", (project.folder / "data/archive.key").read_text()
    project.folder = tmp_path_factory.mktemp("ci")
    command = "backtest", "--from", frozen, "--candidate", agents("good"), "--control", agents("v1")
    assert "SHADOWLANE_ARCHIVE_KEY is not set" in project.cli(*command).stderr
    wrong = project.cli(*command, SHADOWLANE_ARCHIVE_KEY="another")
    assert wrong.returncode == 2 and "wrong key" in wrong.stderr
    assert project.cli(*command, SHADOWLANE_ARCHIVE_KEY=key).returncode == 0


@slow
def test_erasing_reaches_the_kept_replays(project, agents):
    project.configure().capture(12, turns=3).backtest("good")
    assert "Erased 3 captures" in project.cli("archive", "erase", "chat-1").stdout
    assert project.cli("archive", "erase", "chat-1").returncode == 1
    assert "other.yaml" in project.cli("archive", "-c", "other.yaml", "erase", "chat-2").stderr
    shown = json.loads(project.cli("archive", "--json").stdout)
    assert (shown["captures"], shown["conversations"]) == (9, 3)
    agents.log.write_text("")
    project.capture(12, turns=3).backtest("good")
    assert sorted(order for version, order in agents.replays() if version == "v1") == [
        "A-3", "A-4", "A-5",
    ]  # fmt: skip


@slow
def test_files_that_do_not_open_hold_a_pass(project):
    project.configure().capture(300).archive.add(order_batch(range(300, 400)))
    name = project.archive.files()[1].name
    (project.folder / "data/archive/orders/captures" / name).write_bytes(b"")
    result = project.backtest("good", "double")
    assert result["verdicts"] == ["wait", "fail"] and name in result["candidates"][0]["reason"]
    shown = project.cli("archive")
    assert shown.returncode == 1 and "300 captures" in shown.stdout and name in shown.stderr


@slow
def test_commands_start_behind_the_wall(project):
    def agent(version, **env):
        return {"command": COMMAND, "version": version, "env": env}

    candidates = {"same": agent("v2"), "worse": agent("v3", FLAW="double")}
    project.configure(control=agent("v1"), backtest={"candidates": candidates}).capture(400)
    result = json.loads(project.cli("backtest", "--json").stdout)
    verdicts = {each["name"]: each["verdict"] for each in result["candidates"]}
    assert verdicts == {"same": "pass", "worse": "fail"}


@slow
def test_mistakes_are_named_before_anything_is_spent(project, agents):
    project.configure().capture(5)
    for flags, cause in [
        ([f"http://127.0.0.1:{free_port()}"], "is unreachable"),
        (["localhost:9002"], "give a URL"),
        (["--since", "7"], "write a time ago"),
        (["--until", "2020-01-01"], "no capture in this window"),
        (["--by", "tenant"], "write path, header:NAME"),
        (["--model", "gpt-5"], "is for `kind: model`"),
        (["--ref", "main"], "say how to start"),
    ]:
        done = project.cli("backtest", agents("good"), *flags)
        assert done.returncode == 2 and cause in done.stderr, done.stderr
    assert "up to 10 replays" in project.cli("backtest", agents("good"), "--estimate").stdout
    assert not agents.replays()


class FailingHub(BaseHTTPRequestHandler):
    """It is there when the backtest begins, and takes nothing when it ends."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"name": "orders"}')

    def log_message(self, *_):
        pass


@slow
def test_neither_a_hub_that_fails_nor_a_look_at_an_example_costs_a_replay(project, agents):
    project.configure().capture(12, turns=3)
    command = "backtest", agents("forgetful"), "--all", "--fresh", "--report", "--hub"
    nobody = f"http://127.0.0.1:{free_port()}"
    away = project.cli(*command, nobody)
    assert (away.returncode, agents.replays().total()) == (2, 0)
    assert "Nothing was replayed" in away.stderr
    with HTTPServer(("127.0.0.1", 0), FailingHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        failed = project.cli(*command, f"http://127.0.0.1:{hub.server_port}")
        hub.shutdown()
    assert failed.returncode == 2 and "The replays are kept" in failed.stderr
    id = failed.stdout.partition("missing_effect:refund (12 to 0); examples: ")[2].split()[0]
    shown = project.cli("show", id, "--hub", nobody).stdout
    assert shown.count("[write] [the candidate did not]") == 3
    project.backtest("forgetful", flags=["--all", "--fresh"])
    assert [*agents.replays().values()] == [1] * 24
    project.backtest("forgetful", flags=["--all", "--fresh"])
    assert [*agents.replays().values()] == [2] * 24


@slow
def test_explain_spends_nothing_if_its_default_budget_would_not_reach_an_answer(project):
    captures = [order_capture(number) for number in range(12)]
    for each in captures:
        each.primary.turns[0].input_tokens = 49_990
    project.configure(hub={"listen": f"127.0.0.1:{free_port()}"})
    project.archive.add(Batch([*map(Filed.of, captures)]))
    command = "explain", "changed_effect:refund:amount", "--candidate", project.agents("double")
    done = project.cli(*command)
    assert (done.returncode, "--budget 20M" in done.stderr) == (2, True), done.stderr
    assert not project.agents.replays()
    project.cli(*command, "--budget", "200k")
    assert project.agents.replays()
