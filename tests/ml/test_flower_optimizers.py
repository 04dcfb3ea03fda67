"""The server optimisers beside Flower's own strategies, with the same clients."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import strategy

from .flower_oracle import run_under_flower

pytestmark = pytest.mark.ml

SITES, ROUNDS = 3, 6
START = np.random.default_rng(0).normal(0, 1, 1000).astype(np.float32)


def train(x, site):
    """A step towards the site's own optimum. Gives the result and its weight."""
    optimum = np.random.default_rng(site + 1).normal(0, 1, x.shape)
    return (x + 0.3 * (optimum - x)).astype(np.float32), 10 * site + 5


def record_of(x):
    return ArrayRecord({"w": Array(x)})


def under_flower(chosen):
    app = ClientApp()

    @app.train()
    def _(message, context):
        x, weight = train(message.content["arrays"]["w"].numpy(), context.node_config["partition-id"])
        content = RecordDict({"arrays": record_of(x), "metrics": MetricRecord({"num-examples": weight})})
        return Message(content, reply_to=message)

    results = []
    run_under_flower(
        lambda grid, _: results.append(chosen.start(grid, record_of(START), ROUNDS)), app, SITES, {}
    )
    return results[0].arrays["w"].numpy()


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("FedAvgM", {"server_momentum": 0.9}, {"optimizer": "momentum"}),
        ("FedAdam", {}, {"optimizer": "adam", "bias_correction": True}),
        ("FedYogi", {}, {"optimizer": "yogi"}),
        ("FedAdagrad", {}, {"optimizer": "adagrad"}),
    ],
)
def test_the_model_is_flowers(daemon, name, settings, options):
    server = daemon({"w": START}, clients_per_round=SITES, **options)
    x = START
    for number in range(1, ROUNDS + 1):
        for site in range(SITES):
            trained, weight = train(x, site)
            server.client.push(f"site{site}", {"w": trained}, weight)
        x = server.client.pull(number)["w"]
    expected = under_flower(getattr(strategy, name)(fraction_evaluate=0, **settings))
    np.testing.assert_allclose(x, expected, atol=2e-5)
