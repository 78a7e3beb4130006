"""Runs a backtest for a person: the estimate, progress on standard error, and Ctrl-C."""

import asyncio
import signal
import sys

from rich.console import Console
from rich.live import Live
from rich.text import Text

from shadowlane._money import dollars
from shadowlane.backtest._notes import counted
from shadowlane.backtest.config import SpendLimit
from shadowlane.backtest.results import BacktestResult
from shadowlane.backtest.run import Backtest
from shadowlane.verdict.reports.content import printable

_LOG_SECONDS = 5


def tell(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def estimate_line(backtest: Backtest, budget: SpendLimit | None) -> str:
    estimate, facts = backtest.estimate(), backtest.window.facts

    def spend(replays: int) -> str:
        parts = [counted(replays, "replay")]
        if estimate.tokens_each is not None:
            parts.append(counted(round(replays * estimate.tokens_each), "token"))
        if estimate.cost_each is not None:
            parts.append(dollars(replays * estimate.cost_each))
        return ", ".join(parts)

    line = (
        f"Estimate: up to {spend(estimate.most_replays)} for {counted(facts.captures, 'capture')}"
    )
    if estimate.replays_to_pass < estimate.most_replays:
        line += f"; {spend(estimate.replays_to_pass)} if all pass at the earliest"
    line += ". That is at the primary's spend for each request, and kept replays are free."
    return line + (f" The budget is {budget}." if budget else "")


def _progress(backtest: Backtest) -> str:
    standings, spending = backtest.standings, backtest.spending
    line = (
        f"{backtest.done:,} of {backtest.window.facts.captures:,} captures, "
        f"{sum(each.decided for each in standings)} of {len(standings)} candidates decided, "
        f"{spending.tokens:,} tokens"
    )
    return line + (f", {dollars(spending.cost)}" if spending.cost else "")


async def run_with_progress(backtest: Backtest) -> BacktestResult:
    """Raises CancelledError at a second Ctrl-C."""
    loop, console = asyncio.get_running_loop(), Console(stderr=True)
    running, pressed = asyncio.create_task(backtest.run()), False

    def interrupt() -> None:
        nonlocal pressed
        if pressed:
            running.cancel()
            return
        pressed = True
        backtest.interrupt()
        tell("Waiting for the replays under way, which are paid for. Ctrl-C again drops them.")

    has_warned = False

    def progress() -> str:
        """Also says, once, that the wait will be long: Ctrl-C can still save its cost."""
        nonlocal has_warned
        if not has_warned and (noise := next((s.noise for s in backtest.standings if s.noise), "")):
            has_warned = True
            tell(f"Note: {noise}.")
        return _progress(backtest)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, interrupt)
    try:
        if console.is_terminal:
            with Live(console=console, transient=True, auto_refresh=False) as line:
                while not (await asyncio.wait([running], timeout=0.2))[0]:
                    line.update(Text(progress()), refresh=True)
        else:
            while not (await asyncio.wait([running], timeout=_LOG_SECONDS))[0]:
                tell(progress())
        tell(_progress(backtest))
        return await running
    finally:
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
