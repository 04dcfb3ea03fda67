"""Trains a small CNN with BatchNorm on Fashion-MNIST through the daemon, and draws its accuracy curve."""

import argparse
import contextlib
from pathlib import Path

import fedagg
import torch
from fashion import CLASSES, Examples, partition
from matplotlib.figure import Figure
from torch import nn
from torch.nn import functional

BATCH = 32


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 5, stride=2, padding=2, bias=False)
        self.norm1 = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 32, 3, stride=2, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(32)
        self.hidden = nn.Linear(32 * 7 * 7, 128)
        self.output = nn.Linear(128, CLASSES)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.norm1(self.conv1(images)).relu()
        features = self.norm2(self.conv2(features)).relu()
        scores: torch.Tensor = self.output(self.hidden(features.flatten(1)).relu())
        return scores


class Site:
    """One member of the federation, with a net of its own: under FedBN, part of that is never shared."""

    def __init__(self, training: Examples, test: Examples) -> None:
        self.training, self.test, self.net = training, test, Net()

    def train(self, task: fedagg.Task) -> None:
        task.load_into(self.net)
        self.net.train()
        images, labels = self.training
        rate = float(task.config.get("lr", 0.1)) * (1 - (task.round - 1) / (task.rounds or float("inf")))
        optimizer = torch.optim.SGD(self.net.parameters(), lr=rate)
        batches = torch.randint(len(labels), (int(task.config.get("steps", 16)), BATCH))
        total = 0.0
        for batch in batches:
            optimizer.zero_grad()
            loss = functional.cross_entropy(self.net(images[batch]), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.item()
        task.push(self.net.state_dict(), weight=len(labels), metrics={"loss": total / len(batches)})

    def evaluate(self, task: fedagg.EvaluationTask) -> tuple[int, dict[str, float]]:
        task.load_into(self.net)
        self.net.eval()
        images, labels = self.test
        with torch.no_grad():
            right = self.net(images).argmax(1) == labels
        return len(labels), {"accuracy": right.float().mean().item()}


def start_server(options: argparse.Namespace) -> fedagg.Server:
    return fedagg.Server(
        rounds=options.rounds,
        clients_per_round=options.sites,
        evaluate_every=options.evaluate_every,
        config={"lr": options.lr, "steps": options.steps},
        local=["norm*"] if options.fedbn else [],
    )


def take_part(client: fedagg.Client, sites: dict[str, Site]) -> None:
    client.init(Net())
    for task in client.rounds(evaluate=lambda task: sites[task.name].evaluate(task)):
        sites[task.name].train(task)


def draw(history: fedagg.History, path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    by_site = [record for record in history.clients if record.kind == "evaluated"]
    axes.scatter(
        [record.version for record in by_site],
        [100 * record.metrics["accuracy"] for record in by_site],
        s=10,
        color="0.7",
        label="Each site, on its own test images",
    )
    axes.plot(
        [evaluation.version for evaluation in history.evaluations],
        [100 * evaluation.metrics["accuracy"] for evaluation in history.evaluations],
        marker="o",
        label="All sites",
    )
    axes.set(title="Fashion-MNIST, Dirichlet(0.5) labels", xlabel="Round", ylabel="Test accuracy (%)")
    axes.set_ylim(0, 100)
    axes.locator_params("x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=120)


def report(client: fedagg.Client, folder: Path) -> None:
    history = client.history(per_client=True)
    for evaluation in history.evaluations:
        print(f"Round {evaluation.version:3}: accuracy {evaluation.metrics['accuracy']:.2%}")
    print(f"Uploaded {sum(summary.payload_bytes for summary in history.rounds) / 1e6:.1f} MB")
    folder.mkdir(parents=True, exist_ok=True)
    client.final_model().save(folder / "model.safetensors")
    history.to_json(folder / "history.json")
    draw(history, folder / "accuracy.png")
    print(f"The model, the history and accuracy.png are in {folder}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=10, help="how many share the data (%(default)s)")
    parser.add_argument("--compression", choices=["f16", "bf16", "int8", "int4", "top-1%"], help="of updates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("example-runs/cnn"), help="(%(default)s)")
    own = parser.add_argument_group("with a daemon of its own")
    own.add_argument("--rounds", type=int, default=100, help="(%(default)s)")
    own.add_argument("--steps", type=int, default=16, help="batches for each site in a round (%(default)s)")
    own.add_argument("--lr", type=float, default=0.1, help="the first round's learning rate (%(default)s)")
    own.add_argument("--evaluate-every", type=int, default=10, metavar="ROUNDS", help="(%(default)s)")
    own.add_argument("--fedbn", action="store_true", help="each site keeps its BatchNorm layers")
    joining = parser.add_argument_group("with a daemon that is running")
    joining.add_argument("--server", metavar="HOST:PORT")
    joining.add_argument("--site", type=int, nargs="+", help="the sites to play, from 0 (all)")
    options = parser.parse_args()
    if options.site and not (options.server and all(0 <= site < options.sites for site in options.site)):
        parser.error("--site needs --server, and numbers below --sites")
    return options


def main() -> None:
    options = parse_options()
    torch.set_num_threads(1)  # a net this small gains nothing from more
    torch.manual_seed(options.seed)
    data = partition(options.sites, options.seed)
    sites = {f"site-{site}": Site(*data[site]) for site in options.site or range(options.sites)}
    compression = fedagg.TopK(0.01) if options.compression == "top-1%" else options.compression
    with contextlib.ExitStack() as stack:
        address = options.server
        if not address:
            server = stack.enter_context(start_server(options))
            address = server.address
            print(f"Training; http://{server.http_address}/ shows the run", flush=True)
        client = stack.enter_context(fedagg.Client(address, names=list(sites), compression=compression))
        take_part(client, sites)
        report(client, options.out)


if __name__ == "__main__":
    main()
