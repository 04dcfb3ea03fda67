"""Fine-tunes distilgpt2 with LoRA. Each site loads the bf16 base itself, and only f32 adapters travel."""

import argparse
import contextlib
from pathlib import Path

import fedagg
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "distilbert/distilgpt2"
TEXTS = sorted((Path(__file__).parent / "texts").glob("*.txt"))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", nargs="*", type=Path, default=TEXTS, help="a file of lines for each site")
parser.add_argument("--out", type=Path, default=Path("example-runs/lora"), help="(%(default)s)")
parser.add_argument("--rounds", type=int, default=6, help="(%(default)s)")
parser.add_argument("--steps", type=int, default=4, help="for each site in a round (%(default)s)")
parser.add_argument("--server", metavar="HOST:PORT", help="join this daemon, which sets the rounds")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(BASE, pad_token="<|endoftext|>")
lines = {text.stem: text.read_text().splitlines() for text in options.texts}
base = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.bfloat16)
fingerprint = fedagg.fingerprint(base)  # before peft changes it; a site with another base gets BaseMismatch
torch.manual_seed(0)
config = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(base, config).train()

with contextlib.ExitStack() as stack:
    if not (address := options.server):
        address = stack.enter_context(
            fedagg.Server(rounds=options.rounds, clients_per_round=len(lines))
        ).address
    client = stack.enter_context(fedagg.Client(address, names=lines, base=fingerprint))
    client.init(model)
    for task in client.rounds():
        task.load_into(model)
        batch = tokenizer(lines[task.name], padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        optimizer = torch.optim.AdamW(model.parameters(), lr=task.config.get("lr", 0.003))
        for _ in range(task.config.get("steps", options.steps)):
            optimizer.zero_grad()
            (loss := model(**batch, labels=labels).loss).backward()
            optimizer.step()
        sent = task.push(model, weight=len(labels), metrics={"loss": loss}).payload_bytes
        print(f"Round {task.round}, {task.name}: loss {loss.item():.2f}, sent {sent / 1e6:.2f} MB")
    client.final_model().load_into(model)

for site in lines:
    model.save_pretrained(options.out / site)
for prompt in ["The harbour of", "The bakers of"]:
    start = tokenizer(prompt, return_tensors="pt")
    tokens = model.eval().generate(**start, max_new_tokens=7, pad_token_id=tokenizer.pad_token_id)
    print(repr(tokenizer.decode(tokens[0])))
