"""Random updates in every encoding, with what each one means, and updates that a daemon must refuse."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tests.harness import blocks, dense, push_messages, rows, sparse
from tests.harness.reference import expand

from .model import FACTORS, PRIVATE_VALUE, draw_factors
from .plan import ROBUST_RULES

_ids = itertools.count(1)


@dataclass
class Update:
    """An update as the reference reads it, and its outcome. Its metric `id` finds it in the history."""

    run_id: str
    name: str
    round: int  # 0 if it names none
    weight: float
    steps: int
    values: dict[str, np.ndarray] = field(default_factory=dict)  # tensors sent as full weights
    deltas: dict[str, np.ndarray] = field(default_factory=dict)
    gradients: dict[str, np.ndarray] = field(default_factory=dict)  # what a stock SCAFFOLD site saw
    id: int = field(default_factory=lambda: next(_ids))
    fault: str | None = None
    messages: list[Any] = field(default_factory=list)

    receipts: list[Any] = field(default_factory=list)  # one for each time that it was sent and accepted
    refusal: str | None = None
    open_round: int = 0  # as that refusal gave it
    unanswered: bool = False  # some call ended with no answer, so it may have counted despite a refusal

    @property
    def metrics(self):
        return {"id": self.id, "local_steps": self.steps}

    def __str__(self):
        outcome = f"accepted in round {counted_round(self.receipts[-1])}" if self.receipts else self.refusal
        fault = f" with {self.fault}" if self.fault else ""
        what = f"update {self.id} of {self.name} for round {self.round}, weight {self.weight}{fault}"
        return f"{what}: {outcome or 'no answer'}"


def counted_round(receipt):
    return receipt.round + receipt.staleness


def new_update(random, run_id, name, round):
    weight = float(random.choice([0.5, 1, 3, 10, 100]))
    return Update(run_id, name, round, weight, steps=int(random.integers(1, 9)))


def step(random, shape):
    """A random change to a tensor. Its norm is much the same whatever the size, so that some are clipped."""
    size = max(int(np.prod(shape)), 24)
    return random.normal(size=shape) * random.choice([0.1, 0.3, 0.6]) / np.sqrt(size)


def _encode_delta(random, delta, layouts):
    layout = random.choice(layouts)
    if layout == "sparse":
        chosen = random.permutation(delta.size)[: random.integers(0, 4)]
        index_dtype = random.choice([np.int32, np.int64])
        return sparse(chosen, delta.ravel()[chosen].astype(np.float32), delta.shape, index_dtype)
    if layout == "rows" and delta.ndim == 2:
        chosen = random.permutation(len(delta))[:2]
        return rows(chosen, delta[chosen].astype(np.float32), delta.shape)
    if layout == "blocks":
        dtype, largest = ("I4", 7) if random.random() < 0.5 else ("I8", 127)
        scale = np.abs(delta).max() / largest
        return blocks([scale] * -(-delta.size // 16), np.rint(delta / scale), 16, dtype)
    return None


def fill(update, random, base, roles, rule):
    """Gives the update random tensors, as if trained on `base`. Returns the arguments of push_messages()."""
    is_delta = bool(random.integers(2)) and rule != "lora"
    is_whole = rule in (*ROBUST_RULES, "scaffold", "lora") or random.random() < 0.7
    layouts = ["dense", "dense", "blocks"] + ([] if rule in (*ROBUST_RULES, "lora") else ["sparse", "rows"])
    names = sorted(roles.trained | (roles.controls if rule == "scaffold" else set()))
    tensors = {}
    if rule == "lora":
        tensors = draw_factors(random, rank=random.integers(1, 4))
        update.values |= tensors
        names = [name for name in names if name not in FACTORS]
    for name in names if is_whole else random.choice(names, 2, replace=False):
        x = base[name]
        if name in roles.integers:
            update.values[name] = packed = np.asarray(x + random.integers(0, 9))
        else:
            change = step(random, x.shape)
            if name in roles.statistics:  # a site's variance is never negative, and is never compressed
                change, packed = np.abs(change), None
            else:
                packed = _encode_delta(random, change, layouts)
            is_change = is_delta or packed is not None
            if packed is None:
                wire = random.choice([x.dtype, np.dtype("f4"), np.dtype("f8")])
                packed = dense((change if is_delta else x.astype(np.float64) + change).astype(wire))
            (update.deltas if is_change else update.values)[name] = expand(packed).astype(np.float64)
        aliases = roles.names_of(name)
        tensors |= dict.fromkeys(aliases if random.integers(2) else [random.choice(aliases)], packed)

    # A client that knows nothing of roles sends these too.
    if random.integers(2):
        tensors |= {name: np.full(base[name].shape, PRIVATE_VALUE) for name in sorted(roles.local)}
        tensors |= {} if is_delta else {name: base[name] for name in sorted(roles.frozen)}
    return {"tensors": {str(name): tensor for name, tensor in tensors.items()}, "delta": is_delta}


def seal(update, arguments):
    """Makes the messages that carry the update."""
    header = {
        "run_id": update.run_id,
        "round": update.round,
        "metrics": update.metrics,
        "weight": update.weight,
    }
    update.messages = push_messages(update.name, **header | arguments)
    return update


def _with_tensor(name, array):
    return lambda arguments: arguments | {"tensors": arguments["tensors"] | {name: array}}


def _with_field(**fields):
    return lambda arguments: arguments | fields


# Each takes the arguments of a good update, and spoils them.
FAULTS = {
    "a NaN": _with_tensor("hidden.weight", np.full((5, 4), np.nan, np.float32)),
    "a value too large": _with_tensor("hidden.weight", np.full((5, 4), 1e300)),
    "a wrong shape": _with_tensor("hidden.weight", np.zeros((4, 5), np.float32)),
    "a wrong type": _with_tensor("hidden.weight", np.zeros((5, 4), np.int32)),
    "a bad index": _with_tensor("hidden.weight", sparse([20], np.ones(1, np.float32), (5, 4))),
    "too few bytes": _with_tensor("hidden.weight", dense(np.zeros(3, np.float32)).claiming(shape=(5, 4))),
    "an unknown tensor": _with_tensor("missing", np.zeros(1, np.float32)),
    "a wrong digest": _with_field(digest=bytes(range(16))),
    "a negative weight": _with_field(weight=-1),
    "another run's id": _with_field(run_id="0" * 32),
    "a round far ahead": _with_field(round=100_000),
}
