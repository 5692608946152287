"""Runs an admitted pod's container on this machine, with folders in place of its mounts."""

import base64
import http.client
from pathlib import Path
from typing import Any

from cluster import Namespace
from harness import PATIENCE, Server


class Container:
    def __init__(self, namespace: Namespace, pod: Any, node: Path) -> None:
        """A claim is the folder of its name in `node`."""
        self._namespace = namespace
        (self._spec,) = pod["spec"]["containers"]
        assert "command" not in self._spec
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        self._mounts = {
            mount["mountPath"]: self._prepare(volumes[mount["name"]], node, pod["metadata"]["name"])
            for mount in self._spec["volumeMounts"]
        }
        self.ports = {port["name"]: port["containerPort"] for port in self._spec["ports"]}
        self.args = [self._argument(argument) for argument in self._spec["args"]]
        self.env = {variable["name"]: self._value(variable) for variable in self._spec["env"]}

    def start(self, **options: Any) -> Server:
        assert self.args[0] == "serve"
        return Server(*self.args[1:], env=self.env, **options)

    def passes(self, probe: str) -> bool:
        action = self._spec[f"{probe}Probe"]["httpGet"]
        assert action["scheme"] == "HTTP"
        connection = http.client.HTTPConnection("127.0.0.1", self.ports[action["port"]], PATIENCE)
        try:
            connection.request("GET", action["path"])
            return 200 <= connection.getresponse().status < 400
        finally:
            connection.close()

    def passing(self) -> set[str]:
        return set(filter(self.passes, ["startup", "readiness", "liveness"]))

    def _secret(self, name: str) -> dict[str, bytes]:
        data = self._namespace.get("secret", name)["data"]
        return {key: base64.b64decode(value) for key, value in data.items()}

    def _prepare(self, volume: Any, node: Path, pod_name: str) -> Path:
        claim = volume.get("persistentVolumeClaim")
        folder = node / claim["claimName"] if claim else node / pod_name / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        if "secret" in volume:
            for key, content in self._secret(volume["secret"]["secretName"]).items():
                (folder / key).write_bytes(content)
        return folder

    def _argument(self, text: str) -> str:
        flag, equals, value = text.rpartition("=")
        return flag + equals + self._locate(value)

    def _value(self, variable: Any) -> str:
        if "valueFrom" not in variable:
            return self._locate(variable["value"])
        source = variable["valueFrom"]["secretKeyRef"]
        return self._secret(source["name"])[source["key"]].decode()

    def _locate(self, text: str) -> str:
        if not text.startswith("/"):
            return text
        (mount,) = [mount for mount in self._mounts if Path(text).is_relative_to(mount)]
        return str(self._mounts[mount] / Path(text).relative_to(mount))
