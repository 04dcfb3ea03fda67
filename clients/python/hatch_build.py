"""Compiles the service's .proto into the descriptor set that `fedagg._wire` loads."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTO = "proto/fedagg/v1/fedagg.proto"
DESCRIPTORS = "src/fedagg/service.binpb"


class DescriptorHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters vary by version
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
