"""A real Kubernetes control plane on loopback. It has no node, so its pods never start."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from certificates import issue
from harness import eventually
from tools import CHART, LEAST_VALUES, attempt, daemon, free_ports, run

CONTROLLERS = "deployment,replicaset,disruption,resourcequota,serviceaccount"
# What operators of other projects would define. These definitions take any fields.
CUSTOM_KINDS = [
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("inference.networking.k8s.io", "v1", "InferencePool"),
]


class Namespace:
    """A new one, which admits only restricted pods."""

    def __init__(self, kubeconfig: Path) -> None:
        self.name = f"test-{secrets.token_hex(4)}"
        self.flags = f"--kubeconfig={kubeconfig}", f"--namespace={self.name}"
        self.env = {"KUBECACHEDIR": kubeconfig.parent / "cache"}
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": self.name, "labels": labels}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def kubectl(self, *arguments: object, **options: Any) -> str:
        return run("kubectl", *self.flags, *arguments, env=self.env, **options)

    def create(self, manifest: Mapping[str, Any]) -> None:
        self.kubectl("create", "--filename=-", input=json.dumps(manifest))

    def get(self, *what: str) -> Any:
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def install(self, values: Mapping[str, Any]) -> None:
        """Installs or upgrades the release weft."""
        command = "helm", *self.flags, "upgrade", "--install", "weft", CHART, "--values=-"
        run(*command, input=json.dumps(LEAST_VALUES | dict(values)), env=self.env)

    def pods(self, count: int) -> list[Any]:
        eventually(lambda: len(self.get("pods")["items"]) == count)
        return list(self.get("pods")["items"])

    def report_ready(self, pod: Any) -> None:
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        patch = json.dumps({"status": {"phase": "Running", "conditions": [ready]}})
        self.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", patch)

    def evict(self, pod: Any) -> bool:
        """Asks as a node's drain does."""
        name = pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.name}/pods/{name}/eviction"
        command = "kubectl", *self.flags, "create", "--raw", path, "--filename=-"
        result = attempt(*command, input=json.dumps(eviction), env=self.env)
        assert result.returncode == 0 or "disruption budget" in result.stderr, result.stderr
        return result.returncode == 0


def definition(group: str, version: str, kind: str) -> dict[str, Any]:
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@contextmanager
def control_plane(folder: Path) -> Iterator[Path]:
    """Gives its kubeconfig."""
    store_port, peer_port, api_port = free_ports(3)
    store = f"http://127.0.0.1:{store_port}"
    identity = issue(folder / "apiserver")
    token = secrets.token_hex()
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{api_port}", "certificate-authority": identity.cert}
    kubeconfig = folder / "kubeconfig"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubeconfig.write_text(json.dumps(config, default=str))
    kubeconfig.chmod(0o600)
    kubectl = "kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={folder}/cache"

    def succeeds(*arguments: str) -> Any:
        return lambda: attempt(*kubectl, *arguments).returncode == 0

    with ExitStack() as stack:
        etcd = daemon(
            folder,
            "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
            until=lambda: True,
        )
        stack.enter_context(etcd)
        apiserver = daemon(
            folder,
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={api_port}",
            f"--tls-cert-file={identity.cert}",
            f"--tls-private-key-file={identity.key}",
            f"--token-auth-file={folder}/tokens",
            "--service-account-issuer=test",
            f"--service-account-key-file={identity.cert}",
            f"--service-account-signing-key-file={identity.key}",
            "--service-cluster-ip-range=10.0.0.0/24",
            until=succeeds("get", "--raw=/readyz"),
        )
        stack.enter_context(apiserver)
        kinds = {
            "apiVersion": "v1",
            "kind": "List",
            "items": [definition(*k) for k in CUSTOM_KINDS],
        }
        run(*kubectl, "create", "--filename=-", input=json.dumps(kinds))
        controllers = daemon(
            folder,
            "kube-controller-manager",
            f"--kubeconfig={kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
            until=succeeds("get", "serviceaccount", "default"),
        )
        stack.enter_context(controllers)
        yield kubeconfig
