"""The table of adapters. No adapter imports its framework until it is given one of its objects."""

from typing import TypeVar

from .interface import Adapter
from .keras import KerasModel
from .pytorch import StateDictOwner, TorchModule
from .sklearn import LinearEstimator, MLPEstimator, why_refused
from .tree import Tree

__all__ = ["Adapter", "adapt", "register_adapter"]

A = TypeVar("A", bound=type[Adapter])

# The first that accepts an object is used. A Keras model may be a torch module too, or a JAX pytree.
_ADAPTERS: list[type[Adapter]] = [
    KerasModel,
    TorchModule,
    LinearEstimator,
    MLPEstimator,
    Tree,
    StateDictOwner,
]
_ACCEPTED = (
    "a PyTorch module, a Keras 3 model, a Flax NNX module, a scikit-learn linear model or MLP, or arrays in "
    "a dict, list, tuple or JAX pytree"
)


def register_adapter(adapter: A) -> A:
    """Makes the client try this subclass of Adapter before all others. It can be used as a decorator."""
    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)):
        raise TypeError(f"expected a subclass of fedagg.Adapter, got {adapter!r}")
    if missing := sorted(adapter.__abstractmethods__):
        raise TypeError(f"{adapter.__name__} must define {' and '.join(missing)}")
    _ADAPTERS.insert(0, adapter)
    return adapter


def adapt(model: object) -> Adapter:
    if isinstance(model, Adapter):
        return model
    for adapter in _ADAPTERS:
        if adapter.accepts(model):
            return adapter(model)
    remedy = "for another kind of model, write a fedagg.Adapter and pass it to fedagg.register_adapter"
    raise TypeError(f"expected {_ACCEPTED}, got {type(model).__name__}; {why_refused(model) or remedy}")
