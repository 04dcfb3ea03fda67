"""PyTorch's tensors. Nothing can be a torch object unless the user has imported torch, so only
`from_numpy` may have to import it."""

import importlib
import sys
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from . import _opaque

QUANTISED = (
    "is quantised, and cannot be averaged or loaded; federate the floating-point module and quantise it "
    "afterwards, or pass a dict of only the floating-point tensors"
)
_LAZY = "belongs to a lazy module that has no shape yet; run one batch through the module first"
# The types that PyTorch does not exchange with NumPy, so they cross as integers of the same size.
_CROSS_AS_BITS = {
    _opaque.type_name(dtype): dtype
    for dtype in (np.dtype(ml_dtypes.bfloat16), *_opaque.TYPES.values())
    if dtype != np.complex64
}


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_extra_state(name: str) -> bool:
    """Whether the entry comes from a module's `get_extra_state`."""
    return name.rpartition(".")[2] == "_extra_state"


def is_opaque_extra_state(name: str, value: object) -> bool:
    return is_extra_state(name) and not hasattr(value, "shape")


def is_state_dict(value: object) -> bool:
    """Whether it is the very dict that a module's `state_dict` returned."""
    return hasattr(value, "_metadata")


def is_lazy(value: Any) -> bool:
    return is_tensor(value) and bool(sys.modules["torch"].nn.parameter.is_lazy(value))


def why_unreadable(tensor: Any) -> str | None:
    """The end of a sentence about a tensor whose values NumPy cannot have, with the remedy."""
    if is_lazy(tensor):
        return _LAZY
    if tensor.is_meta:
        return "is on the meta device, and has no values; put the module on a real device, as with to_empty"
    if tensor.is_quantized:
        return QUANTISED
    if tensor.is_nested:
        return "is a nested tensor; give each of its parts a name of its own"
    if type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        return (
            f"is a {type(tensor).__name__}, whose values are sharded or packed; use a dict of plain tensors, "
            "as from full_tensor() or dequantize()"
        )
    return None


def why_unwritable(tensor: Any) -> str | None:
    """As `why_unreadable`, for loading."""
    if fault := why_unreadable(tensor):
        return fault
    if not is_sparse(tensor) and 0 in tensor.stride() and not tensor.is_contiguous():
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        if any(size > 1 and stride == 0 for size, stride in axes):
            return "is expanded, so its elements share memory; make it with .clone() or .repeat()"
    return None


def is_sparse(value: Any) -> bool:
    return is_tensor(value) and value.layout != sys.modules["torch"].strided


def type_name(tensor: Any) -> str:
    """As NumPy spells it."""
    return str(tensor.dtype).removeprefix("torch.")


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Shares the tensor's memory if that is on the CPU."""
    dtype = _CROSS_AS_BITS.get(type_name(tensor))
    if dtype is None:
        return np.asarray(tensor.numpy(force=True))
    return np.asarray(_bits(tensor.detach().resolve_neg()).numpy(force=True).view(dtype))


def _bits(tensor: Any) -> Any:
    return tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}"))


def from_numpy(array: NDArray[Any]) -> Any:
    """Shares the array's memory."""
    torch = importlib.import_module("torch")
    name = _opaque.type_name(array.dtype)
    if name not in _CROSS_AS_BITS:
        return torch.from_numpy(array)
    if not hasattr(torch, name):
        raise TypeError(f"PyTorch {torch.__version__} has no type {name}; use the model's NumPy arrays")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))


def in_layout_of(slot: Any, array: NDArray[Any]) -> Any:
    """The array as a tensor that can be copied into `slot`, which may be sparse."""
    tensor = from_numpy(array)
    if not is_sparse(slot):
        return tensor
    if slot.is_sparse:
        return tensor.to_sparse(slot.sparse_dim())
    blocks = slot.layout in (sys.modules["torch"].sparse_bsr, sys.modules["torch"].sparse_bsc)
    return tensor.to_sparse(layout=slot.layout, blocksize=slot.values().shape[1:3] if blocks else None)


def copy_into(slot: Any, array: NDArray[Any]) -> None:
    torch = sys.modules["torch"]
    with torch.inference_mode() if slot.is_inference() else torch.no_grad():
        slot.copy_(in_layout_of(slot, array))


def is_plain_memory(tensor: Any) -> bool:
    """Whether `to_numpy` gives a contiguous view of it."""
    is_lazy_view = tensor.is_neg() or tensor.is_conj()
    return bool(tensor.device.type == "cpu" and tensor.is_contiguous() and not is_lazy_view)


def note_written(tensor: Any) -> None:
    """Tells autograd of a write through NumPy. A copy onto itself moves no data."""
    if not tensor.is_inference():
        tensor.copy_(tensor)


def sparse_entries(tensor: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Indices and whole rows if only the first axis is sparse, and otherwise flat indices and values."""
    tensor = tensor.detach().to_sparse_coo().coalesce()
    coordinates, values = to_numpy(tensor.indices()), to_numpy(tensor.values())
    if tensor.sparse_dim() == 1:
        return coordinates[0], values
    starts = np.ravel_multi_index(tuple(coordinates), tuple(tensor.shape[: tensor.sparse_dim()]))
    run = tensor.shape[tensor.sparse_dim() :].numel()
    return (starts[:, np.newaxis] * run + np.arange(run)).ravel(), values.ravel()
