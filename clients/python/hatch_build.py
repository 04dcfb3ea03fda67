"""Compiles the service's .proto into the descriptor set that `fedagg._wire` loads.

For scripts/wheel, it also adds the daemon from the folder that FEDAGG_WHEEL_STAGE names.
"""

import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTO = "proto/fedagg/v1/fedagg.proto"
DESCRIPTORS = "src/fedagg/service.binpb"


def add_daemon(stage: Path, release: str, build_data: dict[str, Any]) -> None:
    build_data["force_include"][str(stage / "fedagg")] = "fedagg/bin/fedagg"
    build_data["force_include"][str(stage / "licenses")] = f"fedagg-{release}.dist-info/licenses"
    # An entry point would import the package, and so NumPy and gRPC, before every command.
    build_data["shared_scripts"][str(stage / "command")] = "fedagg"
    build_data["pure_python"] = False
    build_data["tag"] = f"py3-none-linux_{platform.machine()}"


class BuildHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters vary by version
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # An sdist has its own copy; a checkout has the original at its top.
        proto = root / PROTO if (root / PROTO).exists() else root.parents[1] / PROTO
        if self.target_name == "sdist":
            build_data["force_include"][str(proto)] = PROTO
            return
        arguments = [f"--proto_path={proto.parent}", f"--descriptor_set_out={root / DESCRIPTORS}", proto.name]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)
        build_data["artifacts"].append(f"/{DESCRIPTORS}")
        if stage := os.environ.get("FEDAGG_WHEEL_STAGE"):
            add_daemon(Path(stage), self.metadata.version, build_data)
