"""What each version should be, by the formulas in docs/. It shares no code with the daemon."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .model import CONTROL, DELTA_BLOCK, FACTORS
from .plan import ROBUST_RULES

# Each optimiser's default learning rate and beta1.
_DEFAULTS = {
    "momentum": (1, 0.9),
    "nesterov": (0.7, 0.9),
    "adam": (0.1, 0.9),
    "yogi": (0.01, 0.9),
    "adagrad": (0.1, 0),
}


class Counted(NamedTuple):
    """An update in the round that it counted in."""

    update: object
    base: dict  # the version that it trained on
    staleness: int
    guards: dict  # the options of the daemon that took it, which may be a relay


class Point(NamedTuple):
    """The model that one update stands for, after clipping and any discount."""

    name: str
    weight: float
    steps: int
    tensors: dict


@dataclass(frozen=True)
class Memory:
    """What a run carries from one version to the next, beside the model."""

    first: dict = field(default_factory=dict)  # the optimiser's moments, by tensor
    second: dict = field(default_factory=dict)
    steps: int = 0
    site_controls: dict = field(default_factory=dict)  # each stock site's own control variate, by name
    carried: dict = field(default_factory=dict)  # what the deltas have left out so far, by tensor


def wide(model):
    return {name: x if x.dtype.kind == "i" else x.astype(np.float64) for name, x in model.items()}


def next_version(model, memory, counted, roles, options):
    """Gives the tensors that the round changes, before their rounding, and the Memory that goes with them."""
    model = wide(model)
    counted = [each for each in counted if each.update.weight > 0]
    points = [_point(each, model, roles, options) for each in counted]
    target = _combine(model, points, roles, options)
    if options["aggregator"] == "lora" and counted:
        target |= _lora(model, [each.update for each in counted], [point.weight for point in points])
    if options["aggregator"] == "scaffold" and counted:
        controls, memory = _move_controls(model, memory, counted, roles, options)
        target |= controls
    if "optimizer" in options:
        stepped, memory = _optimize(model, memory, target, roles, options)
        target |= stepped
    elif not options.keys() & {"dp_noise", "secure_aggregation"}:
        for name in quantised(target, roles, options):
            if not any(_changes(each.update, name) for each in counted):
                del target[name]  # it keeps its bits, and its remainder waits
    target |= {name: target[name] + rest for name, rest in memory.carried.items() if name in target}
    return target, memory


def _changes(update, name):
    """In a story, only a sparse delta with no entries is all zeros."""
    return name in update.values or np.any(update.deltas.get(name, 0))


def quantised(changed, roles, options):
    """The names of the tensors that move only by an 8-bit delta."""
    return roles.compressible & changed.keys() if "download_compression" in options else set()


def delta_error(target, before):
    """The furthest that each value may stay from its target: half a step, of which its block has 127."""
    distances = np.abs(target - before).ravel()
    widest = np.maximum.reduceat(distances, range(0, distances.size, DELTA_BLOCK))
    return np.repeat(widest, DELTA_BLOCK)[: distances.size].reshape(before.shape) / 254 * (1 + 2**-15)


def carry(memory, target, published, roles, options):
    """What a version leaves out goes into the next. Dropping it would soon exceed delta_error."""
    rests = {
        name: target[name] - published[name].astype(np.float64) for name in quantised(target, roles, options)
    }
    return replace(memory, carried=memory.carried | rests)


def _deltas(counted):
    base, update = wide(counted.base), counted.update
    floats = {name: x for name, x in update.values.items() if x.dtype.kind == "f" and name not in FACTORS}
    full = {name: value - base[name] for name, value in floats.items()}
    return update.deltas | full


def _squared_norm(tensors):
    return sum(np.sum(tensor**2) for tensor in tensors.values())


def _clipped(tensors, limit):
    norm = math.sqrt(_squared_norm(tensors))
    return {name: tensor * limit / norm for name, tensor in tensors.items()} if norm > limit else tensors


def _point(counted, model, roles, options):
    update, base = counted.update, wide(counted.base)
    deltas = {name: delta for name, delta in _deltas(counted).items() if name in roles.floats}
    deltas = _clipped(deltas, counted.guards.get("clip_norm", math.inf))
    discount = (1 + counted.staleness) ** -options.get("staleness_exponent", 0.5)

    tensors = {name: value for name, value in update.values.items() if name in roles.integers}
    for name, delta in deltas.items():
        if (
            name in roles.statistics
        ):  # the site's own value, which moves the model less if it could evade a clip
            share = 1 / (1 + counted.staleness) if "clip_norm" in options else 1
            tensors[name] = model[name] + share * (base[name] + delta - model[name])
        else:
            tensors[name] = model[name] + discount * delta
    return Point(
        update.name, min(update.weight, counted.guards.get("max_weight", math.inf)), update.steps, tensors
    )


def _combine(model, points, roles, options):
    rule = options["aggregator"]
    if "dp_noise" in options:
        size = options["clients_per_round"]
        return {
            name: x + sum(point.tensors.get(name, x) - x for point in points) / size
            for name, x in model.items()
            if name in roles.floats
        }
    if not points:
        return {}
    if rule in ROBUST_RULES:
        return _robust(points, roles, options)
    if rule == "external":  # the stories' admin publishes the unweighted mean
        return _mean([point._replace(weight=1) for point in points])
    means = _mean(points)
    return means | _fednova(model, means, points, roles, options) if rule == "fednova" else means


def _mean(points):
    """Each tensor's weighted mean, over the points that have it."""
    means = {}
    for name in {name for point in points for name in point.tensors}:
        values, weights = zip(
            *((p.tensors[name], p.weight) for p in points if name in p.tensors), strict=True
        )
        if values[0].dtype.kind == "i":
            weights = list(map(Fraction, weights))
            means[name] = round(sum(w * int(v) for w, v in zip(weights, values, strict=True)) / sum(weights))
        else:
            means[name] = np.average(values, axis=0, weights=weights)
    return means


