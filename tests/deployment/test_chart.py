import base64
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from harness.processes import ROOT
from shadow_core.config.load import parse_yaml
from shadow_store import Store
from shadowlane.config import Config
from tests.deployment.test_redis import publish
from tests.deployment.tools import DEPLOY, output, run

CHART = DEPLOY / "helm" / "shadowlane"
EXAMPLE = DEPLOY / "helm" / "example-values.yaml"
SERVICE_RULES = DEPLOY / "prometheus" / "service.rules.yml"
AGENTS = {"name": "shop", "primary": {"url": "http://p"}, "candidate": {"url": "http://c"}}
LEAST = {
    "config": AGENTS,
    "secret": {"values": {"SHADOWLANE_TOKEN": "t", "REDIS_URL": "redis://r"}},
}


@pytest.fixture(scope="module")
def template(program):
    def render(values, *options):
        command = program("helm"), "template", "shop", CHART, "-n", "agents", *options, "-f", "-"
        return run(*command, input=yaml.safe_dump(values))

    return render


class Release:
    def __init__(self, rendered):
        assert rendered.returncode == 0, rendered.stderr
        self.objects = list(filter(None, yaml.safe_load_all(rendered.stdout)))

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def one(self, kind, suffix=""):
        (found,) = [each for each in self.all(kind) if each["metadata"]["name"].endswith(suffix)]
        return found

    def pod(self, role):
        return self.one("Deployment", role)["spec"]["template"]

    def config(self):
        return parse_yaml(self.one("ConfigMap")["data"]["shadowlane.yaml"], "the chart", Config)


@pytest.fixture(scope="module")
def least(template):
    return Release(template(LEAST))


@pytest.fixture(scope="module")
def most(template):
    pod = {
        "labels": {"team": "ai"},
        "annotations": {"note": "x"},
        "nodeSelector": {"pool": "general"},
        "tolerations": [{"operator": "Exists"}],
        "env": [{"name": "SHADOWLANE_LOG_LEVEL", "value": "debug"}],
        "volumes": [{"name": "cases", "configMap": {"name": "cases"}}],
        "volumeMounts": [{"name": "cases", "mountPath": "/cases"}],
    }
    values = {"pod": pod, "files": {"ca.pem": "a\nb\n"}, "image": {"pullSecrets": [{"name": "s"}]}}
    rules = f"--set-file=prometheusRule.files.service={SERVICE_RULES}"
    return Release(template(values, "-f", EXAMPLE, rules))


@pytest.fixture
def environment(monkeypatch, redis_url):
    monkeypatch.setenv("REDIS_URL", redis_url)
    monkeypatch.setenv("SLACK_WEBHOOK_URL", "http://127.0.0.1:1/hook")


def test_helm_lints_the_chart_and_its_version_is_the_packages(program):
    assert "0 chart(s) failed" in output(program("helm"), "lint", "--strict", CHART, "-f", EXAMPLE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]


@pytest.mark.slow
@pytest.mark.parametrize("version", [(), ("-k", "1.25")], ids=["newest", "oldest"])
def test_every_built_in_object_fits_the_kubernetes_schema(least, most, tmp_path, version):
    custom = ("keda.sh/", "monitoring.coreos.com/")
    built_in = [o for o in least.objects + most.objects if not o["apiVersion"].startswith(custom)]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(built_in))
    validate = Path(sys.executable).with_name("kubernetes-validate")
    said = output(validate, "--strict", *version, tmp_path / "all.yaml")
    assert said.count("INFO") == len(built_in), said


def test_the_config_loads_and_listens_where_the_probes_and_services_look(most, environment):
    config = most.config()
    assert config.worker.tokens_per_day == 50_000_000
    assert config.hub.public_url == "https://shadowlane.example.com"
    listeners = {
        ("gateway", "http"): config.gateway.listen,
        ("gateway", "admin"): config.gateway.admin_listen,
        ("hub", "http"): config.hub.listen,
    }
    assert listeners == {
        (role, port["name"]): f"0.0.0.0:{port['containerPort']}"
        for role in ("gateway", "hub")
        for port in most.pod(role)["spec"]["containers"][0]["ports"]
    }
    served = set()
    for service in (each["spec"] for each in most.all("Service")):
        role = service["selector"]["app.kubernetes.io/component"]
        assert service["selector"].items() <= most.pod(role)["metadata"]["labels"].items()
        served |= {(role, port["targetPort"]) for port in service["ports"]}
    assert served == {*listeners, ("candidate", "http"), ("control", "http")}


def test_a_model_config_can_turn_its_control_off(template, environment):
    config = AGENTS | {"kind": "model", "control": None}
    assert Release(template(LEAST | {"config": config})).config().control is None


