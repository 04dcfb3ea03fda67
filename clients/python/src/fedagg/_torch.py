"""All that knows PyTorch. Nothing can be a torch object unless the user has imported torch, so only
`from_numpy` may have to import it."""

import importlib
import sys
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_module(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def is_sparse(value: Any) -> bool:
    return is_tensor(value) and value.layout != sys.modules["torch"].strided


def type_name(tensor: Any) -> str:
    """As NumPy spells it."""
    return str(tensor.dtype).removeprefix("torch.")


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Shares the tensor's memory if that is on the CPU."""
    if type_name(tensor) != "bfloat16":
        return np.asarray(tensor.numpy(force=True))
    bits = tensor.detach().resolve_neg().view(sys.modules["torch"].int16)
    return np.asarray(bits.numpy(force=True).view(ml_dtypes.bfloat16))


def from_numpy(array: NDArray[Any]) -> Any:
    """Shares the array's memory."""
    torch = importlib.import_module("torch")
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def sparse_entries(tensor: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Indices and whole rows if only the first axis is sparse, and otherwise flat indices and values."""
    tensor = tensor.detach().to_sparse_coo().coalesce()
    coordinates, values = to_numpy(tensor.indices()), to_numpy(tensor.values())
    if tensor.sparse_dim() == 1:
        return coordinates[0], values
    starts = np.ravel_multi_index(tuple(coordinates), tuple(tensor.shape[: tensor.sparse_dim()]))
    run = tensor.shape[tensor.sparse_dim() :].numel()
    return (starts[:, np.newaxis] * run + np.arange(run)).ravel(), values.ravel()
