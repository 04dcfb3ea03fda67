"""The configuration files of a transformers or peft model, with the settings that its own `save_pretrained`
would write. They become a run's metadata. Also what its `from_pretrained` would skip in a folder."""

import copy
import json
import re
import sys
from collections.abc import Callable
from typing import Any

from .._huggingface import files
from .._huggingface.config import clean

_MAX_FILE = (1 << 20) - 100  # a metadata entry's limit, less its key
_FORMER_BUFFERS = (
    r"rotary_emb\.inv_freq$",
    r"(^|\.)position_ids$",
)  # which older folders of many models have


def metadata_of(model: Any) -> dict[str, str]:
    """Empty for any other module, including one that only contains such a model: its names differ."""
    if _is_instance(model, "peft", "PeftModel"):
        return _keep({files.ADAPTER_CONFIG: lambda: _adapter_config(model)})
    # An adapter that is injected into a model renames its layers, which from_pretrained would not find.
    if not _is_pretrained(model) or hasattr(model, "peft_config"):
        return {}
    writers = {files.CONFIG: lambda: _config(model)}
    if model.can_generate() and getattr(model, "generation_config", None):
        writers[files.GENERATION_CONFIG] = model.generation_config.to_json_string
    tied = sorted(getattr(model, "all_tied_weights_keys", None) or ())  # from transformers 5
    return _keep(writers) | ({files.TIED: json.dumps(tied)} if tied else {})


def ignores_on_load(model: Any, name: str) -> bool:
    """Whether transformers expects a folder to have this tensor to spare, such as GPT-2's attention masks."""
    if not _is_pretrained(model):
        return False
    patterns = (*_FORMER_BUFFERS, *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()))
    return any(re.search(pattern, name) for pattern in patterns)


def _is_pretrained(model: object) -> bool:
    return _is_instance(model, "transformers.modeling_utils", "PreTrainedModel")


def _is_instance(model: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(model, kind)


def _keep(writers: dict[str, Callable[[], str]]) -> dict[str, str]:
    """A file that cannot be kept does not stop the model from being federated."""
    metadata, omitted, has_code = {}, [], False
    for name, write in writers.items():
        try:
            text, had_code = clean(write())
        except (TypeError, ValueError):  # a setting is an object that JSON cannot hold
            omitted.append(name)
            continue
        has_code |= had_code
        if len(text.encode()) > _MAX_FILE:
            omitted.append(name)
        else:
            metadata[files.FILE + name] = text
    omitted += [files.CUSTOM_CODE] * has_code
    return metadata | ({files.OMITTED: ", ".join(omitted)} if omitted else {})


def _config(model: Any) -> str:
    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__.removeprefix("FSDP")]
    dtype = str(model.dtype).removeprefix("torch.")
    setattr(config, "dtype" if hasattr(config, "dtype") else "torch_dtype", dtype)  # renamed in 4.56
    return str(config.to_json_string())


def _adapter_config(model: Any) -> str:
    config = model.peft_config[model.active_adapters[0]]
    settings = config.to_dict() | {"inference_mode": True}
    base = model.get_base_model()
    if not settings.get("base_model_name_or_path"):
        settings["base_model_name_or_path"] = getattr(base, "name_or_path", None) or None
    kind = type(base)
    if config.task_type is None and kind.__module__.startswith("transformers."):  # for AutoPeftModel
        settings["auto_mapping"] = {"base_model_class": kind.__name__, "parent_library": kind.__module__}
    return json.dumps(settings, indent=2, sort_keys=True, default=sorted) + "\n"  # peft has sets of names
