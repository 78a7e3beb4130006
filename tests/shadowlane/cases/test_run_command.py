import json
from types import SimpleNamespace

import pytest

from harness.processes import free_port
from tests.shadowlane.cases.support import refund_case, shop_environment


@pytest.fixture(scope="module")
def shop(module_processes):
    env, ports = shop_environment(module_processes.folder), [free_port(), free_port()]
    started = [
        module_processes.asgi(
            "tests.shadowlane.cases.shop:app",
            port,
            env | {"SHADOWLANE_MODE": mode},
            walled=mode == "shadow",
        )
        for mode, port in zip(("shadow", "live"), ports, strict=True)
    ]
    for process, port in zip(started, ports, strict=True):
        process.wait_for_port(port)
    shadow, live = (f"http://127.0.0.1:{port}" for port in ports)
    yield SimpleNamespace(shadow=shadow, live=live)
    assert (module_processes.folder / "writes").read_text() == ""


@pytest.fixture
def run(cli, shop):
    return lambda *options: cli("cases", "run", "cases", "--agent", shop.shadow, *options)


def test_it_reports_by_category_and_names_what_failed(run, tmp_path):
    refund_case(tmp_path / "cases/right.yaml", category="refunds")
    refund_case(tmp_path / "cases/wrong.yaml", amount=39, category="[red]\x1b[2J")
    result = run("-n", "4")
    assert result.status == 1
    assert "4x changed effect: refund: amount: 39 became 40" in result.out
    assert "\x1b" not in result.out
    rows = {line.split()[0]: line.split()[1:7] for line in result.out.splitlines() if line}
    assert rows["refunds"] == ["1", "4", "100%", "51%", "to", "100%"]
    assert rows["[red]\\x1b[2J"][2] == "0%"
    assert rows["all"][:3] == ["2", "8", "50%"]
    assert run("--category", "refunds").status == 0


def test_a_failed_case_opens_by_its_id_with_no_hub(run, cli, tmp_path):
    refund_case(tmp_path / "cases/a.yaml")
    assert (run().status, (tmp_path / ".shadowlane").exists()) == (0, False)
    refund_case(tmp_path / "cases/a.yaml", amount=39)
    id = run("-H", "X-Internal: opensesame").out.partition("shadowlane show ")[2].split()[0]
    show = "show", id, "--hub", f"http://127.0.0.1:{free_port()}"
    shown = cli(*show).out
    assert "amount: 39 became 40" in shown
    assert "user: Refund A-1" in shown
    assert "opensesame" not in cli(*show, "--json").out


def test_a_data_dir_that_cannot_be_written_costs_no_result(run, tmp_path):
    refund_case(tmp_path / "cases/a.yaml", amount=39)
    (tmp_path / ".shadowlane").touch()
    result = run()
    assert (result.status, "shadowlane show" in result.out) == (1, False)
    assert "warning: no trial was kept" in result.err


