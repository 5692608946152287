"""What can be told from the chart, the Compose file and the workflows alone."""

import json

import pytest
from adapter_files import write_adapter
from collectors import attributes, http_collector
from harness import BUNDLED, ROOT, Server, weft
from tools import CHART, CPU_VALUES, free_ports, render, run, template

COMPOSE = ROOT / "deploy/compose"
VOLUME = {"persistentVolumeClaim": {"claimName": "models"}}
POOL = {"enabled": True, "endpointPicker": {"name": "picker"}}


def test_helm_lint_passes():
    run("helm", "lint", "--strict", CHART, "--set=image.repository=weft,model.name=weft/tiny")


def test_a_dotted_release_makes_valid_names():
    text = run("helm", "template", "qwen2.5", CHART, "--set=image.repository=weft,model.name=a/b")
    assert "name: qwen2-5-weft\n" in text and "qwen2.5-weft" not in text


def test_the_chart_runs_the_image_of_this_version():
    version = weft("--version").stdout.split()[-1]
    for values, tag in [({}, version), (CPU_VALUES, f"{version}-cpu")]:
        container = container_of(values)
        assert container["image"] == f"example.test/weft:{tag}"
    assert "nvidia.com/gpu" not in container["resources"]["limits"]


def test_an_upgrade_leaves_the_count_of_replicas_to_an_autoscaler():
    assert "replicas" not in render({"autoscaling": {"kind": "hpa"}})["Deployment/weft"]["spec"]


def container_of(values):
    return render(values)["Deployment/weft"]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("values", "requested"),
    [
        ({}, "10Gi"),
        (CPU_VALUES, "10Gi"),
        ({"resources": None}, "10Gi"),
        ({"cache": {"ephemeralSize": "50Gi"}}, "50Gi"),
        ({"resources": {"requests": {"ephemeral-storage": "3Gi"}}}, "3Gi"),
        ({"resources": {"limits": {"ephemeral-storage": "3Gi"}}}, None),
        ({"cache": {"createClaim": True}}, None),
        ({"model": {"volume": VOLUME}}, None),
    ],
)
def test_a_pod_that_downloads_to_its_node_requests_the_room(values, requested):
    assert container_of(values)["resources"]["requests"].get("ephemeral-storage") == requested


def test_the_allowed_origins_and_hosts_reach_the_server():
    def flags(values):
        return [flag for flag in container_of(values)["args"] if flag.startswith("--allowed-")]

    assert flags({}) == []
    values = {"allowedOrigins": ["https://a.test", "https://b.test"], "allowedHosts": ["llm.test"]}
    with Server(BUNDLED, *flags(values)) as server:
        assert server.get("/healthz", headers={"Origin": "https://b.test"})[0] == 200
        for host in ["llm.test", "weft", "weft.ml.svc:8000", "weft-headless.ml.svc.cluster.local"]:
            assert server.get("/healthz", headers={"Host": host})[0] == 200
        assert server.get("/healthz", headers={"Host": "other.test"})[0] == 403


