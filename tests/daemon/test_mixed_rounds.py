"""Seeded rounds that mix everything an update may hold, against the reference."""

import math

import numpy as np
import pytest

from tests.harness import DTYPES, Update, assert_mean, assert_same, blocks, load_model, rows, sparse

FLOATS = [DTYPES[name] for name in ("F64", "F32", "F16", "BF16")]
SMALL_SHAPES = [(), (0,), (1,), (7,), (3, 0, 2), (5, 13), (3, 5, 67)]
LARGE_SHAPE = (601, 499)  # over a chunk, over the smallest memory budget, and worth splitting among workers


def random_array(rng, shape, dtype):
    if dtype in FLOATS:
        return rng.normal(size=shape).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def random_model(rng):
    model = {
        f"{name}{shape}": random_array(rng, shape, DTYPES[name])
        for name in DTYPES
        for shape in SMALL_SHAPES[:6]
    }
    model |= {f"odd.{dtype}": random_array(rng, SMALL_SHAPES[6], dtype) for dtype in FLOATS}
    return model | {"large": random_array(rng, LARGE_SHAPE, DTYPES["F32"])}


def random_tensor(rng, like):
    if like.dtype not in FLOATS:
        return random_array(rng, like.shape, like.dtype)
    # Mostly dense and in the model's own type, as in real runs, so that folds fill their batches.
    dtype = like.dtype if rng.random() < 0.6 else FLOATS[rng.integers(4)]
    layout = rng.choice(["dense", "sparse", "rows", "blocks"], p=[0.55, 0.15, 0.15, 0.15])
    if layout == "dense" or (layout == "rows" and like.ndim == 0):
        return random_array(rng, like.shape, dtype)
    if layout == "blocks":
        block = 1 << int(rng.integers(4, 13))
        scales = rng.normal(size=math.ceil(like.size / block)) / 100
        steps = random_array(rng, like.shape, DTYPES["I8"])
        return blocks(scales, steps, block) if rng.random() < 0.5 else blocks(scales, steps >> 4, block, "I4")
    make, places, row = (
        (sparse, like.size, ()) if layout == "sparse" else (rows, like.shape[0], like.shape[1:])
    )
    indices = rng.permutation(places)[: rng.integers(places + 1)]
    if rng.random() < 0.5:
        indices.sort()
    return make(indices, random_array(rng, (len(indices), *row), dtype), like.shape, rng.choice(["i4", "i8"]))


def random_update(rng, model):
    """In a random order, so that one-byte types leave the wider ones after them misaligned."""
    names = [str(name) for name in rng.permutation(list(model)) if rng.random() < 0.85]
    weight = rng.choice([0, rng.integers(1, 5000), rng.uniform(0.001, 100)], p=[0.1, 0.5, 0.4])
    return Update({name: random_tensor(rng, model[name]) for name in names}, weight, bool(rng.random() < 0.4))


def play(daemon, seed, **options):
    rng = np.random.default_rng(seed)
    model = random_model(rng)
    server = daemon(model, clients_per_round=11, **options)
    for number in (1, 2):
        updates = [random_update(rng, model) for _ in range(11)]
        for site, update in enumerate(updates):
            framing = {
                "chunk": [1, *rng.integers(1, 3000, 3), rng.integers(1 << 20)],
                "per_header": rng.integers(40),
            }
            server.client.push(f"site-{site}", update.tensors, update.weight, delta=update.delta, **framing)
        result = server.client.pull(number)
        assert_mean(result, model, updates, options.get("accumulate", "f64"))
        assert_same(load_model(server.model_path(number)), result)
        model = result


@pytest.mark.parametrize("accumulate", ["f64", "f32"])
@pytest.mark.parametrize(("seed", "backend"), list(enumerate(["auto", "blas", "simd", "reference"])))
def test_every_back_end_and_accumulator(daemon, seed, backend, accumulate):
    play(daemon, seed, kernel_backend=backend, accumulate=accumulate)


@pytest.mark.threads
@pytest.mark.parametrize(
    ("seed", "durability", "budget", "threads"),
    [
        (10, "update", "1MiB", 3),
        (11, "round", "1MiB", 1),
        (12, "update", "6MiB", 1),
        (13, "round", "6MiB", 4),
    ],
)
def test_updates_that_outgrow_the_memory_budget(daemon, seed, durability, budget, threads):
    play(daemon, seed, durability=durability, memory_budget=budget, threads=threads)


@pytest.mark.threads
def test_updates_held_in_memory_alone(daemon):
    play(daemon, 20, durability="round", threads=4)
