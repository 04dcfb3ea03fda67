"""Arrays as they travel in an update, and as they lie in a model file."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from .stubs import pb

BF16 = np.dtype(ml_dtypes.bfloat16)
F8 = np.dtype(ml_dtypes.float8_e4m3fn)

# The protocol and safetensors spell these alike.
DTYPES = {
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": BF16,
    "I64": np.dtype("<i8"),
    "I32": np.dtype("<i4"),
    "I16": np.dtype("<i2"),
    "I8": np.dtype("i1"),
    "U64": np.dtype("<u8"),
    "U32": np.dtype("<u4"),
    "U16": np.dtype("<u2"),
    "U8": np.dtype("u1"),
    "BOOL": np.dtype("?"),
}
CARRIED_DTYPES = DTYPES | {"F8_E4M3": F8}  # with one that is never averaged
_NAMES = {dtype: name for name, dtype in CARRIED_DTYPES.items()}


def f32(*values):
    return np.array(values, np.float32)


def is_float(dtype):
    return dtype.kind == "f" or dtype == BF16


@dataclass
class Packed:
    """One tensor of an update. Nothing is checked here, so that a test can make a wrong one."""

    fields: dict[str, Any]  # of a pb.Tensor, but for its name
    payload: bytes

    def describe(self, name):
        return pb.Tensor(name=name, **self.fields)

    def claiming(self, **fields):
        """The same bytes under another description."""
        return Packed(self.fields | fields, self.payload)


def dense(array):
    return Packed({"dtype": _NAMES[array.dtype], "shape": array.shape}, array.tobytes())


def _indexed(layout, indices, values, shape, index_dtype):
    indices = np.asarray(indices, index_dtype)
    fields = {
        "layout": layout,
        "dtype": _NAMES[values.dtype],
        "shape": shape,
        "index_dtype": _NAMES[indices.dtype],
        "entries": len(indices),
    }
    return Packed(fields, indices.tobytes() + values.tobytes())


def sparse(indices, values, shape, index_dtype=np.int32):
    return _indexed("SPARSE", indices, values, shape, index_dtype)


def rows(indices, values, shape, index_dtype=np.int32):
    return _indexed("ROWS", indices, values, shape, index_dtype)


def blocks(scales, values, block, dtype="I8"):
    """`values` has the whole tensor's shape."""
    values = np.asarray(values, np.int8)
    fields = {"layout": "BLOCKS", "dtype": dtype, "shape": values.shape, "block": block}
    if dtype == "I4":
        assert np.all((values >= -8) & (values <= 7))
        bits = np.unpackbits(values.reshape(-1, 1).view(np.uint8), axis=1, count=4, bitorder="little")
        values = np.packbits(bits, bitorder="little")
    return Packed(fields, np.asarray(scales, np.float32).tobytes() + values.tobytes())


def unpack_blocks(tensor):
    """Each value's scale, and the values, both flat."""
    size, block = math.prod(tensor.fields["shape"]), tensor.fields["block"]
    scales = np.frombuffer(tensor.payload, np.float32, -(-size // block))
    values = np.frombuffer(tensor.payload, np.int8, offset=scales.nbytes)
    if tensor.fields["dtype"] == "I4":
        values = np.unpackbits(values.view(np.uint8), bitorder="little").reshape(-1, 4) @ [1, 2, 4, -8]
    return np.repeat(scales, block)[:size], values[:size]


def pack(tensor):
    return tensor if isinstance(tensor, Packed) else dense(tensor)


def save_model(path, tensors, metadata=None):
    safetensors.numpy.save_file(
        {name: np.array(array, order="C") for name, array in tensors.items()},
        path,
        metadata,
    )


def load_model(path):
    return {
        name: np.frombuffer(tensor["data"], CARRIED_DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(Path(path).read_bytes())
    }
