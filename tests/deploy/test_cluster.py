"""The chart in a real control plane, and its admitted pods on the real binary."""

import shutil
import signal
import ssl
import threading
from contextlib import suppress

import grpc
import mock_hub
import pytest
import yaml
from certificates import issue
from cluster import Namespace, control_plane
from harness import BUNDLED, assert_refused, endless, eventually, failure, pb_grpc, request, weft
from kubelet import Container
from tools import CPU_VALUES, assert_serves_the_bundled_model, free_ports

WEIGHTS = BUNDLED / "model.safetensors"
FROM_VOLUME = {"volume": {"persistentVolumeClaim": {"claimName": "models"}}, "path": "tiny"}


class HaltingHandler(mock_hub.Handler):
    """Wants a token, honours ranges, and holds back the weights' second half until it may go on."""

    def do_GET(self):
        if self.headers["Authorization"] != "Bearer hub-token":
            return self.send_error(401)
        if not self.path.endswith(WEIGHTS.name):
            return super().do_GET()
        whole = WEIGHTS.read_bytes()
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(whole) - 1}/{len(whole)}")
        self.send_header("Content-Length", str(len(whole) - start))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(whole[start : len(whole) // 2])
            self.server.go_on.wait()
            self.wfile.write(whole[max(start, len(whole) // 2) :])


@pytest.fixture
def hub(tmp_path):
    with mock_hub.MockHub(BUNDLED, tmp_path) as mock:
        mock.RequestHandlerClass, mock.go_on, mock.starts = HaltingHandler, threading.Event(), []
        threading.Thread(target=mock.serve_forever, args=(0.02,)).start()
        yield mock
        mock.go_on.set()
        mock.shutdown()


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as path:
        yield path


@pytest.fixture
def namespace(kubeconfig):
    return Namespace(kubeconfig)


def on_loopback():
    ports = dict(zip(["grpc", "http", "admin"], free_ports(3), strict=True))
    return {"host": "127.0.0.1", "ports": ports}


def test_the_namespace_does_refuse_a_pod_that_may_be_root(namespace):
    namespace.install({"podSecurityContext": {"runAsNonRoot": False}})
    eventually(lambda: "violates PodSecurity" in namespace.kubectl("get", "events"))
    assert not namespace.get("pods")["items"]


def test_the_default_pod_wants_a_gpu_and_never_falls_back(namespace, tmp_path):
    shutil.copytree(BUNDLED, tmp_path / "models/tiny")
    small = ["--max-batch-tokens=16", "--max-running=1", "--max-context", 64, "--log-level=error"]
    namespace.install(on_loopback() | {"model": FROM_VOLUME, "extraArgs": small})
    (pod,) = namespace.pods(1)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    container = Container(namespace, pod, tmp_path)
    result = weft(*container.args, env=container.env | {"CUDA_VISIBLE_DEVICES": ""})
    assert_refused(result, 1, "--device cuda")

    container.args.remove("--log-level=error")
    with container.start(binary="weft-gpusim") as server:
        eventually(lambda: container.passes("startup"))
        assert server.model().device.startswith("cuda") and server.choice(max_tokens=1).token_ids


def test_a_pod_from_its_download_to_its_drain(namespace, hub, tmp_path):
    namespace.kubectl("create", "secret", "generic", "hub", "--from-literal=token=hub-token")
    values = CPU_VALUES | {
        "model": {"name": mock_hub.NAME, "tokenSecret": {"name": "hub"}},
        "extraEnv": [{"name": "HF_ENDPOINT", "value": hub.env["HF_ENDPOINT"]}],
        "cache": {"createClaim": True},
        "drainTimeoutSeconds": 300,
        "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
    }
    # Two pods of one machine need different ports, so the second comes from an upgrade.
    namespace.install(values | on_loopback())
    (pod,) = namespace.pods(1)
    first = Container(namespace, pod, tmp_path)
    namespace.install(values | on_loopback())
    eventually(lambda: pod["metadata"]["name"] not in namespace.kubectl("get", "pods"))
    second = Container(namespace, namespace.pods(1)[0], tmp_path)
    assert namespace.get("pvc", "weft-cache")["spec"]["accessModes"] == ["ReadWriteMany"]
    sleep = pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > sleep + 300 + 6

    def downloaded():
        return sum(path.stat().st_size for path in tmp_path.glob("weft-cache/**/*.incomplete"))

    with first.start(exit_code=-signal.SIGKILL) as killed:
        eventually(lambda: hub.starts and downloaded() > WEIGHTS.stat().st_size // 4)
        assert first.passing() == {"liveness"}
        killed.process.kill()
        killed.process.wait()
    kept = downloaded()

    with first.start() as server, second.start() as other:
        eventually(lambda: len(hub.starts) > 1)
        hub.go_on.set()
        assert_serves_the_bundled_model(server.ready())
        assert_serves_the_bundled_model(other.ready())
        assert hub.starts == [0, kept]
        assert first.passing() == {"startup", "readiness", "liveness"}
        assert server.address == f"127.0.0.1:{first.ports['grpc']}"
        assert server.addresses["http"] == f"127.0.0.1:{first.ports['http']}"

        stream = server.stub.GenerateStream(endless())
        next(stream)
        server.terminate()
        server.await_event("draining", requests=1)
        assert first.passing() == {"liveness"}
        stream.cancel()


def test_a_pod_with_a_volume_mutual_tls_and_keys(namespace, tmp_path):
    shutil.copytree(BUNDLED, tmp_path / "models/tiny")
    authority = issue(tmp_path / "ca", authority=True)
    ours, theirs = issue(tmp_path / "server", authority), issue(tmp_path / "client", authority)
    namespace.kubectl("create", "secret", "tls", "tls", "--cert", ours.cert, "--key", ours.key)
    namespace.kubectl("create", "secret", "generic", "ca", "--from-file", authority.cert)
    namespace.kubectl("create", "secret", "generic", "keys", "--from-literal=keys=open-sesame")
    name = 'a "name": {{ .Release.Name }} #1'
    values = {
        "model": FROM_VOLUME | {"servedName": name},
        "tls": {"secretName": "tls", "clientCaSecret": {"name": "ca"}},
        "apiKeysSecret": {"name": "keys"},
        "extraArgs": ["--max-queue-tokens", 2_000_000],
    }
    namespace.install(CPU_VALUES | on_loopback() | values)
    container = Container(namespace, namespace.pods(1)[0], tmp_path)
    ports = namespace.get("service", "weft")["spec"]["ports"]
    assert {port["targetPort"]: port["appProtocol"] for port in ports} == {
        "grpc": "https",
        "http": "https",
    }

    with container.start() as server:
        assert server.ready().await_event("ready")["model"] == name
        assert container.passing() == {"startup", "readiness", "liveness"}

        def generate(*files, key="open-sesame"):
            credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in files))
            stub = pb_grpc.InferenceServiceStub(server.open_channel(credentials=credentials))
            return stub.Generate(request(), metadata=[("authorization", f"Bearer {key}")])

        files = authority.cert, theirs.key, theirs.cert
        assert generate(*files).choices[0].text
        assert failure(lambda: generate(*files, key="wrong"))[0] == "UNAUTHENTICATED"
        assert failure(lambda: generate(authority.cert))[0] == "UNAVAILABLE"
        context = ssl.create_default_context(cafile=authority.cert)
        context.load_cert_chain(theirs.cert, theirs.key)
        assert server.get("/v1/models", tls=context)[0] == 401


def test_a_rollout_needs_no_spare_gpu(namespace):
    namespace.kubectl("create", "quota", "one-gpu", "--hard=requests.nvidia.com/gpu=1")
    eventually(lambda: namespace.get("quota", "one-gpu")["status"].get("used"))
    namespace.install({})
    namespace.report_ready(namespace.pods(1)[0])
    eventually(lambda: namespace.get("deployment", "weft")["status"].get("availableReplicas"))
    namespace.install({"image": {"repository": "example.test/weft", "tag": "next"}})
    images = "get", "pods", "--output=jsonpath={.items[*].spec.containers[*].image}"
    eventually(lambda: namespace.kubectl(*images) == "example.test/weft:next")


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_drain_may_evict_one_replica_at_a_time(namespace, replicas):
    namespace.install({"replicas": replicas})
    pods = namespace.pods(replicas)
    for pod in pods:
        namespace.report_ready(pod)
    eventually(lambda: namespace.get("pdb", "weft")["status"]["currentHealthy"] == replicas)
    assert [namespace.evict(pod) for pod in pods] == [True, False][:replicas]


@pytest.mark.parametrize(("scaler", "protocol"), [("keda", "http"), ("hpa", "grpc")])
def test_every_option_at_once(namespace, scaler, protocol):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    namespace.create(runtime | {"metadata": {"name": namespace.name}})
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    term = {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    placement = {
        "runtimeClassName": namespace.name,
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "gpu"},
        "affinity": {"nodeAffinity": required},
        "topologySpreadConstraints": [spread],
    }
    on = {"enabled": True}
    metrics = dict.fromkeys(["serviceMonitor", "prometheusRule", "dashboard"], on)
    options = {
        "networkPolicy": on,
        "metrics": metrics | {"prefix": "vllm:"},
        "autoscaling": {"kind": scaler, "prometheusAddress": "http://prometheus:9090"},
        "inferencePool": on | {"protocol": protocol, "endpointPicker": {"name": "picker"}},
        "extraVolumes": [{"name": "template", "configMap": {"name": "template"}}],
        "extraVolumeMounts": [{"name": "template", "mountPath": "/template"}],
    }
    namespace.install(placement | options)
    (pod,) = namespace.pods(1)
    assert placement.items() <= pod["spec"].items() and not pod["spec"]["enableServiceLinks"]
    assert "nvidia.com/gpu" in [toleration["key"] for toleration in pod["spec"]["tolerations"]]
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    kinds = "service,networkpolicy,servicemonitor,prometheusrule,inferencepool,scaledobject,hpa"
    items = namespace.get(kinds)["items"]
    specs = {f"{item['kind']}/{item['metadata']['name']}": item["spec"] for item in items}

    for selector in [
        specs["Service/weft"]["selector"],
        specs["Service/weft-headless"]["selector"],
        specs["NetworkPolicy/weft"]["podSelector"]["matchLabels"],
        specs["InferencePool/weft"]["selector"]["matchLabels"],
    ]:
        assert selector and selector.items() <= pod["metadata"]["labels"].items()
    rules = specs["NetworkPolicy/weft"]["ingress"]
    assert {port["port"] for rule in rules for port in rule["ports"]} == set(ports.values())
    assert specs["InferencePool/weft"]["targetPorts"] == [{"number": ports[protocol]}]
    assert ("ScaledObject/weft" in specs) != ("HorizontalPodAutoscaler/weft" in specs)

    monitor = specs["ServiceMonitor/weft"]
    labels = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    (scraped,) = namespace.get("services", f"--selector={labels}")["items"]
    targets = {port["name"]: port["targetPort"] for port in scraped["spec"]["ports"]}
    assert targets[monitor["endpoints"][0]["port"]] == "admin"

    picker = yaml.safe_load(namespace.get("configmap", "weft-picker")["data"]["config.yaml"])
    source, extractor = (plugin["parameters"] for plugin in picker["plugins"][:2])
    assert source["port"] == ports["admin"]
    assert (
        extractor["engineConfigs"][0]["name"] == pod["metadata"]["labels"]["llm-d.ai/engine-type"]
    )