def test_the_adapters_reach_the_server(tmp_path):
    write_adapter(tmp_path / "team/sql", seed=0)
    initial = [{"name": "sql", "path": "team/sql"}, {"name": "far", "hubName": "a/b@v1"}]
    adapters = {"initial": initial, "volume": VOLUME, "allowChanges": True, "memoryMiB": 64}
    pod = render({"adapters": adapters})["Deployment/weft"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert {"name": "adapters"} | VOLUME in pod["volumes"]
    (mount,) = [one["mountPath"] for one in container["volumeMounts"] if one["name"] == "adapters"]
    *flags, far = [flag for flag in container["args"] if flag.startswith("--lora")]
    assert far == "--lora=far=a/b@v1" and "--lora-memory=64" in flags
    with Server(BUNDLED, *(flag.replace(mount, str(tmp_path)) for flag in flags)) as server:
        assert [adapter.name for adapter in server.ready().model().adapters] == ["sql"]
        assert server.metric("lora_requests_info", running_lora_adapters="sql", max_lora="256")


@pytest.mark.parametrize("ratio", [0, 1])
def test_tracing_and_the_pages_switch_reach_the_server(ratio):
    with http_collector() as collector:
        tracing = {"endpoint": f"http://127.0.0.1:{collector.port}", "sampleRatio": ratio}
        container = container_of({"tracing": tracing, "page": bool(ratio)})
        flags = [flag for flag in container["args"] if flag.startswith(("--otlp-", "--page"))]
        variables = {one["name"]: one["value"] for one in container["env"]}
        with Server(BUNDLED, *flags, env=variables) as server:
            server.ready().generate()
            assert server.get("/")[0] == (200 if ratio else 404)
    resources = [attributes(export.resource_spans[0].resource) for export in collector.exports]
    assert resources == [{"service.name": "weft"}] * ratio


def test_an_alert_can_be_left_out():
    def alerts(*disabled):
        rule = {"enabled": True, "disabledAlerts": disabled}
        objects = render({"metrics": {"selector": 'job="a"', "prometheusRule": rule}})
        return {r["alert"] for r in objects["PrometheusRule/weft"]["spec"]["groups"][0]["rules"]}

    assert alerts() - alerts("WeftSlowTokens") == {"WeftSlowTokens"}


def test_a_hub_name_may_choose_a_gguf_file():
    name = "owner/model-GGUF:Q4_K_M@main"
    pod = render({"model": {"name": name}})["Deployment/weft"]["spec"]["template"]["spec"]
    assert name in pod["containers"][0]["args"]


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ({"image": {}}, "image.repository"),
        ({"model": {}}, "model.name"),
        ({"model": {"name": "a/b", "volume": VOLUME}}, "exactly one"),
        ({"model": {"name": "a/b", "path": "c"}}, "model.path"),
        ({"model": {"name": "/data/llama"}}, "name"),
        ({"adapters": {"initial": [{"name": "a"}]}}, "hubName"),
        ({"adapters": {"initial": [{"name": "a", "path": "b"}]}}, "adapters.volume"),
        ({"adapters": {"allowChanges": True}}, "adapters.volume"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"device": "auto"}, "device"),
        ({"allowedOrigins": ["chat.example.com"]}, "allowedOrigins"),
        ({"allowedHosts": ["https://llm.example.com"]}, "allowedHosts"),
        ({"ports": {"admin": 8000}}, "must differ"),
        ({"metrics": {"prefix": "my-model_"}}, "prefix"),
        ({"extraArgs": ["--drain-timeout", 600]}, "drainTimeoutSeconds"),
        ({"extraArgs": ["--metrics-prefix=vllm:"]}, "metrics.prefix"),
        ({"tls": {"clientCaSecret": {"name": "ca"}}}, "tls.secretName"),
        ({"cache": {"createClaim": True, "existingClaim": "c"}}, "only one"),
        ({"cache": {"createClaim": True, "accessMode": "ReadWriteOnce"}, "replicas": 2}, "replica"),
        ({"podDisruptionBudget": {"maxUnavailable": 0}}, "maxUnavailable"),
        ({"networkPolicy": {"enabled": True, "clients": []}}, "clients"),
        ({"autoscaling": {"kind": "hpa", "minReplicas": 9}}, "maxReplicas"),
        ({"autoscaling": {"kind": "keda"}}, "prometheusAddress"),
        ({"metrics": {"prometheusRule": {"enabled": True}}}, "metrics.selector"),
        (
            {
                "metrics": {
                    "selector": "a",
                    "prometheusRule": {"enabled": True, "disabledAlerts": ["X"]},
                }
            },
            "no alert",
        ),
        ({"inferencePool": {"enabled": True}}, "endpointPicker.name"),
        ({"inferencePool": POOL, "tls": {"secretName": "tls"}}, "plaintext"),
    ],
)
def test_values_that_cannot_work_are_refused(values, word):
    result = template(values)
    assert result.returncode != 0 and word in result.stderr, result.stderr


def test_the_compose_file_names_real_files_and_flags():
    def services(*files):
        flags = [f"--file={COMPOSE / name}" for name in files]
        config = run("docker-compose", *flags, "config", "--format=json", env={"MODEL": BUNDLED})
        return json.loads(config)["services"]

    assert services("compose.yaml", "gpu.yaml")["weft"]["environment"]["WEFT_DEVICE"] == "cuda"
    plain = services("compose.yaml")
    for service in plain.values():
        for volume in service["volumes"]:
            assert volume["type"] != "bind" or (COMPOSE / volume["source"]).is_file()
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}

    _, *arguments, admin_flag = plain["weft"]["command"]
    scraped = admin_flag.removeprefix("--admin-port=")
    assert f'"weft:{scraped}"' in (COMPOSE / "prometheus.yaml").read_text()
    with Server(*arguments, "--admin-port", *free_ports(1), env=plain["weft"]["environment"]) as s:
        assert "weft_build_info" in s.ready().get("/metrics", port="admin")[1]


def test_actionlint_passes():
    run("actionlint", *(ROOT / ".github/workflows").iterdir())