def _fednova(model, means, points, roles, options):
    steps = np.average([point.steps for point in points], weights=[point.weight for point in points])
    per_step = [
        point._replace(
            tensors={
                n: (x - model[n]) / point.steps for n, x in point.tensors.items() if n in roles.parameters
            }
        )
        for point in points
    ]
    # The statistics are averaged, and the parameters' step gets what they leave of the clip.
    used = _squared_norm({name: means[name] - model[name] for name in roles.statistics & means.keys()})
    room = math.sqrt(max(options.get("clip_norm", math.inf) ** 2 - used, 0))
    direction = _mean(per_step)
    if length := math.sqrt(_squared_norm(direction)):
        steps = max(min(steps, room / length), 1)
    return {name: model[name] + steps * change for name, change in direction.items()}


def _lora(model, updates, weights):
    a, b = FACTORS
    mean = np.average([np.float64(each.values[b]) @ each.values[a] for each in updates], 0, weights)
    values, rows = np.linalg.svd(mean)[1:]
    found = min(len(model[a]), np.sum(values > 1e-12 * values[0]))
    rows = np.linalg.qr(np.vstack([rows[:found], model[a][found:]]).T)[0].T
    rows *= np.sign([row[np.abs(row).argmax()] for row in rows])[:, None]
    length = np.linalg.norm(model[a]) / math.sqrt(len(rows))
    return {a: rows * length, b: mean @ rows.T / length}


def _each_coordinate(points, names, statistic):
    """Applies `statistic` to the points' values, sorted along the first axis."""
    results = {}
    for name in names:
        values = np.sort([point.tensors[name] for point in points], axis=0)
        result = statistic(values)
        results[name] = np.rint(result) if values.dtype.kind == "i" else result
    return results


def _median(values):
    return np.median(values, axis=0)


def _by_krum_score(points, roles, faulty):
    def distance(a, b):
        return sum(np.sum((a.tensors[name] - b.tensors[name]) ** 2) for name in sorted(roles.floats))

    def score(point):
        distances = sorted(distance(point, other) for other in points if other is not point)
        return sum(distances[: max(len(points) - faulty - 2, 1)]), point.name

    return sorted(points, key=score)


