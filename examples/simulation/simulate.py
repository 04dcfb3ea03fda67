"""Simulates 1,000 clients from two processes, each with one connection and one download of each version.

The clients fit a linear model. Each has fewer examples than the model has weights, so none could do it alone.
"""

import argparse
import contextlib
import functools
import multiprocessing

import fedagg
import numpy as np

FEATURES = 100
TRUTH = np.random.default_rng(0).normal(size=FEATURES)


def make_examples(number: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng([1, number])
    inputs = random.normal(size=(random.integers(10, 90), FEATURES))
    return inputs, inputs @ TRUTH + random.normal(scale=0.1, size=len(inputs))


def play(address: str, numbers: range) -> None:
    examples = {f"device-{number}": make_examples(number) for number in numbers}
    with fedagg.Client(address, names=list(examples)) as client:
        client.init({"weights": np.zeros(FEATURES)})
        for task in client.rounds():
            inputs, targets = examples[task.name]
            errors = inputs @ task.model["weights"] - targets
            weights = task.model["weights"] - 0.8 * inputs.T @ errors / len(errors)
            task.push({"weights": weights}, weight=len(errors), metrics={"loss": float(np.mean(errors**2))})


def simulate(address: str, clients: int, processes: int) -> None:
    shares = [range(first, clients, processes) for first in range(min(processes, clients))]
    with multiprocessing.get_context("spawn").Pool(len(shares)) as pool:
        list(pool.imap_unordered(functools.partial(play, address), shares))


def report(address: str) -> None:
    with fedagg.Client(address) as client:
        for summary in client.history().rounds:
            loss = summary.metrics["loss"]
            print(f"Round {summary.round}: {summary.accepted} updates, loss {loss:.4f}")
        print(f"Largest error in a weight: {np.abs(client.final_model()['weights'] - TRUTH).max():.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=1000, help="(%(default)s)")
    parser.add_argument("--processes", type=int, default=2, help="(%(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="(%(default)s)")
    parser.add_argument("--server", metavar="HOST:PORT", help="join this daemon, which sets the rounds")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        address = options.server
        if not address:
            server = fedagg.Server(rounds=options.rounds, clients_per_round=options.clients)
            address = stack.enter_context(server).address
        simulate(address, options.clients, options.processes)
        report(address)


if __name__ == "__main__":
    main()
