"""`shadowlane demo`: sends traffic until there is a verdict, and tells what happened."""

import contextlib
import random
import shlex
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx
from rich.console import Console

from shadow_core.errors import ShadowlaneError
from shadowlane._demo import _orders
from shadowlane._demo._backtest import backtest_config, backtest_prompts, wait_for_archive
from shadowlane._demo._canary import canary_config, roll_out
from shadowlane._demo._stage import PRIMARY_VERSION, DemoProcesses
from shadowlane._demo._traffic import talk
from shadowlane.cli.hub_client import HubClient
from shadowlane.verdict.reports import Format, Report, show

_CUSTOMERS_AT_ONCE = 4
_ROUND = 40  # conversations between two looks at the verdict
_PLAIN_PROGRESS_SECONDS = 5
_INTERRUPTED = 130
_PROMPTS = {"good": "friendly", "bad": "hasty", "evasive": "evasive"}
_ENOUGH_FOR_THEMES = 200  # conversations

out = Console(markup=False, highlight=False, soft_wrap=True)


@dataclass
class Plan:
    candidate: str  # a key of _PROMPTS
    good_canary: bool | None  # None: no canary
    exit_after: bool
    model_url: str | None
    model: str
    conversations: int
    port: int


def run_demo(plan: Plan) -> int:
    """The exit status: that of `check` with `exit_after`, and otherwise 0 once stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = _INTERRUPTED
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="shadowlane-demo-") as folder,
        DemoProcesses(Path(folder), plan.model_url, plan.model, plan.port) as stage,
        Shoppers(stage) as shoppers,
    ):
        status = _play(plan, stage, shoppers)
        if not plan.exit_after:
            status = 0
            out.print(f"\nThe console stays up at {stage.url('hub')} until Ctrl-C.")
            shoppers.linger()
    return status


def _play(plan: Plan, stage: DemoProcesses, shoppers: "Shoppers") -> int:
    version, prompt = f"v2-{plan.candidate}", _PROMPTS[plan.candidate]
    which = "a scripted model" if stage.scripted else f"{plan.model} at {plan.model_url}"
    out.print(f"Starting a support agent on {which}:")
    out.print(f"primary and control {PRIMARY_VERSION}, candidate {version}.")
    ending = backtest_config if plan.good_canary is None else canary_config
    stage.start(version, prompt, {"archive": {"keep": "1d"}} | ending(stage))
    out.print(f"Console: {stage.url('hub')}\nGateway: {stage.url('gateway')}/chat\n")
    report = shoppers.until_verdict(plan.conversations, plan.candidate == "evasive")
    _tell(stage, report)
    if report.verdict.verdict == "fail" and report.findings:
        _explain(stage, report.findings[0].finding.key)
    if report.verdict.verdict == "wait" and report.verdict.themes:
        _explain(stage, report.verdict.themes[0].key)
        _show_review(stage)
        return report.verdict.exit_status
    if plan.good_canary is None:
        backtest_prompts(stage, shoppers.send, plan.conversations - shoppers.sent)
        shadow_writes = _orders.count_writes(stage.store).get("shadow", 0)
        out.print(f"\nReal writes by shadow processes, with the backtest: {shadow_writes}")
        out.print("For the right writes and worse answers: shadowlane demo --candidate evasive")
    if plan.good_canary is None or report.verdict.verdict != "pass":
        return report.verdict.exit_status
    return 0 if roll_out(stage, version, plan.good_canary, shoppers.send, plan.conversations) else 1


def _tell(stage: DemoProcesses, report: Report) -> None:
    show(report, Format.table)
    writes = _orders.count_writes(stage.store)
    out.print(f"\nReal writes by the primary, read from the store: {writes.get('live', 0)}")
    out.print(f"Real writes by shadow processes: {writes.get('shadow', 0)}", style="bold")


def _explain(stage: DemoProcesses, key: str) -> None:
    wait_for_archive(HubClient(stage.url("hub")))
    out.print(f"\nWhich change causes that?\n$ shadowlane explain {shlex.quote(key)}")
    stage.run_command("explain", key, "--hub", stage.url("hub"))


def _show_review(stage: DemoProcesses) -> None:
    hub = stage.url("hub")
    out.print(f"\nThe pass waits for a person, on the review page: {hub}/review")
    out.print(f"Choose between its answers and the primary's, blind: {hub}/review/label")


class Shoppers(ThreadPoolExecutor):
    def __init__(self, stage: DemoProcesses) -> None:
        super().__init__(_CUSTOMERS_AT_ONCE)
        self._stage = stage
        self._hub = HubClient(stage.url("hub"))
        self._gateway = httpx.Client(base_url=stage.url("gateway"), timeout=300, trust_env=False)
        self._printed = 0.0
        self.sent = 0  # conversations

    def send(self, conversations: int) -> None:
        self._stage.check_running()
        customers = map(random.Random, range(self.sent, self.sent + conversations))
        self.sent += conversations
        try:
            list(self.map(lambda customer: talk(self._gateway, customer), customers))
        except httpx.HTTPError as error:
            raise ShadowlaneError(
                f"the demo's agent failed ({type(error).__name__}); if you named a model, check "
                f"--model-url, --model and OPENAI_API_KEY\n{self._stage.log_tail('primary')}"
            ) from None

    def until_verdict(self, most: int, ends_at_themes: bool) -> Report:
        sent = 0
        with out.status("Sending traffic") as spinner:
            while (report := self._hub.report()).verdict.verdict == "wait":
                is_enough = report.verdict.conversations >= _ENOUGH_FOR_THEMES
                if ends_at_themes and is_enough and report.verdict.themes:
                    break
                status = self._hub.get("/v1/status")
                pending = status["requests"]["pending"]
                if sent < most and pending < _ROUND:
                    self.send(count := min(_ROUND, most - sent))
                    sent += count
                elif sent >= most and not pending and not status["open_conversations"]:
                    return self._hub.report()
                else:
                    self._stage.check_running()
                    time.sleep(0.25)
                needed = report.verdict.needed
                line = f"{sent} conversations sent, {report.verdict.compared} requests compared"
                line += f", about {needed} more conversations to a verdict" if needed else ""
                spinner.update(line)
                self._print_without_a_terminal(line)
        return report

    def _print_without_a_terminal(self, line: str) -> None:
        if not out.is_terminal and time.monotonic() - self._printed > _PLAIN_PROGRESS_SECONDS:
            self._printed = time.monotonic()
            out.print(line)

    def linger(self) -> None:
        """A trickle keeps the console alive, unless it would spend a real model's tokens."""
        while True:
            self.send(1 if self._stage.scripted else 0)
            time.sleep(1)
