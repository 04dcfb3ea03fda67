"""transformers and peft load the folders that fedagg writes, and give the site's own outputs."""

import json
from pathlib import Path

import fedagg
import peft
import pytest
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.harness import run_cli

pytestmark = pytest.mark.ml

TOKENS = torch.tensor([[1, 5, 3, 7]])
SIZES = {"vocab_size": 16, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
WIDE = SIZES | {"intermediate_size": 8, "num_key_value_heads": 2}
MODELS = {
    "tied": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**WIDE, tie_word_embeddings=True)),
    "bf16": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**WIDE)).to(torch.bfloat16),
    # transformers saves its experts under other names and shapes than they have in memory.
    "renamed": lambda: transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**WIDE, num_local_experts=2)
    ),
}


def base(kind="tied"):
    torch.manual_seed(0)
    return MODELS[kind]().eval()


def train_and_save(server, model, shard_size):
    """With one site, the result is that site's model. Gives a folder from each writer."""
    with fedagg.Client(server.address, "a") as client:
        client.init(model)
        for task in client.rounds():
            task.load_into(model)
            with torch.no_grad():
                for parameter in filter(lambda each: each.requires_grad, model.parameters()):
                    parameter.add_(torch.randn_like(parameter), alpha=0.1)
            task.push(model, weight=1)
        client.final_model().save_pretrained("python", max_shard_size=shard_size)
    result = run_cli(
        "pull", "command", "--format", "hf", "--max-shard-size", shard_size, "--server", server.address
    )
    assert result.returncode == 0, result.stderr
    return Path("python"), Path("command")


def load(folder):
    loaded, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype="auto", output_loading_info=True
    )
    assert not any(info.values()), info
    return loaded


def names_in(file):
    with safe_open(file, "pt") as opened:
        return set(opened.keys())


@pytest.mark.parametrize("kind", MODELS)
def test_a_run_that_began_from_a_model(kind):
    model = base(kind)
    model.generation_config.max_new_tokens = 7
    with fedagg.Server(rounds=1) as server:
        folders = train_and_save(server, model, 600)
    # Casting a model also rounds buffers that no file holds, so the reference is transformers' own folder.
    model.save_pretrained("own")
    expected = load("own")(TOKENS).logits
    for folder in folders:
        loaded = load(folder)
        assert torch.equal(loaded(TOKENS).logits, expected)
        assert (loaded.dtype, loaded.generation_config.max_new_tokens) == (model.dtype, 7)
        assert json.loads((folder / "config.json").read_text()) == json.loads(
            Path("own/config.json").read_text()
        )
        index = json.loads((folder / "model.safetensors.index.json").read_text())
        assert ("lm_head.weight" in index["weight_map"]) == (kind != "tied")
        assert (loaded.lm_head.weight is loaded.model.embed_tokens.weight) == (kind == "tied")


def test_a_run_that_began_from_a_folder_with_a_tokenizer():
    model = base()
    model.save_pretrained("start", max_shard_size=600)
    words = Tokenizer(models.WordLevel({"?": 0, "hello": 1, "wörld": 2}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, chat_template="hello").save_pretrained(
        "start"
    )
    with fedagg.Server("start", rounds=1) as server:
        folders = train_and_save(server, model, 10**9)
    for folder in folders:
        assert torch.equal(load(folder)(TOKENS).logits, model(TOKENS).logits)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert (tokenizer("wörld hello there").input_ids, tokenizer.chat_template) == ([2, 1, 0], "hello")


def test_an_older_folder_has_tensors_that_todays_model_lacks():
    """As distilgpt2's does."""
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, n_positions=8)).save_pretrained("start")
    mask = {"transformer.h.0.attn.bias": torch.ones(1, 1, 8, 8).tril()}
    weights = load_file("start/model.safetensors") | mask
    save_file(weights, "start/model.safetensors", {"format": "pt"})
    model = load("start")
    with fedagg.Server("start", rounds=1) as server:
        folders = train_and_save(server, model, 10**9)
    for folder in folders:
        assert torch.equal(load(folder)(TOKENS).logits, model(TOKENS).logits)

    extra = {"transformer.h.1.ln_1.bias": torch.ones(8)}
    with fedagg.Server(weights | extra) as server, fedagg.Client(server.address, "a") as client:
        with pytest.raises(fedagg.ModelMismatch, match=r"lacks 'transformer\.h\.1\.ln_1\.bias';"):
            client.pull().load_into(model)
        with pytest.raises(fedagg.Refused, match=r"h\.1\.ln_1"):
            client.init(model)


@pytest.mark.parametrize("start", ["model", "folder"])
@pytest.mark.filterwarnings("error:.*missing adapter keys")
def test_a_peft_adapter(start, tmp_path):
    base("bf16").float().save_pretrained("base")
    config = peft.LoraConfig(
        r=2, lora_alpha=6, target_modules=["q_proj", "v_proj"], modules_to_save=["lm_head"]
    )
    model = peft.get_peft_model(load(tmp_path / "base"), config).eval()
    model.save_pretrained("start")
    with fedagg.Server(model if start == "model" else "start", rounds=1) as server:
        folders = train_and_save(server, model, 100)  # an adapter is never split
    for folder in folders:
        assert names_in(folder / "adapter_model.safetensors") == names_in("start/adapter_model.safetensors")
        assert str(tmp_path) not in (folder / "adapter_config.json").read_text()
        loaded = peft.PeftModel.from_pretrained(load("base"), folder)
        assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)
