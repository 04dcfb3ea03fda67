"""Three sites train a Flax network with BatchNorm on handwritten digits."""

import argparse
from typing import Any

import fedagg
import jax
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import load_digits


class Net(nn.Module):
    @nn.compact
    def __call__(self, x: Any, training: bool = False) -> Any:
        x = nn.BatchNorm(use_running_average=not training, momentum=0.9)(nn.Dense(32)(x))
        return nn.Dense(10)(nn.relu(x))


@jax.jit
def step(variables: Any, x: Any, y: Any) -> Any:
    def loss(params: Any) -> Any:
        logits, state = Net().apply({**variables, "params": params}, x, True, mutable="batch_stats")
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean(), state

    gradients, state = jax.grad(loss, has_aux=True)(variables["params"])
    return {"params": jax.tree.map(lambda p, g: p - 0.2 * g, variables["params"], gradients), **state}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=20)
rounds = parser.parse_args().rounds

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype(np.float32)
sites = {f"site-{i}": np.arange(i, len(labels), 4) for i in range(3)}  # the last quarter is for testing
variables = jax.jit(Net().init)(jax.random.key(0), images[:1])

with (
    fedagg.Server(variables, rounds=rounds, clients_per_round=len(sites)) as server,
    fedagg.Client(server.address, names=sites) as client,
):
    for task in client.rounds():
        rows = sites[task.name]
        variables = task.load_like(variables)
        for batch in rows[:448].reshape(-1, 32):
            variables = step(variables, images[batch], labels[batch])
        task.push(variables, weight=len(rows))
    variables = client.final_model().load_like(variables)

predicted = np.argmax(jax.jit(Net().apply)(variables, images[3::4]), axis=1)
print(f"Accuracy: {np.mean(predicted == labels[3::4]):.1%}")
