"""peft models. The reference is the file that peft itself saves."""

from pathlib import Path

import fedagg
import numpy as np
import peft
import pytest
import torch
from opacus import GradSampleModule
from safetensors.numpy import load_file
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

pytestmark = pytest.mark.ml

TOKENS = torch.tensor([[1, 5, 3, 7]])
TARGETS = {"target_modules": ["q_proj", "v_proj"]}
PROMPT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 2}
CONFIGS = {
    "lora": lambda: peft.LoraConfig(r=2, **TARGETS, modules_to_save=["lm_head"]),
    "dora": lambda: peft.LoraConfig(r=2, **TARGETS, use_dora=True, bias="lora_only"),
    "embedding": lambda: peft.LoraConfig(r=2, target_modules=["embed_tokens"]),
    "ia3": lambda: peft.IA3Config(**TARGETS, feedforward_modules=[]),
    "vera": lambda: peft.VeraConfig(r=2, **TARGETS),
    "prompt": lambda: peft.PromptTuningConfig(**PROMPT),
    "prefix": lambda: peft.PrefixTuningConfig(**PROMPT),
}


def base():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return LlamaForCausalLM(LlamaConfig(vocab_size=16, attention_bias=True, **sizes))


def tuned(kind="lora", name="default"):
    return peft.get_peft_model(base(), CONFIGS[kind](), name)


def train(model):
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()


def saved(model):
    name = model.active_adapter
    model.save_pretrained("saved", selected_adapters=[name], save_embedding_layers=False)
    return load_file(Path("saved", "" if name == "default" else name, "adapter_model.safetensors"))


@pytest.mark.parametrize("kind", CONFIGS)
def test_only_the_adapter_travels_and_peft_loads_the_result(kind):
    models, updates = {"a": tuned(kind), "b": tuned(kind, "mine")}, []
    with (
        fedagg.Server(models["a"], rounds=1, clients_per_round=2) as server,
        fedagg.Client(server.address, names=models) as client,
    ):
        first = saved(models["a"])
        for task in client.rounds():
            task.load_into(model := models[task.name])
            np.testing.assert_equal(saved(model), first)
            for _ in range(len(updates) + 1):
                train(model)
            updates.append(saved(model))
            assert task.push(model, weight=1).payload_bytes <= sum(array.nbytes for array in first.values())
        final = client.final_model()

    assert set(final) == set(first)
    assert any((final[name] != first[name]).any() for name in first)
    for name in first:
        np.testing.assert_allclose(final[name], (updates[0][name] + updates[1][name]) / 2, rtol=1e-6)
    models["a"].active_peft_config.save_pretrained("final")
    final.save("final/adapter_model.safetensors")
    final.load_into(models["b"])
    loaded = peft.PeftModel.from_pretrained(base(), "final")
    torch.testing.assert_close(loaded(TOKENS).logits, models["b"].eval()(TOKENS).logits)


def test_wrappers_other_adapters_and_a_site_that_uses_pefts_own_functions_make_no_difference():
    by_hand, wrapped = tuned(), tuned(name="mine")
    wrapped.add_adapter("private", CONFIGS["lora"]())
    blocks = wrapped.base_model.model.model.layers
    blocks[0] = torch.compile(nn.DataParallel(blocks[0]), backend="eager")
    wrapped = nn.DataParallel(GradSampleModule(wrapped))
    others = {name: value.clone() for name, value in wrapped.state_dict().items() if ".mine" not in name}
    train(by_hand)
    with fedagg.Server(rounds=1) as server, fedagg.Client(server.address, "a") as client:
        assert client.init(peft.get_peft_model_state_dict(by_hand))
        assert not client.init(wrapped)
        task = next(client.rounds())
        task.load_into(wrapped)
        with pytest.warns(fedagg.UpdateWarning, match="unchanged"):
            task.push(wrapped, weight=1)
        np.testing.assert_equal(dict(client.final_model()), saved(by_hand))
    torch.testing.assert_close({name: wrapped.state_dict()[name] for name in others}, others)


def test_a_module_that_contains_a_peft_model_sends_the_adapter_and_its_own_layers():
    outer = nn.ModuleDict({"model": tuned(), "head": nn.Linear(2, 1, bias=False)})
    with fedagg.Server(outer) as server, fedagg.Client(server.address) as client:
        assert set(client.pull()) == {"head.weight", *(f"model.{name}" for name in saved(outer.model))}


def test_what_would_give_a_wrong_average_is_refused():
    unfrozen, both = tuned(), tuned()
    unfrozen.base_model.model.model.norm.requires_grad_(True)
    both.add_adapter("other", peft.LoraConfig(r=2, **TARGETS))
    both.base_model.active_adapter = ["default", "other"]
    scaled = peft.get_peft_model(
        base(), peft.LoraConfig(r=2, lora_alpha=1, **TARGETS, modules_to_save=["lm_head"])
    )
    p_tuned = peft.get_peft_model(base(), peft.PromptEncoderConfig(**PROMPT, encoder_hidden_size=4))
    with fedagg.Server(tuned()) as server, fedagg.Client(server.address, "a") as client:
        task = next(client.rounds())
        for model, error, words in [
            (unfrozen, TypeError, r"norm\.weight' outside its adapter.*modules_to_save"),
            (both, TypeError, "set_adapter"),
            (scaled, fedagg.ModelMismatch, r'"lora_alpha": 1\.0.*"lora_alpha": 8\.0'),
            (p_tuned, TypeError, "peft computes 'prompt_embeddings'"),
        ]:
            with pytest.raises(error, match=words):
                task.push(model, weight=1)


def test_a_run_of_the_whole_model_takes_state_dicts():
    first, second = tuned(), tuned()
    with fedagg.Server(first.state_dict()) as server, fedagg.Client(server.address) as client:
        with pytest.raises(fedagg.ModelMismatch, match=r"pass model\.state_dict\(\)"):
            client.pull().load_into(second)
        client.pull().load_into(second.state_dict())
    np.testing.assert_equal(saved(second), saved(first))


def test_a_fingerprint_covers_the_base():
    model = tuned()
    before = fedagg.fingerprint(model)
    model.base_model.model.model.norm.weight.data += 1
    assert fedagg.fingerprint(model) != before
