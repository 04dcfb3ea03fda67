"""A model with a tensor of each type that is carried but never averaged."""

import json
import math
from pathlib import Path

import numpy as np
import safetensors

# Each with a shape, and the bits of an element.
TENSORS = {
    "F8_E4M3": ([16, 16], 8),
    "F8_E5M2": ([256], 8),
    "F8_E4M3FNUZ": ([3], 8),
    "F8_E5M2FNUZ": ([], 8),
    "F8_E8M0": ([5, 1], 8),
    "F6_E2M3": ([3, 4], 6),
    "F6_E3M2": ([2, 6], 6),  # a row ends within a byte
    "F4": ([3, 6], 4),
    "C64": ([2, 3], 64),
}


def carried(**shapes):
    """As `read` gives them. The bytes run through every value, so some elements are NaN."""
    found = {}
    for dtype, (usual, bits) in TENSORS.items():
        shape = shapes.get(dtype, usual)
        data = np.resize(np.arange(255, -1, -1, dtype=np.uint8), math.prod(shape) * bits // 8)
        data[256::251] += 1  # so that no long stretch repeats
        found[f"base.{dtype}"] = {"dtype": dtype, "shape": shape, "data": data.tobytes()}
    return found


def with_weight(value, others=None):
    """The carried tensors, or `others`, and a tensor to train."""
    trained = {"dtype": "F32", "shape": [2], "data": np.float32([value, value]).tobytes()}
    return (carried() if others is None else others) | {"w": trained}


def write(path, tensors):
    """The library cannot write 6-bit types from Python."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + len(tensor["data"])
        header[name] = {"dtype": tensor["dtype"], "shape": tensor["shape"], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    data = b"".join(tensor["data"] for tensor in tensors.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def read(path):
    return dict(safetensors.deserialize(Path(path).read_bytes()))


def pulled(server, path, version):
    result = server.cli("pull", path, "--version", version)
    assert result.returncode == 0, result.stderr
    return read(path)


def push(server, path, name, tensors, *options):
    return server.cli("push", write(path, tensors), "--name", name, "--weight", 1, *options)
