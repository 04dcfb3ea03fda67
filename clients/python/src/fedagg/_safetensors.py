"""Writing a safetensors file: the header's length, the header as JSON, then the tensors' bytes."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ._opaque import header_shape
from ._tensors import TYPE_NAMES, dense, dtype_of, pieces_of


def save(path: Path, values: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """The file appears whole, or not at all."""
    tensors = {name: dense(value) for name, value in values.items()}
    dtypes = {name: dtype_of(name, tensor) for name, tensor in tensors.items()}
    order = sorted(tensors, key=lambda name: -dtypes[name].itemsize)  # so that all are aligned
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    end = 0
    for name in order:
        shape = header_shape(dtypes[name], tensors[name].shape)
        start, end = end, end + math.prod(tensors[name].shape) * dtypes[name].itemsize
        header[name] = {"dtype": TYPE_NAMES[dtypes[name]], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("xb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            for name in order:
                file.writelines(pieces_of(tensors[name], dtypes[name]))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
