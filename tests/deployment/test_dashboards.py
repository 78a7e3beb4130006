import json
import math
import random
import re
import time
from dataclasses import dataclass, replace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dashboards.generate import FOLDER, documents
from diffing import Verdict
from dryrun.testing import ScriptedModel
from harness.processes import ROOT, free_port, wait_for
from harness.service import Service
from shadowlane._demo import _orders
from shadowlane._demo._model import reply_to
from shadowlane._demo._prompts import HASTE
from shadowlane._demo._traffic import talk
from shadowlane.backtest.results import BacktestResult, CandidateResult, WindowFacts
from tests.deployment.tools import DEPLOY, output
from tests.shadowlane.alerts.rig import Inbox, receiver
from tests.shadowlane.judge.judges import fair

BOARDS = [json.loads(path.read_text("utf-8")) for path in sorted(FOLDER.glob("*.json"))]
PANELS = [panel for board in BOARDS for panel in board["panels"] if panel["type"] != "row"]
TARGETS = [(panel["title"], target) for panel in PANELS for target in panel["targets"]]
METRICS_PAGE = (ROOT / "docs/reference/metrics.md").read_text()
DOCUMENTED = [
    f"shadowlane_{name}"
    for row in re.findall(r"^\| (`[^|]*)", METRICS_PAGE.partition("## ")[2], re.MULTILINE)
    for name in re.findall(r"`(\w+)`", row)
]
TOKEN = "a-token-for-the-test"


def test_the_json_is_current():
    written = {path: path.read_text("utf-8") for path in FOLDER.glob("*.json")}
    assert written == documents(), "run `python -m dashboards.generate`"


def test_every_query_follows_the_data_source_and_agent_variables():
    for board in BOARDS:
        variables = [each["name"] for each in board["templating"]["list"]]
        assert variables == ["datasource", "agent", "version"]
    for title, target in TARGETS:
        assert target["datasource"]["uid"] == "${datasource}", title
        assert target["expr"].count("shadowlane_") == target["expr"].count('agent="$agent"'), title


def test_panels_fill_their_rows_without_overlapping():
    for board in BOARDS:
        places = [panel["gridPos"] for panel in board["panels"]]
        cells = [
            (x, y)
            for at in places
            for x in range(at["x"], at["x"] + at["w"])
            for y in range(at["y"], at["y"] + at["h"])
        ]
        height = max(y for _, y in cells) + 1
        assert sorted(cells) == [(x, y) for x in range(24) for y in range(height)], board["title"]


def test_hubs_are_joined_with_max_and_gateways_with_sum():
    for title, target in TARGETS:
        expr = target["expr"]
        if "redis_up" not in expr:  # which is each replica's own
            joins = re.findall(r"(\w+)(?: by \([^)]*\) )?\((?:rate\()?shadowlane_(gateway_)?", expr)
            assert len(joins) == expr.count("shadowlane_"), title
            assert all(join == ("sum" if gateway else "max") for join, gateway in joins), title


def test_panels_and_rules_use_only_documented_metrics_and_each_is_listed_once():
    rules = "".join(path.read_text() for path in DEPLOY.glob("prometheus/*.rules.yml"))
    used = re.findall(r"shadowlane_\w+", rules + " ".join(each["expr"] for _, each in TARGETS))
    assert {name.removesuffix("_bucket") for name in used} <= set(DOCUMENTED)
    assert len(DOCUMENTED) == len(set(DOCUMENTED))


def test_compose_mounts_the_dashboards_where_the_provisioning_looks():
    grafana = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["grafana"]
    (provider,) = yaml.safe_load(
        (FOLDER / "provisioning" / "dashboards" / "shadowlane.yaml").read_text()
    )["providers"]
    assert f"../dashboards:{provider['options']['path']}:ro" in grafana["volumes"]


@dataclass
class Scraped:
    service: Service
    prometheus: httpx.Client
    hubs: list
    gateways: list
    started: float

    def values(self, expr, instant=True, instance=".+", version=".*", at=None):
        """By labels, the values that Grafana would be given, less those that are not numbers."""
        variables = {
            'agent="$agent"': f'agent="{self.service.config["name"]}", instance=~"{instance}"',
            "$version": version,
            "$__rate_interval": "20s",
            "$__interval": "2s",
        }
        for name, value in variables.items():
            expr = expr.replace(name, value)
        now = at or time.time()
        when = {"time": now} if instant else {"start": self.started, "end": now, "step": 1}
        path = "/api/v1/query" if instant else "/api/v1/query_range"
        reply = self.prometheus.get(path, params={"query": expr} | when).json()
        assert reply["status"] == "success", (expr, reply)
        found = {
            json.dumps(each["metric"]): [
                float(value)
                for _, value in each.get("values") or [each["value"]]
                if math.isfinite(float(value))
            ]
            for each in reply["data"]["result"]
        }
        return {labels: values for labels, values in found.items() if values}

    def panel(self, title, **options):
        return self.values(next(each["expr"] for name, each in TARGETS if name == title), **options)


