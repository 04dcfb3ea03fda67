"""Draws each rule's curve on Fashion-MNIST while 2 of 10 sites send scaled, sign-flipped updates."""

import argparse
import json
from pathlib import Path
from typing import Any

import fedagg
import torch
from fashion import CLASSES, Examples, partition
from matplotlib.figure import Figure
from torch import nn

SITES = 10
ATTACKERS = ("site-0", "site-1")
BATCH = 32

# Each run's options for `fedagg serve`. All but the first are attacked.
RUNS: dict[str, dict[str, Any]] = {
    "FedAvg, no attack": {},
    "FedAvg": {},
    "Median": {"aggregator": "median"},
    "Trimmed mean": {"aggregator": "trimmed-mean", "trim_fraction": 0.2},
    "Multi-Krum": {"aggregator": "multi-krum", "byzantine": len(ATTACKERS)},
}


def make_net() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 200), nn.ReLU(), nn.Linear(200, CLASSES))


def train(net: nn.Module, examples: Examples, steps: int) -> None:
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for batch in torch.randint(len(examples.labels), (steps, BATCH)):
        optimizer.zero_grad()
        torch.autograd.backward(
            nn.functional.cross_entropy(net(examples.images[batch]), examples.labels[batch])
        )
        optimizer.step()


@torch.no_grad()
def accuracy(net: nn.Module, tests: list[Examples]) -> float:
    right = sum(int((net(images).argmax(1) == labels).sum()) for images, labels in tests)
    return right / sum(len(labels) for _, labels in tests)


def run(
    data: list[tuple[Examples, Examples]], rule: dict[str, Any], attack: float, options: Any
) -> list[float]:
    """The test accuracy of each version. The attackers send their deltas times `attack`."""
    torch.manual_seed(options.seed)
    net = make_net()
    sites = {f"site-{number}": examples for number, (examples, _) in enumerate(data)}
    tests = [examples for _, examples in data]
    curve: list[float] = []
    with (
        fedagg.Server(net, rounds=options.rounds, clients_per_round=SITES, **rule) as server,
        fedagg.Client(server.address, names=list(sites)) as client,
    ):
        for task in client.rounds():
            task.load_into(net)
            if len(curve) < task.round:
                curve.append(accuracy(net, tests))
            train(net, sites[task.name], options.steps)
            factor = attack if task.name in ATTACKERS else 1
            before = task.model.torch()
            # Once FedAvg has collapsed, training overflows, and the daemon would refuse the result.
            delta = {
                name: (factor * (after - before[name])).nan_to_num(0, 0, 0)
                for name, after in net.state_dict().items()
            }
            task.push(delta, weight=len(sites[task.name].labels), delta=True)
        net.load_state_dict(client.final_model().torch())
    return [*curve, accuracy(net, tests)]


def draw(curves: dict[str, list[float]], attack: float, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for number, (name, curve) in enumerate(curves.items()):
        axes.plot(
            [100 * value for value in curve], "-" if number else "k--", label=f"{name}: {curve[-1]:.1%}"
        )
    title = f"{len(ATTACKERS)} of {SITES} sites send their deltas times {attack:g}"
    axes.set(title=title, xlabel="Round", ylabel="Test accuracy (%)", ylim=(0, 100))
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend(loc="center right")
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, help="(%(default)s)")
    parser.add_argument(
        "--steps", type=int, default=50, help="batches for each site in a round (%(default)s)"
    )
    parser.add_argument("--attack", type=float, default=-10, help="the attackers' factor (%(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("example-runs/attack"), help="(%(default)s)")
    options = parser.parse_args()
    torch.set_num_threads(1)  # a net this small gains nothing from more
    data = partition(SITES, options.seed)
    curves: dict[str, list[float]] = {}
    for name, rule in RUNS.items():
        curves[name] = run(data, rule, options.attack if curves else 1, options)
        print(f"{name:18} {curves[name][-1]:.2%}", flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "curves.json").write_text(json.dumps(curves))
    draw(curves, options.attack, options.out / "curves.png")
    print(f"curves.png and curves.json are in {options.out}")


if __name__ == "__main__":
    main()
