"""One site that fine-tunes distilgpt2 with LoRA on the lines of a text file. Only the adapters travel.

fedagg serve --state-dir lora --rounds 8 --clients-per-round 2 --evaluate-every 2 &
python transformers_site.py 127.0.0.1:7070 ../lora/texts/bakery.txt &
python transformers_site.py 127.0.0.1:7070 ../lora/texts/harbour.txt
"""

import sys
from pathlib import Path

import fedagg.transformers
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

BASE = "distilbert/distilgpt2"

address, text = sys.argv[1], Path(sys.argv[2])
tokenizer = AutoTokenizer.from_pretrained(BASE)
tokenizer.pad_token = tokenizer.eos_token
lines = [tokenizer(line) for line in text.read_text().splitlines()]
lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules=["c_attn"], fan_in_fan_out=True)

trainer = Trainer(
    get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), lora),
    TrainingArguments(f"example-runs/{text.stem}", learning_rate=5e-3, save_strategy="no", report_to="none"),
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=lines,
    eval_dataset=lines,
)
fedagg.transformers.train(trainer, address=address, name=text.stem, steps=4)

trainer.save_model()
print(f"The federation's adapters are in {trainer.args.output_dir}")
