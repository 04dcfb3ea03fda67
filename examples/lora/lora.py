"""Fine-tunes distilgpt2 with LoRA. Each site loads the bf16 base itself, and only f32 adapters travel."""

import argparse
import contextlib
from pathlib import Path

import fedagg
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

TEXTS = sorted(Path(__file__).parent.glob("texts/*.txt"))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", nargs="*", type=Path, default=TEXTS, help="a file of lines for each site")
parser.add_argument("--out", type=Path, default=Path("example-runs/lora"), help="(%(default)s)")
parser.add_argument("--rounds", type=int, default=6, help="(%(default)s)")
parser.add_argument("--steps", type=int, default=4, help="for each site in a round (%(default)s)")
parser.add_argument("--server", metavar="HOST:PORT", help="join this daemon, which sets the rounds")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
base = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.bfloat16)
fingerprint = fedagg.fingerprint(base)  # before peft changes it; a site with another base gets BaseMismatch
torch.manual_seed(0)
config = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(base, config)
sites = {f.stem: tokenizer(f.read_text().splitlines(), padding=True, return_tensors="pt") for f in args.texts}
for batch in sites.values():
    batch["labels"] = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)


def evaluate(task: fedagg.EvaluationTask) -> tuple[int, dict[str, float]]:
    task.load_into(model)
    return len(sites[task.name].labels), {"loss": model.eval()(**sites[task.name]).loss.item()}


with contextlib.ExitStack() as stack:
    own = args.server or stack.enter_context(fedagg.Server(rounds=args.rounds, clients_per_round=len(sites)))
    client = stack.enter_context(fedagg.Client(args.server or own.address, names=sites, base=fingerprint))
    client.init(model)
    for task in client.rounds(evaluate=torch.no_grad()(evaluate)):
        task.load_into(model)
        optimizer = torch.optim.AdamW(model.parameters(), lr=task.config.get("lr", 0.003))
        for _ in range(task.config.get("steps", args.steps)):
            optimizer.zero_grad()
            (loss := model.train()(**sites[task.name]).loss).backward()
            optimizer.step()
        sent = task.push(model, weight=len(sites[task.name].labels), metrics={"loss": loss}).payload_bytes
        print(f"Round {task.round}, {task.name}: loss {loss.item():.2f}, sent {sent / 1e6:.2f} MB")
    client.final_model().load_into(model)
    for evaluation in client.history().evaluations:
        print(f"The shared model after round {evaluation.version}: loss {evaluation.metrics['loss']:.2f}")

for site in sites:
    model.save_pretrained(args.out / site)
for prompt in ["The harbour of", "The bakers of"]:
    tokens = model.eval().generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=7)
    print(repr(tokenizer.decode(tokens[0])))
