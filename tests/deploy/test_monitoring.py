"""The dashboard, the alerts and the autoscalers' queries, in a real Prometheus."""

import http.client
import json
import math
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml
from harness import BUNDLED, PATIENCE, ROOT, Server, eventually, failure, request
from tools import CHART, daemon, free_ports, render, run

PREFIXES = ["weft_", "vllm:"]
ALERTS = CHART / "files/alerts.yaml"
ALERT_TESTS = Path(__file__).with_name("alerts_test.yaml")
# As Grafana fills them in, with every choice at "All".
VARIABLES = {"$__rate_interval": "1m", "$namespace": ".*", "$job": ".*", "$model": ".*"}

SIGNS_OF_LOAD = [
    "{}e2e_request_latency_seconds_count >= 5",
    "max_over_time({}num_requests_waiting[30s]) > 0",
    "max_over_time({}num_requests_running[30s]) > 0",
]


class Prometheus:
    def __init__(self, port):
        self.port = port
        self.moment = {}

    def get(self, path, **parameters):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        try:
            connection.request("GET", f"{path}?{urlencode(parameters)}")
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def is_ready(self):
        with suppress(ConnectionError):
            return self.get("/-/ready")[0] == 200

    def api(self, path, **parameters):
        status, body = self.get(f"/api/v1/{path}", **parameters)
        assert status == 200, body
        return json.loads(body)["data"]

    def values(self, query):
        for name, value in VARIABLES.items():
            query = query.replace(name, value)
        result = self.api("query", query=query, **self.moment)["result"]
        return [float(series["value"][1]) for series in result]

    def settles_on(self, *conditions):
        """Fixes queries at the last moment that both scrapes have passed, and tests it. On a busy
        machine any scrape may time out, and its series then vanish until the next."""
        self.moment = {}
        for time in self.values("min(timestamp(up))"):
            self.moment = {"time": time}
        return self.moment and self.values("up") == [1, 1] and all(map(self.values, conditions))


def keep_busy(server, stop):
    """With more than the cache holds, prompts that repeat, and bad requests."""
    asked = request(
        temperature=1, text="The old man said " * 8, n=8, max_tokens=48, ignore_eos=True
    )
    while not stop.is_set():
        server.stub.Generate(asked, timeout=PATIENCE)
        failure(lambda: server.generate(n=0))


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        flags = "--kv-cache-tokens", 256, "--admin-port", 0, "--metrics-prefix"
        yield {p: stack.enter_context(Server(BUNDLED, *flags, p)).ready() for p in PREFIXES}


@pytest.fixture(scope="module")
def prometheus(servers, tmp_path_factory):
    """Compose's, after it has scraped both servers under load."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(ALERTS, folder)
    config = yaml.safe_load((ROOT / "deploy/compose/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "1s"}
    targets = [server.addresses["admin"] for server in servers.values()]
    config["scrape_configs"][0]["static_configs"] = [
        {"targets": targets, "labels": {"namespace": "ml"}}
    ]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))

    client = Prometheus(*free_ports(1))
    flags = f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/data"
    address = f"--web.listen-address=127.0.0.1:{client.port}"
    with daemon(folder, "prometheus", *flags, address, until=client.is_ready):
        eventually(client.settles_on)
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            loads = [pool.submit(keep_busy, server, stop) for server in servers.values()]
            try:
                signs = [sign.format(prefix) for sign in SIGNS_OF_LOAD for prefix in PREFIXES]
                eventually(lambda: client.settles_on(*signs))
            finally:
                stop.set()
        for load in loads:
            load.result()
        yield client


def rendered(prefix, scaler="keda"):
    on = {"enabled": True}
    metrics = dict.fromkeys(["serviceMonitor", "prometheusRule", "dashboard"], on)
    return render(
        {
            "metrics": metrics | {"prefix": prefix},
            "autoscaling": {"kind": scaler, "prometheusAddress": "http://prometheus:9090"},
            "inferencePool": on | {"endpointPicker": {"name": "picker"}},
        }
    )


def test_promtool_passes_the_metrics(servers, prometheus):
    run("promtool", "check", "metrics", input=servers["weft_"].get("/metrics", port="admin")[1])


@pytest.mark.parametrize("prefix", PREFIXES)
def test_every_query_of_the_dashboard_has_data(prometheus, prefix):
    (text,) = rendered(prefix)["ConfigMap/weft-dashboard"]["data"].values()
    dashboard = json.loads(text)
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    assert len(targets) > 20
    for target in targets:
        query = target["expr"]
        assert prefix in query or "process_" in query
        values = prometheus.values(query)
        assert values and all(map(math.isfinite, values)), query
        # A gauge may be at zero just then, but every rate saw the load.
        assert "rate(" not in query or max(values) > 0, query
        for label in re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]):
            assert not prometheus.values(f"({query}) and on ({label}) vector(0)"), query

    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert prometheus.values(f"{series} unless on ({label}) vector(0)")


@pytest.mark.parametrize("prefix", PREFIXES)
def test_alerts_autoscalers_and_the_picker_ask_for_series_that_exist(prometheus, prefix):
    objects = rendered(prefix)
    rules = objects["PrometheusRule/weft"]["spec"]["groups"][0]["rules"]
    for rule in rules:
        prometheus.values(rule["expr"])
        selectors = re.findall(r"[\w:]+\{[^}]*\}", rule["expr"])
        assert selectors and all('namespace="ml"' in selector for selector in selectors)
        for selector in selectors:
            assert selector.startswith((prefix, "up{")) and prometheus.values(selector), selector

    for trigger in objects["ScaledObject/weft"]["spec"]["triggers"]:
        query = trigger["metadata"]["query"]
        (mean,) = prometheus.values(query)
        assert prefix in query and mean > 0

    picker = yaml.safe_load(objects["ConfigMap/weft-picker"]["data"]["config.yaml"])
    (engine,) = picker["plugins"][1]["parameters"]["engineConfigs"]
    hpa = rendered(prefix, "hpa")["HorizontalPodAutoscaler/weft"]["spec"]["metrics"]
    names = [name for key, name in engine.items() if key.endswith("Spec")]
    for name in names + [metric["pods"]["metric"]["name"] for metric in hpa]:
        assert name.startswith(prefix) and prometheus.values(name), name


def test_each_alert_fires_when_it_should_and_only_then():
    run("promtool", "test", "rules", ALERT_TESTS)
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    for rule in rules:
        assert f'alertname="{rule["alert"]}"' in ALERT_TESTS.read_text()
        assert rule["annotations"].keys() == {"summary", "action"}
        assert f"`{rule['alert']}`" in (ROOT / "docs/deployment.md").read_text()
