"""The robust rules against the installed Flower's functions, whose Multi-Krum gets equal weights."""

import numpy as np
import pytest
from flwr.server.strategy import aggregate as flower

pytestmark = pytest.mark.ml

RULES = {
    "median": flower.aggregate_median,
    "trimmed-mean": lambda results: flower.aggregate_trimmed_avg(results, 0.2),
    "krum": lambda results: flower.aggregate_krum(results, 2, to_keep=0),
    "multi-krum": lambda results: flower.aggregate_krum(
        [(arrays, 1) for arrays, _ in results], 2, to_keep=10
    ),
    "bulyan": lambda results: flower.aggregate_bulyan(results, 2, flower.aggregate_krum, to_keep=0),
}


@pytest.mark.parametrize("rule", RULES)
def test_three_rounds_agree_with_flower(daemon, rule):
    rng = np.random.default_rng(1)
    expected = [np.float32(rng.normal(size=shape)) for shape in [(20, 30), (20,)]]
    server = daemon(
        dict(zip("wb", expected, strict=True)),
        aggregator=rule,
        clients_per_round=12,
        byzantine=None if rule in ("median", "trimmed-mean") else 2,
    )
    for version in (1, 2, 3):
        results = []
        for client in range(12):
            step = 10 if client in (3, 7) else 0.1
            arrays = [np.float32(array + step * rng.normal(size=array.shape)) for array in expected]
            results.append((arrays, int(rng.integers(1, 100))))
            server.client.push(f"site-{client:02}", dict(zip("wb", arrays, strict=True)), results[-1][1])
        expected = RULES[rule](results)
        model = server.client.pull(version)
        for key, array in zip("wb", expected, strict=True):
            np.testing.assert_allclose(model[key], array, rtol=0, atol=1e-6)
