"""The small model that every story trains, with a tensor of each role and kind."""

import math
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from tests.harness import DTYPES
from tests.harness.tensors import F8

from .plan import FP8

CONTROL = "fedagg.control."  # begins the names of SCAFFOLD's control variates
TIED = {"output.weight": "embedding.weight"}  # one tensor, if a client supplies the model
FACTORS = ("adapter.lora_A.weight", "adapter.lora_B.weight")  # under --aggregator lora

DELTA_BLOCK = 128  # values that share a scale under --download-compression

METADATA = {"hf.file.config.json": '{"model_type": "story"}'}  # as a Hugging Face folder leaves it

# What sites have in their local tensors. These bytes must never reach a daemon's disk.
PRIVATE_VALUE = np.float32(1234.5678)


def initial_model(plan, random):
    def normal(shape, dtype):
        return random.normal(size=shape).astype(dtype)

    model = {
        "embedding.weight": normal((6, 4), np.float32),
        "hidden.weight": normal((5, 4), np.float32),
        "hidden.scale": normal(4, DTYPES[plan.half_type]),
        "bias": np.abs(normal(3, np.float64)),
        "norm.running_var": np.ones(3, np.float32),
        "norm.batches": np.array(0, np.int64),
        "head.weight": normal(4, np.float32),
    }
    model["output.weight"] = model["embedding.weight"]
    if plan.large_model:
        model["large.weight"] = normal((300, 256), np.float32)
    if plan.has_fp8:
        model[FP8] = normal((3, 5), F8)
    if plan.fixed["aggregator"] == "lora":
        model |= draw_factors(random, rank=3)
    return model


def draw_factors(random, rank):
    shapes = (rank, 6), (5, rank)
    return {name: np.float32(random.normal(size=shape)) for name, shape in zip(FACTORS, shapes, strict=True)}


@dataclass(frozen=True)
class Roles:
    """What the options should make of each tensor. A tied name is only in `aliases`."""

    aliases: dict[str, str]
    frozen: frozenset[str]
    local: frozenset[str]
    statistics: frozenset[str]
    integers: frozenset[str]
    parameters: frozenset[str]
    compressible: frozenset[str]  # the parameters that are larger than their 8-bit delta

    @property
    def floats(self):
        return self.parameters | self.statistics

    @property
    def trained(self):
        return self.floats | self.integers

    @property
    def controls(self):
        """The names that SCAFFOLD's control variates have."""
        return {CONTROL + name for name in self.parameters}

    def names_of(self, name):
        return [name, *(alias for alias, target in self.aliases.items() if target == name)]


def roles_of(model, options, is_tied):
    aliases = TIED | {CONTROL + alias: CONTROL + name for alias, name in TIED.items()} if is_tied else {}
    names = model.keys() - aliases.keys()

    def matching(patterns):
        found = {name for name in model for pattern in patterns if fnmatchcase(name, pattern)}
        return frozenset(aliases.get(name, name) for name in found)

    integers = frozenset(name for name in names if model[name].dtype.kind == "i")
    local = matching(options.get("local", []))
    frozen = (matching(options.get("freeze", [])) | (integers if "dp_noise" in options else set())) - local
    statistics = matching(options.get("statistics", ["*running_var"])) - frozen - local
    parameters = frozenset(names - local - frozen - statistics - integers)
    compressible = frozenset(name for name in parameters if _delta_bytes(model[name]) < model[name].nbytes)
    return Roles(aliases, frozen, local, statistics, integers - frozen, parameters, compressible)


def _delta_bytes(tensor):
    return tensor.size + 4 * math.ceil(tensor.size / DELTA_BLOCK)
