"""Simulates 1,000 clients in two processes, each with one connection and one download of each version.

The clients fit a linear model. Each has fewer examples than the model has weights, so none could do it alone.
"""

import argparse

import fedagg
import numpy as np

FEATURES = 100
TRUTH = np.random.default_rng(0).normal(size=FEATURES)


def make_examples(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The same name always gets the same examples, so no process has to hold them all."""
    random = np.random.default_rng(list(name.encode()))
    inputs = random.normal(size=(random.integers(10, 90), FEATURES))
    return inputs, inputs @ TRUTH + random.normal(scale=0.1, size=len(inputs))


def train(task: fedagg.Task) -> None:
    inputs, targets = make_examples(task.name)
    errors = inputs @ task.model["weights"] - targets
    weights = task.model["weights"] - 0.8 * inputs.T @ errors / len(errors)
    task.push({"weights": weights}, weight=len(errors), metrics={"loss": float(np.mean(errors**2))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=1000, help="(%(default)s)")
    parser.add_argument("--processes", type=int, default=2, help="(%(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="(%(default)s)")
    parser.add_argument("--server", metavar="HOST:PORT", help="join this daemon, which sets the rounds")
    options = parser.parse_args()
    history, model = fedagg.simulate(
        train,
        options.clients,
        {"weights": np.zeros(FEATURES)},
        processes=options.processes,
        address=options.server,
        rounds=None if options.server else options.rounds,
    )
    for summary in history.rounds:
        print(f"Round {summary.round}: {summary.accepted} updates, loss {summary.metrics['loss']:.4f}")
    print(f"Largest error in a weight: {np.abs(model['weights'] - TRUTH).max():.4f}")


if __name__ == "__main__":
    main()
