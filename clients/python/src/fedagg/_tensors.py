"""Dense tensors, read in bounded memory whatever their library, device, strides and byte order."""

import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, cast

import ml_dtypes
import numpy as np
import xxhash
from numpy.typing import NDArray

from . import _opaque, _scratch, _torch
from ._errors import Error
from ._wire import Message, pb

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]


Tensors: TypeAlias = object  # whatever an adapter accepts

SLAB_ELEMENTS = 1 << 20

_TYPES: dict[str, Any] = {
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
    **_opaque.TYPES,
}
# The service and safetensors use the same names.
TYPE_NAMES: dict[DType, str] = {np.dtype(of): name for name, of in _TYPES.items()}
_BY_CODE = {getattr(pb, name): dtype for dtype, name in TYPE_NAMES.items()}
_BY_NUMPY_NAME = {_opaque.type_name(dtype): dtype for dtype in TYPE_NAMES}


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
            + ", ".join(known for known, dtype in _BY_NUMPY_NAME.items() if not _opaque.is_opaque(dtype))
        )
    return _BY_NUMPY_NAME[spelling]


def is_float(dtype: DType) -> bool:
    """False for the opaque types, on which no arithmetic is done."""
    return dtype.kind not in "iub" and not _opaque.is_opaque(dtype)


def code_of(dtype: DType) -> int:
    return int(getattr(pb, TYPE_NAMES[dtype]))


def describe(name: str, dtype: DType, shape: tuple[int, ...], **layout: int) -> Message:
    return pb.Tensor(name=name, dtype=code_of(dtype), shape=_opaque.header_shape(dtype, shape), **layout)


def dtype_from_code(code: int) -> DType:
    if code not in _BY_CODE:
        raise Error(
            f"the daemon sent a tensor of type {code}, which this client does not know; upgrade fedagg"
        )
    return _BY_CODE[code]


class Spec(NamedTuple):
    """A stored tensor without its values. The type and the shape are those of its array."""

    name: str
    dtype: DType
    shape: tuple[int, ...]

    @classmethod
    def read(cls, description: Message) -> "Spec":
        dtype, shape = _opaque.array_form(dtype_from_code(description.dtype), tuple(description.shape))
        return cls(description.name, dtype, shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def allocate(self) -> Array:
        return np.empty(self.shape, self.dtype)


def to_numpy(tensor: Any) -> Array:
    return _torch.to_numpy(tensor) if _torch.is_tensor(tensor) else np.asarray(tensor)


def bytes_of(array: Array) -> memoryview:
    """The memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def tiles(tensor: Any) -> Iterator[Any]:
    """Views of at most SLAB_ELEMENTS, which cover the tensor in row-major order."""
    size = math.prod(tensor.shape)
    if size <= SLAB_ELEMENTS:
        yield tensor
        return
    rows = SLAB_ELEMENTS // (size // len(tensor))
    for start in range(0, len(tensor), max(rows, 1)):
        yield from tiles(tensor[start : start + rows] if rows else tensor[start])


def slabs(tensor: Any, dtype: DType) -> Iterator[Array]:
    """The values of each tile, as flat arrays: views, where possible."""
    for tile in tiles(tensor):
        array = to_numpy(tile)
        try:
            yield np.ascontiguousarray(array, dtype).reshape(-1)
        finally:
            if not array.flags.writeable:
                _scratch.drop_pages(array)


def pieces_of(tensor: Any, dtype: DType) -> Iterator[memoryview]:
    return map(bytes_of, slabs(tensor, dtype))


def checksum(tensor: Any, dtype: DType) -> int:
    """Of the values in that type, as a download works it out for each tensor."""
    hasher = xxhash.xxh3_64()
    for piece in pieces_of(tensor, dtype):
        hasher.update(piece)
    return hasher.intdigest()


class Layout(NamedTuple):
    """Where a dense tensor's elements are. The strides are in bytes."""

    device: str
    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def identity(tensor: Any) -> Hashable:
    """Equal for tied tensors: those that are the same memory, read in the same way. None is tied if empty."""
    if isinstance(tensor, np.ndarray) and tensor.size:
        return Layout("cpu", tensor.ctypes.data, tensor.dtype, tensor.shape, tensor.strides)
    if _torch.is_tensor(tensor) and not _torch.why_unreadable(tensor) and not _torch.is_sparse(tensor):
        dtype = _BY_NUMPY_NAME.get(_torch.type_name(tensor))
        strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        if tensor.numel() and dtype is not None and not (tensor.is_neg() or tensor.is_conj()):
            return Layout(str(tensor.device), tensor.data_ptr(), dtype, tuple(tensor.shape), strides)
    return id(tensor) if hasattr(tensor, "assign") else object()


def aliases(tensors: Mapping[str, Any], known: Collection[str]) -> set[str]:
    """The names that are not `known`, but are tied to one that is."""
    unknown = [name for name in tensors if name not in known]
    if not unknown or len(unknown) == len(tensors):
        return set()
    identities = {identity(tensor) for name, tensor in tensors.items() if name in known}
    return {name for name in unknown if identity(tensors[name]) in identities}


def have_same_values(name: str, first: Any, second: Any) -> bool:
    """Whether two dense tensors have the same type, shape and bits. Tied tensors are not read."""
    if first is second or identity(first) == identity(second):
        return True
    dtype = dtype_of(name, first)
    if dtype != dtype_of(name, second) or tuple(first.shape) != tuple(second.shape):
        return False
    pairs = zip(slabs(first, dtype), slabs(second, dtype), strict=True)
    return all(np.array_equal(ours.view(np.uint8), theirs.view(np.uint8)) for ours, theirs in pairs)
