import pytest

from harness.processes import run_cli

pytestmark = [pytest.mark.slow, pytest.mark.timeout(450)]

DEMO = ("demo", "--exit", "--port", "7080")  # below the ports that other tests draw


def test_the_demo_fails_the_bad_candidate():
    result = run_cli(*DEMO, timeout=420)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "FAIL: extra refund" in result.stdout
    assert "Caused by the line 'If the customer is upset" in result.stdout
    assert "Real writes by shadow processes: 0" in result.stdout
    for prompt, verdict in (("friendly", "pass"), ("hasty", "fail"), ("wordy", "fail")):
        assert f"(v3-{prompt}): {verdict}" in result.stdout
    assert "Real writes by shadow processes, with the backtest: 0" in result.stdout


def test_the_demo_passes_the_good_candidate():
    result = run_cli(*DEMO, "--candidate", "good", timeout=420)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Real writes by shadow processes: 0" in result.stdout


def test_the_demo_holds_the_candidate_with_worse_answers():
    result = run_cli(*DEMO, "--candidate", "evasive", timeout=420)
    assert result.returncode == 3, result.stdout + result.stderr
    assert "apologises or refuses where the primary does not" in result.stdout
    assert "Caused by the line 'Keep people from asking again" in result.stdout
    assert "/review/label" in result.stdout