def test_every_role_has_probes_resources_no_privileges_and_time_to_drain(least, environment):
    config = least.config()
    for role in ("gateway", "worker", "jobs", "hub"):
        pod = least.pod(role)["spec"]
        (container,) = pod["containers"]
        assert container["args"] == [role]
        assert {"startupProbe", "livenessProbe"} <= set(container)
        assert set(container["resources"]) == {"requests", "limits"}
        assert pod["securityContext"]["runAsNonRoot"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        drain = max(config.worker.drain, config.gateway.drain + config.gateway.flush)
        assert pod["terminationGracePeriodSeconds"] > drain + 5
        assert config.gateway.drain == 600


def test_secrets_stay_in_the_secret_and_a_change_restarts_the_pods(template, least):
    values = {"SHADOWLANE_TOKEN": "hunter2", "REDIS_URL": "rediss://:hunter2@r"}
    changed = Release(template(LEAST | {"secret": {"values": values}}))
    assert "hunter2" not in str(changed.objects)
    assert base64.b64decode(changed.one("Secret")["data"]["SHADOWLANE_TOKEN"]) == b"hunter2"
    assert changed.pod("hub")["metadata"] != least.pod("hub")["metadata"]


def test_the_service_monitor_scrapes_both_roles_and_the_hub_with_the_token(most):
    ports = {
        port["name"]: service["metadata"]["name"]
        for service in most.all("Service")
        for port in service["spec"]["ports"]
    }
    scraped = {
        ports[endpoint["port"]]: endpoint.get("authorization")
        for endpoint in most.one("ServiceMonitor")["spec"]["endpoints"]
    }
    assert scraped == {
        "shadowlane-shop-gateway-admin": None,
        "shadowlane-shop-hub": {"credentials": {"name": "shadowlane", "key": "SHADOWLANE_TOKEN"}},
    }
    assert most.one("PrometheusRule")["spec"] == yaml.safe_load(SERVICE_RULES.read_text())


async def test_keda_scales_workers_on_the_requests_that_are_not_yet_settled(most, environment):
    scaled = most.one("ScaledObject")["spec"]
    (trigger,) = scaled["triggers"]
    worker = most.one("Deployment", scaled["scaleTargetRef"]["name"])
    assert "replicas" not in worker["spec"]
    assert "consumerGroup" not in trigger["metadata"]
    assert most.one("TriggerAuthentication", trigger["authenticationRef"]["name"])
    async with Store(most.config()) as store:
        await store.backlog.ensure_group()
        for sequence in range(5):
            await publish(store, sequence)
        settled, _ = await store.backlog.take("worker", 2, 0)
        await store.backlog.skip(settled, "paused")
        assert await store.link.redis.xlen(trigger["metadata"]["stream"]) == 4


def test_keda_follows_sentinel(template):
    keda = {"enabled": True, "address": "a:26379,b:26379", "sentinelMaster": "main"}
    (trigger,) = Release(template(LEAST | {"keda": keda})).one("ScaledObject")["spec"]["triggers"]
    assert trigger["type"] == "redis-sentinel-streams"
    assert trigger["metadata"]["addresses"] == "a:26379,b:26379"


def test_the_network_policy_confines_only_labelled_pods_to_dns_and_what_is_listed(least, most):
    policy = least.one("NetworkPolicy")["spec"]
    assert policy["podSelector"] == {"matchLabels": {"shadowlane/shadow": "shop"}}
    assert {port["port"] for rule in policy["egress"] for port in rule["ports"]} == {53}
    ((source,),) = [rule["from"] for rule in policy["ingress"]]
    labels = least.pod("worker")["metadata"]["labels"]
    assert source["podSelector"]["matchLabels"].items() <= labels.items()
    assert "worker" in source["podSelector"]["matchExpressions"][0]["values"]
    assert len(most.one("NetworkPolicy")["spec"]["egress"]) == 3


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"config": {"name": "shop"}}, "primary"),
        ({"secret": {}}, "set secret.values.SHADOWLANE_TOKEN"),
        ({"config": AGENTS | {"redis_url": "redis://r"}}, "give REDIS_URL in the secret"),
        ({"keda": {"enabled": True}}, "keda.address"),
        ({"networkPolicy": {"egres": []}}, "egres"),
    ],
)
def test_a_mistake_in_the_values_stops_the_install(template, values, said):
    refused = template(LEAST | values)
    assert refused.returncode
    assert said in refused.stderr


def test_shadow_agents_run_behind_the_wall_and_are_named_in_the_config(template, monkeypatch):
    monkeypatch.setenv("REDIS_URL", "redis://r")
    agent = {"image": "shop:v2", "version": "v2", "command": ["serve", "--port={port}"]}
    config = AGENTS | {"wall": {"allow": ["cache:11211"]}}
    release = Release(template(LEAST | {"config": config, "shadows": {"control": agent}}))
    pod = release.pod("control")
    [container] = pod["spec"]["containers"]
    assert [*container["command"], *container["args"]] == [
        *("python", "-m", "dryrun.wall", "--allow=cache:11211", "--", "serve", "--port=8000")
    ]
    assert pod["metadata"]["labels"]["shadowlane/shadow"] == "shop"
    assert release.config().control.url == "http://shadowlane-shop-control:8000"
    assert release.one("Service", "shadowlane-shop-control")["spec"]["ports"][0]["port"] == 8000


def test_a_shadow_is_not_root_has_a_memory_limit_and_none_of_the_roles_rights(template):
    agent = {"image": "shop:v2", "version": "v2", "command": ["serve"]}
    larger = {"resources": {"requests": {"memory": "3Gi"}}, "runAsUser": 1000680000}
    rights = {"eks.amazonaws.com/role-arn": "archive"}
    values = {"shadows": {"candidate": agent | larger, "control": agent}}
    release = Release(template(LEAST | values | {"serviceAccountAnnotations": {"roles": rights}}))
    accounts = {o["metadata"]["name"]: o["metadata"] for o in release.all("ServiceAccount")}
    assert accounts[release.pod("worker")["spec"]["serviceAccountName"]]["annotations"] == rights
    for side, memory, user in (("candidate", "3Gi", 1000680000), ("control", "2Gi", 10001)):
        pod = release.pod(side)["spec"]
        assert "annotations" not in accounts[pod["serviceAccountName"]]
        assert pod["securityContext"].items() >= {"runAsNonRoot": True, "runAsUser": user}.items()
        assert pod["containers"][0]["resources"]["limits"] == {"memory": memory}
