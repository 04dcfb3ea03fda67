"""A peft model within a PyTorch module. Only its active adapter travels, as peft would save it."""

import json
import sys
from collections.abc import Collection, Mapping
from typing import Any

from .. import _names, _torch
from .._errors import ModelMismatch
from . import wrappers

SETTINGS_KEY = "peft_settings"
# The settings that change what an adapter's tensors mean, and that their names and shapes do not show.
_SETTINGS = ("lora_alpha", "use_rslora")
_WHOLE = "pass model.state_dict() to federate the whole model"


class PeftBlock:
    """`prefix` starts the names of `model` in `state`, the state dict of the module that contains it.

    `names` maps the keys of `state` that travel to their names in peft's adapter file, after the prefix.
    """

    def __init__(self, prefix: str, model: Any, state: Mapping[str, Any]) -> None:
        self.prefix = prefix
        self._model = model
        if len(active := model.active_adapters) != 1:
            raise TypeError(
                f"the peft model's active adapters are {active}; choose the one to federate with set_adapter"
            )
        self._adapter: str = active[0]
        self._config = model.peft_config[self._adapter]
        own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
        self.names = {prefix + key: prefix + name for key, name in self._saved_names(own).items()}

    def _saved_names(self, state: Mapping[str, Any]) -> dict[str, str]:
        for key, value in state.items():
            if hasattr(value, "device_mesh"):  # peft would gather it, and wait for the other ranks
                raise TypeError(f"tensor {self.prefix + key!r} {_torch.why_unreadable(value)}")
        encoder = f"prompt_encoder.{self._adapter}."
        prompt = f"{encoder}embedding.weight"
        if [key for key in state if key.startswith(encoder)] == [prompt]:
            return {prompt: "prompt_embeddings"}  # peft saves a copy of this tensor
        # By default peft adds the base's embeddings in some cases, and asks the Hub whether to.
        saved = sys.modules["peft"].get_peft_model_state_dict(
            self._model, dict(state), self._adapter, save_embedding_layers=False
        )
        keys = {id(value): key for key, value in state.items()}
        if derived := [name for name, value in saved.items() if id(value) not in keys]:
            raise TypeError(
                f"peft computes {_names.some(derived)} when it saves this kind of adapter, so training could "
                "not go on from an average; pass a dict of the parameters that you train"
            )
        return {keys[id(value)]: name for name, value in saved.items()}

    def check_training(self) -> None:
        """A parameter that is trained and does not travel would drift apart between the sites."""
        others = set(self._model.peft_config) - {self._adapter}
        names: dict[int, list[str]] = {}
        for name, parameter in self._model.named_parameters(remove_duplicate=False):
            if parameter.requires_grad and others.isdisjoint(name.split(".")):
                names.setdefault(id(parameter), []).append(self.prefix + wrappers.state_name(name))
        if left := [tied[0] for tied in names.values() if self.names.keys().isdisjoint(tied)]:
            raise TypeError(
                f"the peft model trains {_names.some(left)} outside its adapter, and only the adapter "
                f"travels; list the layer in modules_to_save, freeze it, or {_WHOLE}"
            )

    def check_run(self, run_names: Collection[str]) -> None:
        renamed = [key for key, name in self.names.items() if key != name]
        if renamed and all(key in run_names for key in renamed):
            raise ModelMismatch(
                f"the run has {renamed[0]!r}, so it began from a state dict, and not from the peft model's "
                f"adapter; {_WHOLE}"
            )

    def settings(self) -> dict[str, float]:
        return {
            name: float(value)
            for name in _SETTINGS
            if (value := getattr(self._config, name, None)) is not None
        }


def find_blocks(module: Any, state: Mapping[str, Any]) -> list[PeftBlock]:
    kind = getattr(sys.modules.get("peft"), "PeftModel", None)
    blocks: list[PeftBlock] = []
    for prefix, layer in wrappers.layers(module) if kind else ():
        if kind and isinstance(layer, kind) and not any(prefix.startswith(block.prefix) for block in blocks):
            blocks.append(PeftBlock(prefix, layer, state))
    return blocks


def metadata_of(blocks: Collection[PeftBlock]) -> dict[str, str]:
    settings = [block.settings() for block in blocks]
    return {SETTINGS_KEY: json.dumps(settings)} if any(settings) else {}


def check_settings(blocks: Collection[PeftBlock], metadata: Mapping[str, str]) -> None:
    ours, theirs = metadata_of(blocks).get(SETTINGS_KEY), metadata.get(SETTINGS_KEY)
    if ours and theirs and ours != theirs:
        raise ModelMismatch(
            f"this site's adapter has the settings {ours}, but the run began with {theirs}, so the same "
            "tensors would have another effect here; use the same peft config at every site, or start "
            "the daemon with --aggregator lora"
        )
