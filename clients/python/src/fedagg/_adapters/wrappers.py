"""Modules that only wrap another, and put a word of their own into its tensors' names."""

import sys
from collections.abc import Collection, Iterator
from typing import Any

# Each class by the Python module that has it, with the attribute that holds the inner module.
_WRAPPERS = [
    ("torch._dynamo.eval_frame", "OptimizedModule", "_orig_mod"),
    ("torch.nn.parallel", "DataParallel", "module"),
    ("torch.nn.parallel", "DistributedDataParallel", "module"),
    ("opacus.distributed", "DifferentiallyPrivateDistributedDataParallel", "module"),
    ("opacus.grad_sample.gsm_base", "AbstractGradSampleModule", "_module"),
]
# These wrappers remove their word from a state dict themselves, but not from the names of parameters.
_HIDDEN = ("_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def _inner_name(module: Any) -> str | None:
    """None if it is no wrapper, or is a subclass that has tensors or layers of its own."""
    members = [*module._modules.keys(), *module._parameters.keys(), *module._buffers.keys()]
    for source, kind, inner in _WRAPPERS:
        if members == [inner] and isinstance(module, getattr(sys.modules.get(source), kind, ())):
            return inner
    return None


def unwrapped(module: Any) -> Any:
    while inner := _inner_name(module):
        module = module._modules[inner]
    return module


def state_name(name: str) -> str:
    """For a parameter or a layer, the name that it has in a state dict."""
    return ".".join(part for part in name.split(".") if part not in _HIDDEN)


def layers(module: Any) -> Iterator[tuple[str, Any]]:
    """Each layer, outermost first, with the prefix of its names in the module's state dict."""
    for name, layer in module.named_modules(remove_duplicate=False):
        yield state_name(f"{name}." if name else ""), layer


def wrapped_blocks(module: Any) -> set[str]:
    """The full name of each layer that is directly inside a wrapper."""
    return {prefix + inner for prefix, layer in layers(module) if (inner := _inner_name(layer))}


def bare_name(name: str, blocks: Collection[str]) -> str:
    """The name that a tensor would have if none of these blocks were wrapped."""
    if not blocks:
        return name
    parts = name.split(".")
    return ".".join(part for end, part in enumerate(parts, 1) if ".".join(parts[:end]) not in blocks)
