"""Writing a folder that `from_pretrained` loads, as `fedagg pull --format hf` does."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from .. import _safetensors
from .._errors import Error, warn
from .._tensors import Array
from . import files
from .draft import drafting

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
_SHARD = re.compile(r"model-[0-9]{5}-of-[0-9]{5}\.safetensors")
_MAX_SHARDS = 99_999
_UNITS = {"": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9, "KIB": 1 << 10, "MIB": 1 << 20, "GIB": 1 << 30}


def save(
    folder: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str], max_shard_size: int | str
) -> None:
    limit = _bytes_of(max_shard_size)
    is_adapter = _is_adapter(folder, metadata)
    shards = {_ADAPTER_WEIGHTS: arrays} if is_adapter else _split(arrays, limit)
    entry = _INDEX if len(shards) > 1 else next(iter(shards))
    kept = {"format": "pt"} | {key: value for key, value in metadata.items() if not files.is_file_key(key)}
    omitted = metadata.get(files.OMITTED)
    with drafting(folder, entry, _is_adapter_weights if is_adapter else _is_model_weights) as draft:
        for name in files.names(metadata):
            content, had_code = files.read(metadata, name)
            omitted = omitted or (files.CUSTOM_CODE if had_code else None)
            _write(draft / name, content)
        for name, shard in shards.items():
            _safetensors.save(draft / name, shard, kept)
        if entry == _INDEX:
            index = {
                "metadata": {"total_size": sum(array.nbytes for array in arrays.values())},
                "weight_map": {tensor: name for name, shard in shards.items() for tensor in shard},
            }
            _write(draft / _INDEX, json.dumps(index, indent=2, sort_keys=True).encode())
    if omitted:
        warn(f"the folder lacks what the run does not keep: {omitted[:200]!r}", UserWarning)
    if files.TOKENIZER in metadata and not files.packed(metadata):
        warn(
            "the folder lacks the tokenizer, whose files did not come with this model; save the model that "
            "`final_model` or `pull` gives, or save your own tokenizer there",
            UserWarning,
        )


def tied_on_load(metadata: Mapping[str, str]) -> set[str]:
    try:
        names = json.loads(metadata.get(files.TIED, "[]"))
    except (ValueError, RecursionError):
        return set()  # each name then gets a copy, which loads too
    return {name for name in names if isinstance(name, str)} if isinstance(names, list) else set()


def _bytes_of(size: int | str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([KMG]I?B)?", str(size).upper())
    if not match or (count := int(float(match[1]) * _UNITS[match[2] or ""])) < 1:
        raise ValueError(
            f"expected max_shard_size to be a number of bytes, or text such as '5GB', got {size!r}"
        )
    return count


def _is_adapter(folder: Path, metadata: Mapping[str, str]) -> bool:
    if files.FILE + files.ADAPTER_CONFIG in metadata:
        return True
    if files.FILE + files.CONFIG not in metadata:
        raise Error(
            "the run has no config.json or adapter_config.json, which it keeps only if it starts from a "
            "Hugging Face folder, or from a transformers or peft model; use load_into and then your own "
            "model's save_pretrained, or `save` for the weights alone"
        )
    if (folder / files.ADAPTER_CONFIG).exists():
        raise Error(
            f"{folder} holds a peft adapter, which from_pretrained would apply to this model; choose another "
            "folder"
        )
    return False


def _split(arrays: Mapping[str, Array], limit: int) -> dict[str, Mapping[str, Array]]:
    shards: list[dict[str, Array]] = [{}]
    filled = 0
    for name, array in arrays.items():
        if filled and filled + array.nbytes > limit:
            shards.append({})
            filled = 0
        shards[-1][name] = array
        filled += array.nbytes
    if len(shards) > _MAX_SHARDS:
        raise ValueError(f"that would be over {_MAX_SHARDS} shards; raise max_shard_size")
    if len(shards) == 1:
        return {_WEIGHTS: arrays}
    return {f"model-{i:05}-of-{len(shards):05}.safetensors": shard for i, shard in enumerate(shards, 1)}


def _is_model_weights(name: str) -> bool:
    return name in (_WEIGHTS, _INDEX) or _SHARD.fullmatch(name) is not None


def _is_adapter_weights(name: str) -> bool:
    return name == _ADAPTER_WEIGHTS


def _write(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
