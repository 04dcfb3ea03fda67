"""Fine-tunes distilgpt2 at four sites with DiLoCo, twice: uncompressed, and compressed in both directions."""

import argparse
import contextlib
import json
import random
import re
import urllib.request
from pathlib import Path
from typing import Literal

import fedagg
import torch
from matplotlib.figure import Figure
from transformers import AutoModelForCausalLM, AutoTokenizer

FORTUNES = Path("/usr/share/games/fortunes")  # from Debian's `fortunes` package
SITES = ["computers", "definitions", "politics", "science"]  # each has the sayings on one subject
LENGTH, BATCH = 64, 2  # tokens in a sequence, and sequences in a step
DENSE, COMPRESSED = "dense", "int4 up, int8 down"

Curve = list[tuple[int, float]]  # for each version: the bytes moved so far, and the held-out loss


def read_site(site: str, model: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the site's training sequences, and its held-out ones. No saying is in both."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    sayings = (FORTUNES / site).read_text(encoding="utf-8").split("\n%\n")
    random.Random(0).shuffle(sayings)

    def sequences(part: list[str]) -> torch.Tensor:
        tokens = tokenizer(tokenizer.eos_token.join(part), verbose=False).input_ids
        return torch.tensor(tokens).unfold(0, LENGTH, LENGTH)

    return sequences(sayings[50:]), sequences(sayings[:50])[:8]


def bytes_moved(server: fedagg.Server) -> int:
    """Returns all that the daemon has received and sent, by its own counters."""
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(f"http://{server.http_address}/metrics") as page:
        counters = re.findall(r'fedagg_bytes_total{kind="(?:in|out)"} (\d+)', page.read().decode())
    return sum(map(int, counters))


def federate(args: argparse.Namespace, up: Literal["int4"] | None, down: str | None) -> Curve:
    """The sites take turns with one model, but each has its own connection and does its own downloads."""
    net = AutoModelForCausalLM.from_pretrained(args.model)
    data = {site: read_site(site, args.model) for site in SITES}
    inner = {site: torch.optim.AdamW(net.parameters(), lr=args.lr, fused=True) for site in SITES}

    def train(task: fedagg.Task) -> None:
        torch.manual_seed(task.round * len(SITES) + SITES.index(task.name))
        sequences, optimizer = data[task.name][0], inner[task.name]  # its moments last from round to round
        for _ in range(args.steps):
            batch = sequences[torch.randint(len(sequences), (BATCH,))]
            net.train()(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    def held_out_loss() -> float:
        with torch.no_grad():
            loss = sum(net.eval()(held, labels=held).loss.item() for _, held in data.values()) / len(SITES)
        print(f"Version {len(losses)}: held-out loss {loss:.4f} after {moved[-1] / 1e9:.2f} GB", flush=True)
        return float(loss)

    moved, losses = [0], list[float]()
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            fedagg.Server(
                net,
                optimizer="nesterov",
                download_compression=down,
                rounds=args.rounds,
                clients_per_round=len(SITES),
                keep_versions=2,
            )
        )
        clients = [stack.enter_context(fedagg.Client(server.address, name=s, compression=up)) for s in SITES]
        for tasks in zip(*(client.rounds() for client in clients), strict=True):
            for task in tasks:
                task.load_into(net)
                if task is tasks[0]:
                    losses.append(held_out_loss())
                train(task)
                task.push(net, weight=1)
            moved.append(bytes_moved(server))
        clients[0].final_model().load_into(net)
        losses.append(held_out_loss())
    return list(zip(moved, losses, strict=True))


def report(curves: dict[str, Curve], out: Path) -> None:
    dense, small = curves[DENSE], curves[COMPRESSED]
    for number in range(1, len(dense)):
        whole, part = (curve[number][0] - curve[number - 1][0] for curve in (dense, small))
        print(f"Round {number} moved {part / 1e6:.1f} MB, {part / whole:.1%} of {whole / 1e6:.1f} MB")
    expected, loss = dense[-1][1], small[-1][1]
    print(f"Final held-out loss: {expected:.4f} dense, {loss:.4f} compressed ({loss / expected - 1:+.2%})")

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot([moved / 1e9 for moved, _ in curve], [loss for _, loss in curve], marker="o", label=name)
    axes.set(title="DiLoCo at four sites: one point for each version", ylabel="Held-out loss")
    axes.set(xlabel="GB moved, uploads and downloads of all sites")
    axes.grid(alpha=0.3)
    axes.legend()
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "curves.png", dpi=110)
    (out / "curves.json").write_text(json.dumps(curves))
    print(f"The curves are in {out / 'curves.png'}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder (%(default)s)")
parser.add_argument("--rounds", type=int, default=6, help="(%(default)s)")
parser.add_argument("--steps", type=int, default=8, help="for each site in a round (%(default)s)")
parser.add_argument("--lr", type=float, default=5e-5, help="of the sites' AdamW (%(default)s)")
parser.add_argument("--out", type=Path, default=Path("example-runs/diloco"), help="(%(default)s)")

if __name__ == "__main__":
    args = parser.parse_args()
    print(f"Training: {DENSE}")
    dense = federate(args, up=None, down=None)
    print(f"Training: {COMPRESSED}")
    report({DENSE: dense, COMPRESSED: federate(args, up="int4", down="int8")}, args.out)
