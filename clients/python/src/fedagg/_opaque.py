"""The types that are carried but never averaged: 8-bit, 6-bit and 4-bit floats, and complex numbers.

NumPy has no packed types, so an item of such an array is a group of elements that fills whole bytes, and the
last axis counts groups. That is how PyTorch holds 4-bit floats too.
"""

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]


def _raw(name: str, size: int) -> DType:
    return np.dtype([(name, f"V{size}")])


# By their names in the service and in safetensors.
TYPES: dict[str, DType] = {
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    # It came with ml_dtypes 0.5, which TensorFlow before 2.19 does not allow.
    "F8_E8M0": np.dtype(getattr(ml_dtypes, "float8_e8m0fnu", _raw("float8_e8m0fnu", 1))),
    "F6_E2M3": _raw("float6_e2m3fn_x4", 3),
    "F6_E3M2": _raw("float6_e3m2fn_x4", 3),
    "F4": _raw("float4_e2m1fn_x2", 1),
    "C64": np.dtype(np.complex64),
}
_ALL = frozenset(TYPES.values())
_GROUP_SIZES = {TYPES["F6_E2M3"]: 4, TYPES["F6_E3M2"]: 4, TYPES["F4"]: 2}


def is_opaque(dtype: DType) -> bool:
    return dtype in _ALL


def type_name(dtype: DType) -> str:
    """As NumPy and PyTorch spell it."""
    return dtype.names[0] if dtype.names and is_opaque(dtype) else dtype.name


def is_packed(name: str) -> bool:
    """Takes a type's name."""
    return name in map(type_name, _GROUP_SIZES)


def array_form(dtype: DType, shape: Shape) -> tuple[DType, Shape]:
    """The type and shape of the array for a tensor that a header describes.

    If a group would span two rows, the array is flat, and its type remembers the shape.
    """
    group = _GROUP_SIZES.get(dtype)
    if group is None:
        return dtype, shape
    if shape and shape[-1] % group == 0:
        return dtype, (*shape[:-1], shape[-1] // group)
    return np.dtype(dtype.descr, metadata={"shape": shape}), (math.prod(shape) // group,)


def header_shape(dtype: DType, shape: Shape) -> Shape:
    """The reverse of `array_form`."""
    group = _GROUP_SIZES.get(dtype)
    if group is None:
        return tuple(shape)
    remembered: Shape | None = dtype.metadata.get("shape") if dtype.metadata else None
    if remembered is not None and math.prod(remembered) == math.prod(shape) * group:
        return remembered
    return (*shape[:-1], math.prod(shape[-1:]) * group)