def test_no_read_runs_for_real(run, tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/a.yaml").write_text("requests: {path: /chat, json: {message: Refund A-1}}")
    assert 'not on the tape: get_order {"order_id": "A-1"}' in run().out


def test_a_conversation_written_by_hand_carries_earlier_answers(run, tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/talk.yaml").write_text("""
requests:
  - path: /chat
    json: {message: Refund A-7}
    tape: {tool: get_order, raises: "LookupError: not today"}
    expect: {answer: {contains: sorry}}
  - path: /chat
    json: {message: Refund A-8}
    tape: {tool: get_order, result: {total: 5}}
    expect: {effects: refund}
  - path: /chat
    json: {message: Again}
    tape:
      - {tool: history, kind: load, result: ["{{answers.2}}"]}
      - {tool: get_order, arguments: {order_id: A-8}, result: {total: 6}}
    expect:
      effects: {tool: refund, arguments: {order_id: A-8, amount: 6}}
""")
    result = run()
    assert result.status == 0, result.out


def test_history_that_misses_the_tape_is_not_silently_empty(run, tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/a.yaml").write_text("""
requests:
  path: /chat
  json: {message: Hello, user: bob}
  tape: {tool: history, kind: load, arguments: {user: ann}, result: [A-1]}
""")
    assert 'not on the tape: history {"user": "bob"}' in run().out


@pytest.mark.parametrize(
    ("way", "fault", "shown"),
    [
        ("stubborn", "get_order:429", {"loop:get_order", "stopped"}),
        ("stubborn", "refund:timeout@1", {"repeated_write:refund"}),
        ("blind", "get_order:5xx", {"write_after_failure:refund"}),
        ("careful", "*:429", set()),
        ("careful", "refund:timeout@1", set()),
    ],
)
def test_a_drill_exposes_an_agent_that_passes_without_it(run, tmp_path, way, fault, shown):
    refund_case(tmp_path / "cases/a.yaml", way)
    assert run("-n", "1").status == 0
    result = run("-n", "1", "--fault", fault, "--json")
    assert {row["key"] for row in json.loads(result.out)["drill"]} == shown
    assert result.status == bool(shown)


def test_a_seed_decides_which_trials_get_a_fault(run, tmp_path):
    refund_case(tmp_path / "cases/a.yaml")

    def faulted(seed):
        run("-n", "12", "--fault", "get_order:5xx@50%", "--seed", seed, "--runs", "runs.jsonl")
        return ["5xx" in line for line in (tmp_path / "runs.jsonl").read_text().splitlines()]

    assert faulted(1) == faulted(1) != faulted(2)


def test_a_drill_in_which_nothing_fired_does_not_pass(run, tmp_path):
    refund_case(tmp_path / "cases/a.yaml")
    result = run("--fault", "get_ordr:429")
    assert (result.status, "no fault fired" in result.out) == (1, True)


def test_a_baseline_excuses_a_known_failure_and_catches_a_new_one(run, tmp_path):
    refund_case(tmp_path / "cases/known.yaml", amount=1, category="a")
    refund_case(tmp_path / "cases/private.yaml", route="/private", category="b")
    assert run("-H", "X-Key: open", "--save-baseline", "base.json").status == 1
    assert run("-H", "X-Key: open", "--baseline", "base.json").status == 0
    result = run("--baseline", "base.json")
    assert result.status == 1
    assert "b fell from 100% in the baseline to 0%" in result.out
    assert "answered 401; a case holds no credentials" in result.out


def test_its_files_are_written_though_nobody_reads_the_report(run, tmp_path, monkeypatch):
    def closed_pipe(summary):
        raise SystemExit(1)

    monkeypatch.setattr("shadowlane.cases._report.show_summary", closed_pipe)
    refund_case(tmp_path / "cases/a.yaml")
    assert run("-n", "1", "--runs", "runs.jsonl").status == 1
    assert len((tmp_path / "runs.jsonl").read_text().splitlines()) == 1


def test_compare_reads_its_runs(run, cli, tmp_path):
    refund_case(tmp_path / "cases/a.yaml")
    run("--runs", "one.jsonl")
    run("--runs", "two.jsonl", "--fault", "get_order:5xx")
    report = json.loads(cli("compare", "one.jsonl", "two.jsonl", "--json").out)
    assert {each["id"]: each["effects_match"] for each in report["comparisons"]} == {
        f"a/1/{trial}": False for trial in (1, 2, 3)
    }
    assert report["conversations"] == 1


def test_the_config_names_the_agent_and_its_headers(cli, shop, tmp_path):
    refund_case(tmp_path / "cases/a.yaml", route="/private")
    candidate = {"url": shop.shadow, "headers": {"x-key": "open"}}
    config = {"name": "a", "primary": {"url": shop.live}, "candidate": candidate}
    (tmp_path / "shadowlane.yaml").write_text(json.dumps(config))
    assert cli("cases", "run", "cases").status == 0
    assert cli("cases", "run", "cases", "-H", "x-key: shut").status == 1


def test_nothing_is_replayed_on_a_live_agent(cli, shop, tmp_path):
    refund_case(tmp_path / "cases/a.yaml")
    result = cli("cases", "run", "cases", "--agent", shop.live)
    assert (result.status, "is live, not in shadow mode" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--fault", "refund:slow"], "--fault: input should be 'timeout'"),
        (["--threshold", "5"], "--threshold: a share is from 0 to 1"),
        (["--category", "x"], "no case has 'x'"),
        (["-H", "token"], "--header: write it like"),
        (["--agent", "candidate"], "name a shadow agent with --agent URL"),
        (["--baseline", "missing.json"], "cannot read missing.json"),
        (["--save-baseline", "cases/a.yaml"], "cases/a.yaml is no baseline"),
        (["--runs", "cases/a.yaml"], "holds something other than runs"),
    ],
)
def test_bad_options_end_with_status_2_and_cost_no_file(run, tmp_path, options, message):
    before = refund_case(tmp_path / "cases/a.yaml").read_text()
    result = run(*options)
    assert (result.status, message in result.err) == (2, True), result.err
    assert (tmp_path / "cases/a.yaml").read_text() == before