def _robust(points, roles, options):
    rule, count, faulty = options["aggregator"], len(points), options.get("byzantine", 1)
    if rule == "trimmed-mean":
        cut = max(int(options.get("trim_fraction", 0.2) * count), 1) if count >= 3 else 0
        return _each_coordinate(points, roles.trained, lambda values: values[cut : count - cut].mean(axis=0))
    medians = _each_coordinate(points, roles.trained, _median)
    if rule == "median":
        return medians
    if count < (4 if rule == "bulyan" else 2) * faulty + 3:  # abstentions have left too few for the rule
        return medians if count > 2 * faulty else {}

    if rule == "bulyan":
        return medians | _bulyan(points, roles, faulty)
    kept = 1 if rule == "krum" else min(options.get("krum_keep", count), count - faulty)
    best = _by_krum_score(points, roles, faulty)[:kept]
    return medians | _each_coordinate(best, roles.floats, lambda values: values.mean(axis=0))


def _bulyan(points, roles, faulty):
    chosen, rest = [], points
    for _ in range(len(points) - 2 * faulty):
        best, *rest = _by_krum_score(rest, roles, faulty)
        chosen.append(best)

    def mean_near_median(values):
        nearest = np.argsort(np.abs(values - _median(values)), axis=0, kind="stable")
        return np.take_along_axis(values, nearest[: len(points) - 4 * faulty], axis=0).mean(axis=0)

    return _each_coordinate(chosen, roles.floats, mean_near_median)


def _move_controls(model, memory, counted, roles, options):
    """A stock site sends its gradient less its own control variate, which moves if the update counts."""
    controls = {name: model[name] for name in roles.controls}
    own = dict(memory.site_controls)
    for each in counted:
        update = each.update
        before = own.get(update.name, dict.fromkeys(controls, 0))
        changes = {CONTROL + name: g - before[CONTROL + name] for name, g in update.gradients.items()}
        changes = changes or {name: delta for name, delta in _deltas(each).items() if name in controls}
        changes = _clipped(changes, options.get("clip_norm", math.inf))
        own[update.name] = {name: before[name] + changes[name] for name in controls}
        controls = {name: c + changes[name] / options["population"] for name, c in controls.items()}
    return controls, replace(memory, site_controls=own)


def configured_rate(options):
    """The learning rate that `serve` or `run start` gave, if the run has an optimiser."""
    return options.get("server_lr", _DEFAULTS[options["optimizer"]][0]) if "optimizer" in options else None


def _optimize(model, memory, target, roles, options):
    optimizer = options["optimizer"]
    rate = options.get("adjusted_lr", configured_rate(options))
    beta1 = options.get("beta1", _DEFAULTS[optimizer][1])
    beta2, tau = options.get("beta2", 0.99), options.get("tau", 0.001)
    steps = memory.steps + 1
    if options.get("bias_correction"):
        rate *= math.sqrt(1 - beta2 ** (steps + 1)) / (1 - beta1 ** (steps + 1))

    first, second, stepped = dict(memory.first), dict(memory.second), {}
    for name in roles.parameters & target.keys():
        change = target[name] - model[name]
        m, v = first.get(name, 0), second.get(name, 0)
        if optimizer in ("momentum", "nesterov"):
            first[name] = beta1 * m + change
            stepped[name] = model[name] + rate * (
                first[name] if optimizer == "momentum" else change + beta1 * first[name]
            )
            continue
        first[name] = beta1 * m + (1 - beta1) * change
        second[name] = {
            "adam": beta2 * v + (1 - beta2) * change**2,
            "yogi": v - (1 - beta2) * change**2 * np.sign(v - change**2),
            "adagrad": v + change**2,
        }[optimizer]
        stepped[name] = model[name] + rate * first[name] / (np.sqrt(second[name]) + tau)
    return stepped, replace(memory, first=first, second=second, steps=steps)


def evaluation(reports, options):
    """The combined metric of an evaluation, from each site's (weight, value)."""
    weights, values = map(np.array, zip(*reports, strict=True))
    median = np.median(values)
    if options.get("aggregator") in ROBUST_RULES:
        return median
    if options.keys() & {"clip_norm", "max_weight"}:  # an outlier is moved to the nearest value that is none
        distances = np.abs(values - median)
        usual = values[distances <= max(3.5 * 1.4826 * np.median(distances), abs(median))]
        values = np.clip(values, usual.min(), usual.max())
    weights = np.minimum(weights, options.get("max_weight", math.inf))
    return np.average(values, weights=None if "dp_noise" in options else weights)
