"""`shadowlane demo`: sends traffic until there is a verdict, and tells what happened."""

import random
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from rich.console import Console

from shadow_core._errors import ShadowlaneError
from shadowlane._cli._hub_client import HubClient
from shadowlane._demo import _orders
from shadowlane._demo._stage import PRIMARY_VERSION, Stage
from shadowlane._demo._traffic import talk
from shadowlane._reports import Format, Report, show

_CUSTOMERS_AT_ONCE = 4
_ROUND = 40  # conversations between two looks at the verdict
_PLAIN_PROGRESS_SECONDS = 5
_INTERRUPTED = 130

out = Console(markup=False, highlight=False, soft_wrap=True)


def run_demo(good: bool, exit_after: bool, model_url: str | None, model: str, most: int) -> int:
    """The exit status: that of `check` with `exit_after`, and otherwise 0 once stopped."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    version, prompt = ("v2-good", "friendly") if good else ("v2-bad", "hasty")
    status = _INTERRUPTED
    try:
        with (
            tempfile.TemporaryDirectory(prefix="shadowlane-demo-") as folder,
            Stage(Path(folder), model_url, model) as stage,
        ):
            which = "a scripted model" if stage.scripted else f"{model} at {model_url}"
            out.print(f"Starting a support agent on {which}:")
            out.print(f"primary and control {PRIMARY_VERSION}, candidate {version}.")
            stage.start(version, prompt, {})
            out.print(f"Console: {stage.url('hub')}\nGateway: {stage.url('gateway')}/chat\n")
            with Shoppers(stage) as shoppers:
                report = shoppers.until_verdict(most)
                _tell(stage, report)
                if exit_after:
                    return report.verdict.exit_status
                status = 0
                out.print(f"\nThe console stays up at {stage.url('hub')} until Ctrl-C.")
                shoppers.linger()
    except KeyboardInterrupt:
        pass
    return status


def _tell(stage: Stage, report: Report) -> None:
    show(report, Format.table)
    writes = _orders.count_writes(stage.store)
    out.print(f"\nReal writes by the primary, read from the store: {writes.get('live', 0)}")
    out.print(f"Real writes by shadow processes: {writes.get('shadow', 0)}", style="bold")


class Shoppers(ThreadPoolExecutor):
    def __init__(self, stage: Stage) -> None:
        super().__init__(_CUSTOMERS_AT_ONCE)
        self._stage = stage
        self._hub = HubClient(stage.url("hub"))
        self._gateway = httpx.Client(base_url=stage.url("gateway"), timeout=300, trust_env=False)
        self._rng = random.Random()
        self._printed = 0.0

    def send(self, conversations: int) -> None:
        self._stage.check_running()
        try:
            list(self.map(lambda _: talk(self._gateway, self._rng), range(conversations)))
        except httpx.HTTPError as error:
            raise ShadowlaneError(
                f"the demo's agent failed ({type(error).__name__}); if you named a model, check "
                f"--model-url, --model and OPENAI_API_KEY\n{self._stage.log_tail('primary')}"
            ) from None

    def until_verdict(self, most: int) -> Report:
        sent = 0
        with out.status("Sending traffic") as spinner:
            while (report := self._hub.report()).verdict.verdict == "wait":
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
