"""The scales of a run's layers. They are those of its first model, and are kept in its metadata."""

import json
import math
import re
import statistics
from collections.abc import Mapping
from typing import Any

from .._adapters.peft_models import SETTINGS_KEY
from .._errors import ModelMismatch
from .pairs import Pair

_KEY = "adapter.lora_scales"
_PEFT_CONFIG = "hf.file.adapter_config.json"
_PEFT_PREFIX = "base_model.model."  # of an adapter's names, which peft's patterns do not see
_MOST_REPEATS, _MOST_CHOICES = 3, 4  # in one of those patterns
_MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError, re.error)


def scale_of(alpha: float, rank: int, *, rslora: bool) -> float:
    return alpha / (math.sqrt(rank) if rslora else rank)


def metadata_of(scales: Mapping[str, float]) -> dict[str, str]:
    """`scales` is by the name of A. Most layers have the same, so only the others are listed."""
    if not scales:
        return {}
    usual = statistics.mode(scales.values())
    others = {name: scale for name, scale in scales.items() if scale != usual}
    return {_KEY: json.dumps({"scale": usual, "others": others})}


def read(metadata: Mapping[str, str], ranks: Mapping[Pair, int], *, is_lora: bool) -> dict[Pair, float]:
    """Empty if the run does not say, as when it began from a dict.

    Under --aggregator lora, peft's configuration comes first, because the result will be loaded with it. The
    two differ if the run began from a saved result whose alpha was edited.
    """
    keys = (_PEFT_CONFIG, _KEY) if is_lora else (_KEY, _PEFT_CONFIG)
    fault = None
    for key in (key for key in keys if key in metadata):
        try:
            return _parse(key, json.loads(metadata[key]), ranks)
        except _MALFORMED as error:
            fault = f"the run's metadata {key!r} does not give the scales of its LoRA layers ({error!r})"
    if fault:
        raise ModelMismatch(f"{fault}; start the run from a peft model")
    return {}


def _parse(key: str, stored: Any, ranks: Mapping[Pair, int]) -> dict[Pair, float]:
    if key == _KEY:
        return {pair: float(stored["others"].get(pair.a, stored["scale"])) for pair in ranks}
    alphas = {_compile(pattern): alpha for pattern, alpha in (stored.get("alpha_pattern") or {}).items()}

    def alpha_of(pair: Pair) -> float:
        """The first pattern that matches wins, as in peft."""
        matching = (alpha for pattern, alpha in alphas.items() if pattern.fullmatch(_module(pair)))
        return float(next(matching, stored["lora_alpha"]))

    rslora = bool(stored.get("use_rslora"))
    return {pair: scale_of(alpha_of(pair), rank, rslora=rslora) for pair, rank in ranks.items()}


def _compile(pattern: str) -> re.Pattern[str]:
    """It matches the end of a layer's name. Another site wrote it, so it must not backtrack for ever."""
    if (
        sum(map(pattern.count, "*+{")) > _MOST_REPEATS
        or sum(map(pattern.count, "(?")) > _MOST_CHOICES
        or re.search(r"\)[*+{]|\(\?(?!:)", pattern)
    ):
        raise ValueError(f"the alpha_pattern {pattern[:80]!r} is too complex")
    return re.compile(rf"(.*\.)?({pattern})")


def for_rank(metadata: Mapping[str, str], ranks: Mapping[Pair, int], rank: int) -> dict[str, str]:
    """The metadata of a model that had `ranks`, and now has `rank` in every layer, at the same scales."""
    metadata = {key: value for key, value in metadata.items() if key != SETTINGS_KEY}  # it has the old alpha
    if _PEFT_CONFIG not in metadata or not (scales := read(metadata, ranks, is_lora=True)):
        return metadata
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
