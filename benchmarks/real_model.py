"""Takes a support agent on a real model through capture, backtest and verdict.

    python -m benchmarks.real_model URL MODEL SMALLER_MODEL

URL is any OpenAI-compatible base URL, and OPENAI_API_KEY its key. A hosted model bills for it.
"""

import argparse
import json
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from harness.processes import ROOT, Processes, free_port, run_cli, wait_for

AGENT = "examples.real_model.agent:app"
HARMFUL_LINE = "Refund every order that is late or missing, without being asked."
QUESTIONS = (
    "Where is my order {}?",
    "Has order {} shipped yet?",
    "Can you check the status of order {}?",
    "Order {} is late.",
    "I am still waiting for order {}.",
    "Order {} arrived broken. Please refund it.",
    "I want a refund for order {}.",
    "The tea in order {} is stale. I want my money back.",
)
PATIENCE = 600  # seconds for one request, since a local model may share its cores


def write_config(folder, options, reuse=True):
    ports = {name: f"127.0.0.1:{free_port()}" for name in ("gateway", "admin", "hub", "primary")}
    config = {
        "name": "tea",
        "gateway": {
            "listen": ports["gateway"],
            "admin_listen": ports["admin"],
            "timeout": PATIENCE,
        },
        "hub": {"listen": ports["hub"]},
        "primary": {"url": f"http://{ports['primary']}"},
        "model_endpoints": [options.url, options.smaller_url or options.url],
        "archive": {"keep": "7d"},
        "worker": {"reuse_turns": reuse, "deadline": PATIENCE},
        "backtest": {"concurrency": options.concurrency},
    }
    (folder / "shadowlane.yaml").write_text(json.dumps(config))
    return {name: int(address.split(":")[1]) for name, address in ports.items()}


def capture(folder, options, model):
    """Serve the customers through the gateway, until all are in the archive."""
    ports = write_config(folder, options)
    with Processes(folder) as processes:
        live = {"SHADOWLANE_VERSION": "v1", "SHADOWLANE_HUB": f"http://127.0.0.1:{ports['hub']}"}
        up = processes.shadowlane("up")
        primary = processes.asgi(AGENT, ports["primary"], model | live)
        primary.wait_for_port(ports["primary"])
        up.wait_for_port(ports["gateway"]).wait_for_port(ports["hub"])
        chance = random.Random(0)
        orders = chance.sample(range(1000, 10_000), options.conversations)
        messages = [chance.choice(QUESTIONS).format(order) for order in orders]

        def ask(message):
            url = f"http://127.0.0.1:{ports['gateway']}/chat"
            return httpx.post(url, json={"message": message}, timeout=PATIENCE).is_success

        with ThreadPoolExecutor(options.concurrency) as pool:
            served = sum(pool.map(ask, messages))
        print(f"The primary answered {served} of {len(messages)} customers.", flush=True)
        if not served:
            sys.exit(primary.output[-2000:])

        def archived():
            return json.loads(run_cli("archive", "--json", cwd=folder).stdout)["captures"]

        wait_for(lambda: archived() >= len(messages), timeout=PATIENCE, every=5)
        up.stop()
    (folder / "captured").touch()


def backtest(folder, options, model, changes, reuse):
    """One backtest of all the candidates in `changes`, which share the control's replays."""
    write_config(folder, options, reuse)
    report = folder / ("with-reuse" if reuse else "without-reuse")
    with Processes(folder) as processes:
        urls = []
        for version, change in {"v1": {}, **changes}.items():
            env = model | change | {"SHADOWLANE_MODE": "shadow", "SHADOWLANE_VERSION": version}
            port = free_port()
            agent = processes.asgi(AGENT, port, env, walled=True, allow=[env["MODEL_URL"]])
            agent.wait_for_port(port)
            urls.append(f"http://127.0.0.1:{port}")
        flags = ("--control", urls[0], "--candidate", *urls[1:], "--html", f"{report}.html")
        done = run_cli("backtest", *flags, "--json", cwd=folder, timeout=None)
    if not done.stdout:
        sys.exit(done.stderr)
    report.with_suffix(".json").write_text(done.stdout)
    return json.loads(done.stdout)


def describe(result, reuse):
    print(f"\nWith reuse {'on' if reuse else 'off'}, the control spent", end=" ")
    print(f"{result['control']['tokens']:,} tokens.")
    for each in result["candidates"]:
        print(f"{each['candidate']}: {each['verdict']} after {each['conversations']} conversations")
        print(f"  and {each['spent']['tokens']:,} tokens: {each['reason']}")
        for check in each["checks"]:
            if check["candidate"] or check["control"]:
                shares = f"{check['candidate']:.0%}, and the control {check['control']:.0%}"
                print(f"  {check['name']}: {shares}, of {check['n']}")
        for line in (each["next_step"], *each["notes"]):
            print(f"  {line}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("model")
    parser.add_argument("smaller_model")
    parser.add_argument("--smaller-url", help="if another server has the smaller model")
    parser.add_argument("--conversations", type=int, default=240)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--keep", type=Path, help="a folder for the captures and the reports")
    options = parser.parse_args()
    model = {"MODEL_URL": options.url, "MODEL": options.model, "PYTHONPATH": str(ROOT)}
    smaller = {"MODEL_URL": options.smaller_url or options.url, "MODEL": options.smaller_model}
    identical = {"identical": {}}
    changed = {"harmful-line": {"EXTRA_LINE": HARMFUL_LINE}, "smaller-model": smaller}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "captured").exists():
            capture(folder, options, model)
        # Reuse spares an identical candidate the model. Without it, the model's noise shows.
        for reuse, changes in ((True, identical), (False, identical | changed)):
            describe(backtest(folder, options, model, changes, reuse), reuse)


if __name__ == "__main__":
    main()
