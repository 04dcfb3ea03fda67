"""Peak memory stays within the plan. tests/algorithms has the rules that keep a round on disk."""

import fedagg
import numpy as np
import pytest

from . import gauges
from .models import patterned
from .sizes import size

pytestmark = pytest.mark.release

ALGORITHMS = {
    "adam": {"optimizer": "adam"},
    "reproducible": {"reproducible": True, "clip_norm": 1, "optimizer": "yogi"},
    "private": {"dp_noise": 1, "dp_epsilon": 100, "clip_norm": 1},
    "async": {"mode": "async", "optimizer": "momentum"},
    "fednova": {"aggregator": "fednova"},
    "scaffold": {"aggregator": "scaffold"},
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_two_rounds_and_a_restart(daemon, name):
    values = size(6_000_000, 25_500_000)
    server = daemon(
        patterned(values, 0),
        clients_per_round=2,
        memory_budget="1MiB",
        durability="round",
        **ALGORITHMS[name],
    )
    update = patterned(values, 1)
    if name == "scaffold":
        update |= {f"fedagg.control.{key}": np.ones_like(array) for key, array in update.items()}
    with fedagg.Client(server.address, names=list("abcd")) as client:
        for number, site in enumerate("abcd"):
            round = 1 if name == "async" else 1 + number // 2  # so that two are stale
            client.push(update, name=site, weight=1, round=round, metrics={"local_steps": 1 + number})
        assert client.pull(2)["layers.0.weight"].any()
    gauges.assert_within_plan(server)
    server.restart()
    gauges.assert_within_plan(server)
