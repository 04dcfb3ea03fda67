"""Fine-tunes distilgpt2 at sites of LoRA rank 4, 8 and 16, each with a Hugging Face Trainer. It does so
twice: with --aggregator lora, and by padding the factors with zeros and averaging them."""

import argparse
import json
import multiprocessing
import sys
from functools import partial
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any

import fedagg
import fedagg.transformers
import torch
from matplotlib.figure import Figure
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, PrinterCallback, Trainer, TrainingArguments

sys.path.append(str(Path(__file__).parents[1] / "diloco"))
from diloco import read_site  # sayings from Debian's `fortunes` package

RANKS = {"computers": 4, "politics": 8, "science": 16}  # each site has the sayings on one subject
RUN_RANK = max(RANKS.values())
SCALE = 2  # alpha / r. Padding needs the same at every site, but --aggregator lora does not.
PRODUCTS, PADDING = "--aggregator lora", "zero-padded averaging"


def with_adapter(model: str, rank: int) -> Any:
    base = AutoModelForCausalLM.from_pretrained(model)
    torch.manual_seed(0)
    layers = {"target_modules": ["c_attn"], "fan_in_fan_out": True}
    return get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=SCALE * rank, **layers))


class Padded(fedagg.Adapter):
    """The baseline. It sends a site's factors with zeros up to the run's rank, and loads the first r."""

    @staticmethod
    def accepts(model: object) -> bool:
        return isinstance(model, PeftModel)

    def factors(self) -> dict[str, Any]:
        return {
            name.replace(".default", ""): p for name, p in self.model.named_parameters() if "lora_" in name
        }

    def tensors(self) -> dict[str, Any]:
        missing = RUN_RANK - self.model.active_peft_config.r
        return {
            name: torch.nn.functional.pad(factor, (0, 0, 0, missing) if "lora_A" in name else (0, missing))
            for name, factor in self.factors().items()
        }

    def slots(self, shapes: Any, metadata: Any) -> dict[str, None]:
        return dict.fromkeys(self.factors())

    def load(self, arrays: Any) -> None:
        for name, factor in self.factors().items():
            factor.data.copy_(torch.from_numpy(arrays[name][: factor.shape[0], : factor.shape[1]]))


def train_site(args: argparse.Namespace, method: str, address: str, site: str) -> None:
    """Runs in a process of its own."""
    torch.set_num_threads(max(torch.get_num_threads() // len(RANKS), 1))
    if method == PADDING:  # it comes last, so nothing has to undo this
        fedagg.register_adapter(Padded)
    trainer = Trainer(
        with_adapter(args.model, RANKS[site]),
        TrainingArguments(
            str(args.out / site),
            per_device_train_batch_size=2,
            learning_rate=args.lr,
            lr_scheduler_type="constant",
            save_strategy="no",
            disable_tqdm=True,
            report_to="none",
            use_cpu=True,
        ),
        train_dataset=[{"input_ids": tokens, "labels": tokens} for tokens in read_site(site, args.model)[0]],
    )
    trainer.remove_callback(PrinterCallback)
    fedagg.transformers.train(trainer, address=address, name=site, steps=args.steps, weight=1)


def federate(args: argparse.Namespace, method: str, sites: Pool) -> list[fedagg.Model]:
    """Returns every version. The first model has the run's rank."""
    with (
        fedagg.Server(
            with_adapter(args.model, RUN_RANK),
            aggregator="lora" if method == PRODUCTS else "fedavg",
            rounds=args.rounds,
            clients_per_round=len(RANKS),
            keep_versions=args.rounds + 1,
        ) as server,
        fedagg.Client(server.address) as client,
    ):
        list(sites.imap_unordered(partial(train_site, args, method, server.address), RANKS))
        if method == PRODUCTS:
            errors = (f"{summary.truncation_error:.1%}" for summary in client.history().rounds)
            print("Truncation error in each round:", *errors)
        return [client.pull(version) for version in range(args.rounds + 1)]


def held_out_loss(model: Any, sequences: torch.Tensor) -> float:
    with torch.no_grad():
        batches = torch.split(sequences, 4)
        return sum(len(b) * float(model.eval()(b, labels=b).loss) for b in batches) / len(sequences)


def draw(curves: dict[str, list[float]], out: Path) -> None:
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for method, losses in curves.items():
        axes.plot(losses, marker="o", label=method)
    axes.set(title="LoRA at sites of rank 4, 8 and 16", xlabel="Round", ylabel="Held-out loss at rank 16")
    axes.locator_params(axis="x", integer=True)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(out / "curves.png", dpi=110)
    (out / "curves.json").write_text(json.dumps(curves))


def main(args: argparse.Namespace, sites: Pool) -> None:
    held_out = torch.cat([read_site(site, args.model)[1] for site in RANKS])
    model, curves = with_adapter(args.model, RUN_RANK), dict[str, list[float]]()
    for method in (PRODUCTS, PADDING):
        print(f"Training: {method}", flush=True)
        versions, curves[method] = federate(args, method, sites), []
        for version in versions:
            version.load_into(model)
            curves[method].append(held_out_loss(model, held_out))
            print(f"Version {version.version}: held-out loss {curves[method][-1]:.4f}", flush=True)
        if method == PRODUCTS:
            versions[-1].save_pretrained(args.out / "adapter")
    draw(curves, args.out)
    loaded = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(args.model), args.out / "adapter")
    print(f"PeftModel.from_pretrained gives a held-out loss of {held_out_loss(loaded, held_out):.4f}")
    print(f"The adapter and curves.png are in {args.out}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder (%(default)s)")
parser.add_argument("--rounds", type=int, default=6, help="(%(default)s)")
parser.add_argument("--steps", type=int, default=12, help="for each site in a round (%(default)s)")
parser.add_argument("--lr", type=float, default=1e-3, help="of the sites' AdamW (%(default)s)")
parser.add_argument("--out", type=Path, default=Path("example-runs/lora-ranks"), help="(%(default)s)")

if __name__ == "__main__":
    arguments = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(len(RANKS)) as pool:  # before PyTorch starts any thread
        main(arguments, pool)
