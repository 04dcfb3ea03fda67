"""Under --reproducible, every release publishes the same bytes. The digests were taken from 0.1.0."""

import hashlib

import numpy as np
import pytest

SIZE = 1000


def values(seed):
    """Irregular numbers from integer arithmetic alone, so that no library's version can change them."""
    numbers = (np.arange(SIZE, dtype=np.int64) * 7919 + seed * 104_729) ** 2 % 1_000_003
    return (numbers - 500_000) / 250_007


def model(seed):
    counts = (values(seed + 2) * 1000).astype(np.int64)
    return {"single": values(seed).astype(np.float32), "double": values(seed + 1), "counts": counts}


@pytest.mark.parametrize(
    ("options", "digest"),
    [
        ({}, "959099b7066b9e85"),
        ({"optimizer": "adam", "clip_norm": 60}, "48fedb39fc2f25d6"),
        ({"optimizer": "momentum", "max_weight": 2}, "0f9d02e0ca52bc9a"),
        ({"aggregator": "median"}, "f907e9aa126c277c"),
        ({"aggregator": "trimmed-mean"}, "d451048fb58c76a1"),
        ({"aggregator": "fednova"}, "1a649e5a32103d04"),
    ],
)
def test_the_third_version_has_the_released_bytes(daemon, options, digest):
    server = daemon(model(0), reproducible=True, clients_per_round=5, **options)
    for round in (1, 2, 3):
        for site in range(5):
            update = model(100 * round + 10 * site)
            server.client.push(f"site-{site}", update, 0.7 * (site + 1), metrics={"local_steps": site + 1})
        published = server.client.pull(round)
    assert hashlib.sha256(published.payload).hexdigest()[:16] == digest
