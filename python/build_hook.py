"""Compiles the proto file into the package. Run as a script, it does so for the type checker.

protoc's Python code refuses a protobuf runtime older than protoc itself. So the package gets the
descriptors instead, which every runtime reads, and weft/_pb.py makes the classes from them.
"""

import shutil
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "python/weft"
PROTO = "weft/v1/inference.proto"


def compile_proto() -> None:
    (PACKAGE / "v1").mkdir(exist_ok=True)
    # The package hides any other `weft` folder, so grpc.protos_and_services needs `weft.v1` here.
    shutil.copy(ROOT / "proto" / PROTO, PACKAGE / "v1")
    with tempfile.TemporaryDirectory() as stubs:
        arguments = [
            f"--proto_path={ROOT / 'proto'}",
            f"--proto_path={resources.files('grpc_tools') / '_proto'}",
            f"--descriptor_set_out={PACKAGE / 'v1/inference.binpb'}",
            "--include_imports",
            f"--pyi_out={stubs}",
        ]
        if protoc.main(["protoc", *arguments, PROTO]) != 0:
            raise RuntimeError(f"protoc could not compile proto/{PROTO}")
        shutil.copy(Path(stubs, "weft/v1/inference_pb2.pyi"), PACKAGE / "_pb.pyi")


class CompileProto(BuildHookInterface):  # type: ignore[type-arg]  # Its parameters vary by release.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compile_proto()


if __name__ == "__main__":
    compile_proto()