def start_prometheus(processes, program, hubs, gateways):
    port, path = free_port(), processes.folder / "prometheus.yml"
    jobs = [
        {"job_name": name, "static_configs": [{"targets": targets}]}
        | {"authorization": {"credentials": TOKEN}}
        for name, targets in (("hub", hubs), ("gateway", gateways))
    ]
    path.write_text(yaml.safe_dump({"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}))
    processes.start(
        program("prometheus"),
        *(f"--config.file={path}", f"--storage.tsdb.path={processes.folder / 'tsdb'}"),
        f"--web.listen-address=127.0.0.1:{port}",
    ).wait_for_port(port)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60)
    wait_for(lambda: client.get("/-/ready").is_success)
    return client


def start_the_demo(processes, model, judge, inbox):
    """Its agent with every feature on, behind two gateways and two hubs."""
    canary_port = free_port()
    service = Service(
        processes,
        token=TOKEN,
        mirror={"conversation": "header:X-Conversation-Id"},
        worker={"tokens_per_day": 10**8},
        tools={"refund": {"kind": "write", "critical": True, "ignore": ["reason"]}},
        alerts={"every": 1, "receivers": [receiver("webhook", inbox.url)]},
        judge={"url": f"{judge.url}/v1", "model": "gpt-4o-mini", "sample": 0.5},
        archive={"keep": "1d", "tidy_every": 1},
        data_dir=str(processes.folder / "data"),
        drills={"share": 0.3, "faults": ["get_order:429"]},
        smoke={"cases": str(processes.folder / "cases"), "every": 10},
        canary={
            "url": f"http://127.0.0.1:{canary_port}",
            "stages": ["50%", "100%"],
            "step_every": 1,
        },
    )
    service.env["SHADOWLANE_ARCHIVE_KEY"] = "ab" * 32
    _orders.create(processes.folder / "shop.db")
    demo = {"DEMO_STORE": str(processes.folder / "shop.db"), "DEMO_MODEL_URL": f"{model.url}/v1"}
    app = "shadowlane._demo._agent:app"
    service.agents(app, demo, candidate={"DEMO_PROMPT": "hasty"})
    live = service.agent_env("candidate") | demo | {"SHADOWLANE_MODE": "live"}
    canary = processes.asgi(app, canary_port, live)
    service.ports |= {name: free_port() for name in ("gateway2", "admin2", "hub2")}
    second = service.write_config(
        gateway={"listen": service.listen("gateway2"), "admin_listen": service.listen("admin2")},
        hub={"listen": service.listen("hub2")},
    )
    others = {f"{name}2": service.role(name, second) for name in ("gateway", "hub")}
    service.start()
    for name, process in others.items():
        process.wait_for_port(service.ports[name])
    canary.wait_for_port(canary_port)
    return service


@pytest.fixture(scope="module")
def scraped(module_processes, program):
    sign_off = " Cheers!"  # gives the candidate a theme for certain

    def reply(prompt):
        said = reply_to(prompt)
        is_signed = said.text and HASTE in prompt.system
        return replace(said, text=said.text + sign_off) if is_signed else said

    with (
        ScriptedModel(default=reply) as model,
        ScriptedModel(default=fair) as judge,
        Inbox() as inbox,
    ):
        service = start_the_demo(module_processes, model, judge, inbox)
        hubs, gateways = ([service.listen(n), service.listen(n + "2")] for n in ("hub", "admin"))
        prometheus = start_prometheus(module_processes, program, hubs, gateways)
        scraped = Scraped(service, prometheus, hubs, gateways, time.time())
        wait_for(lambda: len(scraped.values("up == 1")) == 4, what="the first scrapes")
        clients = [service.client, httpx.Client(base_url=service.url("gateway2"), timeout=120)]
        rng = random.Random(1)

        def send(count):
            for number in range(count):
                talk(clients[number % 2], rng)
                time.sleep(0.05)
            service.settle(1)

        send(40)
        sign_off = ""  # or the canary would be rolled back for it
        latest = service.get("/v1/comparisons", limit=2)["comparisons"]
        assert service.cli("cases", "export", *(each["id"] for each in latest)).returncode == 0
        service.role("jobs")
        tried = [CandidateResult("v3", "", Verdict("wait", "", candidate="v3", compared=40))]
        about = "0123456789ab", time.time(), service.config["name"], "", 1, WindowFacts("archive")
        sent = BacktestResult(*about, tried).to_json()
        service.hub.post("/v1/backtests", content=sent).raise_for_status()
        ran = service.cli("cases", "run", "cases", "-c", service.config_path, "-n", 1, "--report")
        assert ran.returncode in (0, 1), ran.stderr
        service.hub.post("/v1/canary/start", json={"force": True}).raise_for_status()
        send(60)
        yield scraped


@pytest.mark.slow
def test_every_panels_query_returns_data(scraped):
    def empty():
        return [
            f"{title}: {target['expr']}"
            for title, target in TARGETS
            if not scraped.values(target["expr"], target.get("instant", False))
        ]

    deadline = time.monotonic() + 60
    while (missing := empty()) and time.monotonic() < deadline:
        time.sleep(2)
    assert missing == []


@pytest.mark.slow
def test_the_variables_find_the_agent_and_its_versions(scraped):
    name = scraped.service.config["name"]
    found = []
    for variable in BOARDS[0]["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": selector.replace("$agent", name)}
        found.append(scraped.prometheus.get(f"/api/v1/label/{label}/values", params=match).json())
    assert [each["data"] for each in found] == [[name], ["v2"]]
    assert scraped.panel("Compared", version="v2")
    assert not scraped.panel("Compared", version="v3")


@pytest.mark.slow
def test_two_hubs_count_once_and_two_gateways_add_up(scraped):
    def only(values):
        ((value,),) = values.values()
        return value

    compared = scraped.service.verdict()["compared"]
    for hub in scraped.hubs:
        wait_for(lambda hub=hub: only(scraped.panel("Compared", instance=hub)) == compared)
    shown = [only(scraped.panel(title)) for title in ("Compared", "Workers", "Hubs", "Gateways")]
    assert shown == [compared, 1, 2, 2]

    def served(instance):
        values = scraped.panel("Requests", instant=False, instance=instance, at=end)
        return sum(map(sum, values.values()))

    end = time.time() - 3
    each = [served(gateway) for gateway in scraped.gateways]
    assert min(each) > 0
    assert served(".+") == pytest.approx(sum(each))


@pytest.mark.slow
def test_max_never_hides_a_label(scraped):
    """Within one hub, each group that a query joins with max has a single series."""
    for title, target in TARGETS:
        joins = re.findall(r"max( by \([^)]*\) )?\((?:rate\()?(\w+\{[^}]*\})", target["expr"])
        for by, selector in joins:
            crowded = f"count{by}({selector}) > 1"
            assert not scraped.values(crowded, instance=scraped.hubs[0]), title


@pytest.mark.slow
def test_promtool_accepts_the_metrics_and_the_page_lists_exactly_them(scraped, program):
    service, names = scraped.service, set()
    for text in (
        service.hub.get("/metrics").text,
        httpx.get(service.url("admin") + "/metrics").text,
    ):
        output(program("promtool"), "check", "metrics", input=text)
        for family in text_string_to_metric_families(text):
            names.add(family.name + ("_total" if family.type == "counter" else ""))
    names = {name for name in names if not name.startswith("process_")}
    # These have no series until there is something to report.
    occasional = {"conversations_needed", "agent_events", "shadow_unpriced_turns_total"}
    occasional.add("judge_agreement")
    assert names | {f"shadowlane_{name}" for name in occasional} == set(DOCUMENTED)


@pytest.mark.slow
def test_the_command_lists_the_demos_finding_and_every_link_opens(scraped):
    def listed():
        return scraped.service.cli("alerts", "list").stdout

    wait_for(lambda: "critical: v2: extra refund, since" in listed(), every=2)
    alerts = scraped.service.get("/v1/alerts")
    assert alerts["failed"] == []
    for link in {"/canary", *(alert["link"] for alert in alerts["firing"])}:
        page = scraped.service.hub.get(link).raise_for_status()
        assert page.headers["content-type"].startswith("text/html"), link
