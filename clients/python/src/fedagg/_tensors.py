"""Dense tensors, read in bounded memory whatever their library, device, strides and byte order."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _torch
from ._wire import Message, pb

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


class Module(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...


Tensors: TypeAlias = Mapping[str, Any] | Module

SLAB_ELEMENTS = 1 << 20

_TYPES = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "I64": np.int64,
    "I32": np.int32,
    "I16": np.int16,
    "I8": np.int8,
    "U64": np.uint64,
    "U32": np.uint32,
    "U16": np.uint16,
    "U8": np.uint8,
    "BOOL": np.bool_,
}
# The service and safetensors use the same names.
TYPE_NAMES: dict[DType, str] = {np.dtype(of): name for name, of in _TYPES.items()}
_BY_CODE = {getattr(pb, name): dtype for dtype, name in TYPE_NAMES.items()}
_BY_NUMPY_NAME = {dtype.name: dtype for dtype in TYPE_NAMES}


def named(tensors: Tensors) -> Mapping[str, Any]:
    """A mapping as it is, or a module's tensors."""
    if isinstance(tensors, Mapping):
        return tensors
    if not hasattr(tensors, "state_dict"):
        raise TypeError(
            f"expected a module or a mapping from names to tensors, got {type(tensors).__name__}; "
            "tensors are matched by name, never by position"
        )
    return {name: value for name, value in tensors.state_dict().items() if hasattr(value, "shape")}


def dense(value: Any) -> Any:
    """A NumPy array or a strided torch tensor, which are what the functions below take."""
    if _torch.is_sparse(value):
        return value.to_dense()
    return value if _torch.is_tensor(value) else np.asarray(value)


def dtype_of(name: str, tensor: Any) -> DType:
    """The type in which a tensor travels."""
    if _torch.is_tensor(tensor):
        spelling = _torch.type_name(tensor)
    elif tensor.dtype in TYPE_NAMES:  # the usual case, and far quicker than asking for the name
        return cast(DType, tensor.dtype)
    else:
        spelling = tensor.dtype.name
    if spelling not in _BY_NUMPY_NAME:
        raise TypeError(
            f"tensor {name!r} has the type {spelling}; leave it out, or convert it to one of "
            + ", ".join(_BY_NUMPY_NAME)
        )
    return _BY_NUMPY_NAME[spelling]


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "iub"


def code_of(dtype: DType) -> int:
    return int(getattr(pb, TYPE_NAMES[dtype]))


def describe(name: str, dtype: DType, shape: tuple[int, ...], **layout: int) -> Message:
    return pb.Tensor(name=name, dtype=code_of(dtype), shape=shape, **layout)


def dtype_from_code(code: int) -> DType:
    return _BY_CODE[code]


def allocate(description: Message) -> Array:
    return np.empty(tuple(description.shape), dtype_from_code(description.dtype))


def to_numpy(tensor: Any) -> Array:
    return _torch.to_numpy(tensor) if _torch.is_tensor(tensor) else np.asarray(tensor)


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def slabs(tensor: Any, dtype: DType) -> Iterator[Array]:
    """The values in row-major order, as flat arrays of at most SLAB_ELEMENTS: views, where possible."""
    size = math.prod(tensor.shape)
    if size <= SLAB_ELEMENTS:
        yield np.ascontiguousarray(to_numpy(tensor), dtype).reshape(-1)
        return
    rows = SLAB_ELEMENTS // (size // len(tensor))
    for start in range(0, len(tensor), max(rows, 1)):
        yield from slabs(tensor[start : start + rows] if rows else tensor[start], dtype)


def pieces_of(tensor: Any, dtype: DType) -> Iterator[memoryview]:
    return map(bytes_of, slabs(tensor, dtype))


def identity(tensor: Any) -> Hashable:
    """Equal for tied tensors: those that are the same memory, read in the same way."""
    if _torch.is_tensor(tensor) and not _torch.is_sparse(tensor) and tensor.data_ptr():
        return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    if isinstance(tensor, np.ndarray):
        return tensor.ctypes.data, tensor.dtype, tensor.shape, tensor.strides
    return object()


def aliases(tensors: Mapping[str, Any], known: Mapping[str, Any]) -> set[str]:
    """The unknown names that are tied to a known one. Model files often store only one of the two."""
    unknown = [name for name in tensors if name not in known]
    if not unknown:
        return set()
    identities = {identity(tensor) for name, tensor in tensors.items() if name in known}
    return {name for name in unknown if identity(tensors[name]) in identities}
