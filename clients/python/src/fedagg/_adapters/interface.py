"""What the client needs to know about one kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

KEPT_PREFIX = "adapter."  # of the metadata that follows a Model into a new run


class Adapter(ABC):
    """Presents `model` as named tensors. One is made for each call, such as `push` or `load_into`.

    A subclass needs `accepts` and `tensors`. It also needs `load`, unless all its tensors can be written in
    place.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    @staticmethod
    @abstractmethod
    def accepts(model: object) -> bool:
        """Whether this adapter is for that object."""

    @abstractmethod
    def tensors(self) -> Mapping[str, Any]:
        """The tensors to federate, not copied, under names that are the same at every site."""

    def statistics(self) -> Collection[str] | None:
        """The names of the running statistics. With None, the daemon goes by the tensors' names."""
        return None

    def metadata(self) -> Mapping[str, str]:
        """What a run that starts from this model stores with it."""
        return {}

    def check(self, metadata: Mapping[str, str]) -> None:  # noqa: B027
        """Raises ModelMismatch if the model does not belong in a run that has this metadata."""

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        """Where to load a model that has these shapes and metadata. It must not change `model`.

        A writable NumPy array or a torch tensor is written in place, and an object with an `assign` method
        is given an array. Any other slot only says which shape is expected, and None accepts every shape.
        """
        return self.tensors()

    def does_without(self, name: str) -> bool:
        """Whether a run may have this tensor although the model lacks it."""
        return False

    def load(self, arrays: Mapping[str, Any]) -> None:
        """Ends a load. `arrays` has a new array for each slot that could not be written in place."""
        if arrays:
            raise TypeError(
                f"{next(iter(arrays))!r} cannot be written in place, so {type(self).__name__} needs a "
                "load method"
            )

    def lora_scales(self) -> Mapping[str, float]:
        """By the name of each LoRA factor A, what B @ A is multiplied by. By default, the run's scale."""
        return {}

    def check_lora(self) -> None:  # noqa: B027
        """Under --aggregator lora, raises ModelMismatch unless each layer changes by scale * B @ A."""

    def parameters(self) -> Mapping[str, Any] | None:
        """For Scaffold: the torch parameters, whose `grad` it corrects, under the names of `tensors`."""
        return None
