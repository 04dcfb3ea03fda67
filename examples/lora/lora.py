"""Fine-tunes distilgpt2 with LoRA. Each site loads the bf16 base itself, and only f32 adapters travel."""

import argparse
import functools
import multiprocessing
from pathlib import Path

import fedagg
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

BASE = "distilbert/distilgpt2"
TEXTS = sorted((Path(__file__).parent / "texts").glob("*.txt"))

logging.disable_progress_bar()


def load_base() -> torch.nn.Module:
    base: torch.nn.Module = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.bfloat16)
    return base


def add_adapters(base: torch.nn.Module) -> PeftModel:
    """peft makes the adapters f32, whatever the base's type."""
    config = LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True
    )
    return get_peft_model(base, config)


def read_batch(text: Path) -> dict[str, torch.Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(text.read_text().splitlines(), padding=True, return_tensors="pt")
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def train(model: PeftModel, batch: dict[str, torch.Tensor], steps: int, rate: float) -> None:
    model.train()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=rate)
    for _ in range(steps):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()


def run_site(address: str, out: Path, text: Path) -> None:
    """Trains on one file until the run ends, and saves the federation's adapters in a folder under `out`."""
    torch.manual_seed(0)
    base, batch = load_base(), read_batch(text)
    # This takes the fingerprint, before peft changes the base. A site with another base gets BaseMismatch.
    with fedagg.Client(address, name=text.stem, base=base) as client:
        model = add_adapters(base)

        def evaluate(task: fedagg.EvaluationTask) -> tuple[int, dict[str, float]]:
            set_peft_model_state_dict(model, task.model.torch())
            with torch.no_grad():
                return len(batch["labels"]), {"loss": model.eval()(**batch).loss.item()}

        client.init(get_peft_model_state_dict(model))
        for task in client.rounds(evaluate=evaluate):
            set_peft_model_state_dict(model, task.model.torch())
            train(model, batch, int(task.config.get("steps", 4)), float(task.config.get("lr", 0.003)))
            task.push(get_peft_model_state_dict(model), weight=len(batch["labels"]))
        set_peft_model_state_dict(model, client.final_model().torch())
    model.save_pretrained(out / text.stem)


def run_sites(address: str, out: Path, texts: list[Path]) -> None:
    """A process for each. The first to fail ends the others."""
    threads = max(1, torch.get_num_threads() // len(texts))
    with multiprocessing.get_context("spawn").Pool(len(texts), torch.set_num_threads, [threads]) as pool:
        list(pool.imap_unordered(functools.partial(run_site, address, out), texts))
        pool.close()
        pool.join()


def report(address: str, adapters: Path) -> None:
    with fedagg.Client(address) as client:
        history = client.history()
    for evaluation in history.evaluations:
        print(f"Round {evaluation.version}: loss {evaluation.metrics['loss']:.2f}")
    print(f"Each update was {history.rounds[0].payload_bytes / history.rounds[0].accepted / 1e6:.2f} MB")

    model = PeftModel.from_pretrained(load_base(), adapters)
    tokenizer = AutoTokenizer.from_pretrained(BASE)
    for prompt in ["The harbour of", "The bakers of"]:
        start = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**start, max_new_tokens=7, pad_token_id=tokenizer.eos_token_id)
        print(f"With {adapters}: {tokenizer.decode(tokens[0])!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", type=Path, default=TEXTS, help="a file of lines for each site")
    parser.add_argument("--out", type=Path, default=Path("example-runs/lora"), help="(%(default)s)")
    parser.add_argument("--rounds", type=int, default=6, help="(%(default)s)")
    parser.add_argument("--steps", type=int, default=4, help="for each site in a round (%(default)s)")
    parser.add_argument("--server", metavar="HOST:PORT", help="join this daemon, which sets rounds and steps")
    options = parser.parse_args()
    adapters = options.out / options.texts[0].stem
    if options.server:
        run_sites(options.server, options.out, options.texts)
        report(options.server, adapters)
        return
    settings = {"steps": options.steps}
    with fedagg.Server(
        rounds=options.rounds, clients_per_round=len(options.texts), config=settings
    ) as server:
        print(f"Training; http://{server.http_address}/ shows the run", flush=True)
        run_sites(server.address, options.out, options.texts)
        report(server.address, adapters)


if __name__ == "__main__":
    main()
