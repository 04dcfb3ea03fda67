"""--clip-norm and --max-weight."""

import math

import numpy as np
import pytest

from tests.harness import BF16, blocks, eventually, f32, rows, sparse

SHAPE = (600, 500)  # more than one thread's range


def clipped_mean(model, deltas, weights, bound):
    """Each tensor is averaged over the deltas that have it."""
    scales = [min(1, bound / math.sqrt(sum(np.sum(part**2) for part in delta.values()))) for delta in deltas]
    terms = list(zip(deltas, weights, scales, strict=True))
    return {
        name: x
        + sum(weight * scale * delta[name] for delta, weight, scale in terms if name in delta)
        / sum(weight for delta, weight, _ in terms if name in delta)
        for name, x in model.items()
    }


def wide(tensors):
    return {name: array.astype(np.float64) for name, array in tensors.items()}


def every_layout(random, model):
    """Updates as they are pushed, each with its true delta."""
    x = wide(model)
    full = {name: (x[name] + random.normal(size=x[name].shape)).astype(np.float32) for name in x}
    yield full, False, {name: full[name] - x[name] for name in x}
    small = {name: (1e-3 * random.normal(size=x[name].shape)).astype(BF16) for name in x}
    yield small, True, wide(small)

    places, values = random.permutation(math.prod(SHAPE))[:40_000], random.normal(size=40_000)
    delta = np.zeros(SHAPE)
    delta.flat[places] = values
    yield {"w": sparse(places, values, SHAPE)}, False, {"w": delta}

    places, values = random.permutation(SHAPE[0])[:99], random.normal(size=(99, SHAPE[1])).astype(np.float16)
    delta = np.zeros(SHAPE)
    delta[places] = values
    yield {"w": rows(places, values, SHAPE)}, False, {"w": delta}

    for dtype, reach in ("I8", 128), ("I4", 8):
        steps = random.integers(-reach, reach, SHAPE)
        scales = random.random(-(-steps.size // 64)).astype(np.float32)
        delta = steps * np.repeat(scales.astype(np.float64), 64)[: steps.size].reshape(SHAPE)
        yield {"w": blocks(scales, steps, 64, dtype)}, False, {"w": delta}


@pytest.mark.threads
@pytest.mark.parametrize("budget", ["64MiB", "1MiB"])
def test_whole_deltas_are_clipped_in_every_layout(daemon, budget):
    random = np.random.default_rng(1)
    model = {"w": random.normal(size=SHAPE), "bn.running_mean": random.normal(size=37)}
    server = daemon(model, clients_per_round=6, clip_norm=2, max_weight=3.5, threads=2, memory_budget=budget)
    for version in (1, 2):
        deltas = []
        for k, (tensors, is_delta, delta) in enumerate(every_layout(random, model)):
            server.client.push(f"site-{k}", tensors, k + 1, delta=is_delta)
            deltas.append(delta)
        expected = clipped_mean(model, deltas, [1, 2, 3, 3.5, 3.5, 3.5], 2)
        model = server.client.pull(version)
        for name in model:
            np.testing.assert_allclose(model[name], expected[name], rtol=0, atol=1e-13)
    assert [summary.clipped for summary in server.client.history().round] == [5, 5]


def test_counters_and_frozen_and_local_tensors_are_not_measured(daemon):
    model = {"w": f32(0, 0), "steps": np.array([0]), "fixed": f32(50), "own": f32(0)}
    server = daemon(model, clip_norm=5, freeze="fixed", local="own")
    server.client.push("a", model | {"w": f32(6, 8), "steps": np.array([900]), "own": f32(70)})
    result = server.client.pull(1)
    assert (result["w"].tolist(), result["steps"].tolist()) == ([3, 4], [900])


@pytest.mark.parametrize(
    ("start", "sent", "bound", "expected"),
    [
        (1, 1e300, 5, [4, 5]),  # the squares overflow
        (0, 1e-200, 5e-250, [3e-250, 4e-250]),  # they underflow
        (0, 1e300, 1.3e-23, [0, 0]),  # the factor would be the least subnormal, which is too much
        (1.7e308, 0, 5, [1.7e308, 1.7e308]),  # the norm itself overflows
    ],
)
def test_the_bound_holds_at_the_ends_of_the_range(daemon, start, sent, bound, expected):
    server = daemon({"w": np.full(2, start, np.float64)}, clip_norm=bound)
    server.client.push("a", {"w": np.array([3.0, 4.0]) * sent})
    np.testing.assert_allclose(server.client.pull(1)["w"], expected, rtol=1e-15)
    assert server.client.history().round[0].clipped == 1


def test_the_norm_has_the_same_bits_everywhere(daemon):
    random = np.random.default_rng(2)
    sizes = {"a": 300_001, "b": 77, "c": 5000}
    update = {name: random.normal(size=size) for name, size in sizes.items()}
    results = set()
    for backend, threads, order in [("reference", 1, "abc"), ("simd", 3, "cba"), ("blas", 2, "bca")]:
        model = {name: np.zeros(size) for name, size in sizes.items()}
        server = daemon(model, clip_norm=1, kernel_backend=backend, threads=threads)
        server.client.push("a", {name: update[name] for name in order})
        results.add(server.client.pull(1).payload)
    assert len(results) == 1


def test_a_crash_changes_neither_the_result_nor_the_count(daemon):
    server = daemon({"w": f32(1, 1)}, clients_per_round=4, clip_norm=5)
    server.client.push("far", {"w": f32(31, 41)})
    server.client.push("at-the-bound", {"w": f32(4, 5)})
    server.client.push("abstains", {"w": f32(99, 99)}, 0)
    server.kill()
    server.restart()
    server.client.push("also-far", {"w": f32(0, -10)}, 2, delta=True)
    assert server.client.pull(1)["w"].tolist() == [2.5, 0.5]
    server.restart()
    assert server.client.history().round[0].clipped == 2
    assert ", 2 clipped" in server.log


def test_a_greater_weight_counts_as_the_limit_for_every_type(daemon):
    server = daemon({"w": f32(0), "n": np.array([0])}, clients_per_round=2, max_weight=3)
    server.client.push("modest", {"w": f32(0), "n": np.array([0])}, 1)
    server.client.push("boastful", {"w": f32(8), "n": np.array([8])}, 2**53)
    result = server.client.pull(1)
    assert (result["w"].tolist(), result["n"].tolist()) == ([6], [6])


def test_a_checkpoint_keeps_the_count(daemon):
    server = daemon({"w": np.zeros(50_000)}, clients_per_round=6, clip_norm=1, disk_budget="2MiB")
    for k in range(6):
        if k == 5:
            eventually(lambda: any(server.state_dir.rglob("*checkpoint")))
            server.kill()
            server.restart()
        server.client.push(f"site-{k}", {"w": np.ones(50_000)})
    server.client.pull(1)
    assert server.client.history().round[0].clipped == 6
