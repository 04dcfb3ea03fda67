"""The scales of a run's layers. They are those of its first model, and are kept in its metadata."""

import json
import math
import re
import statistics
from collections.abc import Mapping
from typing import Any

from .._errors import ModelMismatch
from .pairs import Pair

_KEY = "adapter.lora_scales"
_PEFT_CONFIG = "hf.file.adapter_config.json"
_PEFT_PREFIX = "base_model.model."  # of an adapter's names, which peft's patterns do not see


def scale_of(alpha: float, rank: int, *, rslora: bool) -> float:
    return alpha / (math.sqrt(rank) if rslora else rank)


def metadata_of(scales: Mapping[str, float]) -> dict[str, str]:
    """`scales` is by the name of A. Most layers have the same, so only the others are listed."""
    if not scales:
        return {}
    usual = statistics.mode(scales.values())
    others = {name: scale for name, scale in scales.items() if scale != usual}
    return {_KEY: json.dumps({"scale": usual, "others": others})}


def read(metadata: Mapping[str, str], ranks: Mapping[Pair, int]) -> dict[Pair, float]:
    """Empty if the run does not say, as when it began from a dict."""
    key = _KEY if _KEY in metadata else _PEFT_CONFIG
    if key not in metadata:
        return {}
    try:
        stored = json.loads(metadata[key])
        if key == _KEY:
            return {pair: float(stored["others"].get(pair.a, stored["scale"])) for pair in ranks}
        rslora = bool(stored.get("use_rslora"))
        return {pair: scale_of(_alpha(stored, pair), rank, rslora=rslora) for pair, rank in ranks.items()}
    except (AttributeError, LookupError, TypeError, ValueError, re.error) as error:
        raise ModelMismatch(
            f"the run's metadata {key!r} does not give the scales of its LoRA layers ({error!r}); start the "
            "run from a peft model, or from the folder that peft saved"
        ) from None


def for_rank(metadata: Mapping[str, str], ranks: Mapping[Pair, int], rank: int) -> dict[str, str]:
    """The metadata of a model that had `ranks`, and now has `rank` in every layer, at the same scales."""
    if _PEFT_CONFIG not in metadata or not (scales := read(metadata, ranks)):
        return dict(metadata)
    config = json.loads(metadata[_PEFT_CONFIG])
    unit = scale_of(1, rank, rslora=bool(config.get("use_rslora")))
    alphas = {re.escape(_module(pair)): scale / unit for pair, scale in scales.items()}
    usual = statistics.mode(alphas.values())
    config |= {
        "r": rank,
        "rank_pattern": {},
        "lora_alpha": int(usual) if usual.is_integer() else usual,
        "alpha_pattern": {f"^{module}": alpha for module, alpha in alphas.items() if alpha != usual},
    }
    return {**metadata, _PEFT_CONFIG: json.dumps(config, indent=2, sort_keys=True) + "\n"}


def _module(pair: Pair) -> str:
    return pair.layer.removeprefix(_PEFT_PREFIX)


def _alpha(config: Mapping[str, Any], pair: Pair) -> float:
    """The first pattern that matches the end of the layer's name wins, as in peft."""
    for pattern, alpha in (config.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", _module(pair)):
            return float(alpha)
    return float(config["lora_alpha"])
