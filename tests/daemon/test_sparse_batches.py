"""A batch of sparse updates is folded in one sweep, which must not change a bit of the result."""

import numpy as np
import pytest

from tests.harness import assert_same, sparse

SIZE = 400_000
# From, to and how many: even, crowded and disjoint, from less than a turn to several pieces.
SPREADS = [
    (0, SIZE, 150_000),
    (0, 70_000, 70_000),
    (300_000, SIZE, 32_768),
    (0, SIZE, 1_025),
    (0, SIZE, 90_000),
    (0, SIZE, 5),
    (50_000, 90_000, 32_769),
    (0, SIZE, 100_000),
]


@pytest.mark.parametrize("budget", ["1MiB", "64MiB"])
@pytest.mark.parametrize("shuffled", [None, 2])
def test_each_element_gets_its_terms_in_order_of_arrival(daemon, budget, shuffled):
    rng = np.random.default_rng(5)
    server = daemon({"w": np.zeros(SIZE)}, clients_per_round=len(SPREADS), memory_budget=budget)
    total, weights = np.zeros(SIZE), 0
    for site, (low, high, count) in enumerate(SPREADS):
        indices = low + rng.permutation(high - low)[:count]
        if site != shuffled:
            indices.sort()
        values = rng.normal(size=count).astype(["f8", "f4", "f2"][site % 3])
        weight = 3.0 + site
        tensor = sparse(indices, values, (SIZE,), ["i4", "i8"][site % 2])
        server.client.push(f"site-{site}", {"w": tensor}, weight, delta=True)
        total[indices] += weight * values.astype("f8")
        weights += weight
    assert_same(server.client.pull(1), {"w": total / weights})


@pytest.mark.parametrize("options", [{}, {"clip_norm": 1e6}, {"reproducible": True}])
def test_sparse_updates_share_a_batch_larger_than_a_dense_launch(daemon, options):
    """Each also has a dense tensor, and one in the second batch is all dense. Whole numbers add exactly."""
    rng = np.random.default_rng(6)
    sites, size = 32, 50_000
    server = daemon({"w": np.zeros(size), "b": np.zeros(40)}, clients_per_round=sites, **options)
    total = {"w": np.zeros(size), "b": np.zeros(40)}
    for site in range(sites):
        indices = np.sort(rng.permutation(size)[:2_000])
        delta = {"w": np.zeros(size), "b": rng.integers(-9, 9, 40).astype("f8")}
        delta["w"][indices] = rng.integers(-9, 9, len(indices))
        sent = delta if site == 27 else delta | {"w": sparse(indices, delta["w"][indices], (size,), "i4")}
        server.client.push(f"site-{site}", sent, 2, delta=True)
        total = {name: total[name] + delta[name] for name in total}
    assert_same(server.client.pull(1), {name: values / sites for name, values in total.items()})
