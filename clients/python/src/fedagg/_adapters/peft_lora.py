"""peft's LoRA layers within a PyTorch module, whether or not a PeftModel holds them."""

import sys
from collections.abc import Collection, Iterator
from typing import Any

from .._errors import ModelMismatch
from . import wrappers

# The others, such as PiSSA, change the base model by an amount that depends on the rank and the scale.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "nora")
# With these, a layer does not change by scale * B @ A.
_OTHER_PRODUCTS = ("arrow_config", "kasa_config", "monteclora_config", "use_bdlora")


def _lora_layers(module: Any) -> Iterator[tuple[str, Any]]:
    if kind := getattr(sys.modules.get("peft.tuners.lora.layer"), "LoraLayer", None):
        yield from ((prefix, layer) for prefix, layer in wrappers.layers(module) if isinstance(layer, kind))


def scales(module: Any) -> dict[str, float]:
    """By the keys that A may have in the state dict. A layer's `scaling` allows for patterns and rsLoRA."""
    return {
        prefix + key: float(scale)
        for prefix, layer in _lora_layers(module)
        for adapter, scale in layer.scaling.items()
        for key in (f"lora_A.{adapter}.weight", f"lora_embedding_A.{adapter}")
    }


def check(module: Any, keys: Collection[str]) -> None:
    """Refuses what the daemon would combine wrongly, and cannot see. `keys` are those that travel."""
    adapters = set()
    for prefix, layer in _lora_layers(module):
        for adapter in layer.scaling:
            if f"{prefix}lora_A.{adapter}.weight" in keys or f"{prefix}lora_embedding_A.{adapter}" in keys:
                adapters.add(adapter)
                if getattr(layer, "num_experts", 1) > 1:
                    _refuse(f"the factors of {prefix.rstrip('.')!r} hold several experts")
    for _, layer in wrappers.layers(module) if adapters else ():
        configs = getattr(layer, "peft_config", {})
        for config in (configs[adapter] for adapter in adapters.intersection(configs)):
            if (start := config.init_lora_weights) not in _PLAIN_STARTS:
                _refuse(f"the adapter has init_lora_weights={start!r}")
            for setting in _OTHER_PRODUCTS:
                if getattr(config, setting, None):
                    _refuse(f"the adapter has {setting}")


def _refuse(fault: str) -> None:
    raise ModelMismatch(
        f"{fault}, which --aggregator lora cannot combine; use plain LoRA, or --aggregator fedavg with the "
        "same peft config at every site"
    )
