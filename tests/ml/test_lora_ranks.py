"""peft models of mixed ranks. The reference is NumPy's SVD of the changes that peft itself computes."""

import json
import re
from pathlib import Path

import fedagg
import fedagg.distributed
import fedagg.lightning
import fedagg.transformers
import lightning
import matplotlib.image
import numpy as np
import peft
import pytest
import torch
import transformers
from torch import nn

from .programs import EXAMPLES, python
from .ranks import Ranks, join

pytestmark = pytest.mark.ml

TOKENS = torch.tensor([[1, 5, 3, 7], [2, 2, 9, 4]])
SITES = {
    "patterns": {"r": 2, "lora_alpha": 6, "rank_pattern": {"conv": 1}, "alpha_pattern": {"fc": 5}},
    "rslora": {"r": 3, "lora_alpha": 2, "use_rslora": True},
    "large": {"r": 4, "lora_alpha": 1, "alpha_pattern": {"embed": 7}},
}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.embed, self.conv, self.fc = nn.Embedding(10, 6), nn.Conv1d(6, 7, 3), nn.Linear(7, 8)

    def forward(self, tokens):
        output = self.fc(self.conv(self.embed(tokens).mT).mT)
        return {"loss": output.square().mean(), "output": output}


def tuned(target_modules=("embed", "conv", "fc"), **config):
    return peft.get_peft_model(Net(), peft.LoraConfig(target_modules=list(target_modules), **config))


def perturb(model):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += torch.randn_like(parameter) / 4
    return model


def changes(model):
    layers = {name: layer for name, layer in model.named_modules() if hasattr(layer, "get_delta_weight")}
    return {
        name.rpartition(".")[2]: layer.get_delta_weight("default").detach().flatten(1).double().numpy()
        for name, layer in layers.items()
    }


def best(matrix, rank):
    u, values, v = np.linalg.svd(matrix)
    return u[:, :rank] * values[:rank] @ v[:rank]


def check_truncation(model, mean):
    assert changes(model).keys() == mean.keys()
    for name, change in changes(model).items():
        rank = getattr(model, name).r["default"]
        np.testing.assert_allclose(change, best(mean[name], rank), atol=2e-4, err_msg=name)


@pytest.mark.filterwarnings("ignore:.*custom code")  # peft names the class Net in its folder
@pytest.mark.parametrize("first", [*SITES, "folder"])
def test_each_site_gets_the_truncation_of_the_mean_of_the_changes(first):
    torch.manual_seed(1)
    models, weights = {name: tuned(**config) for name, config in SITES.items()}, [1, 2, 5]
    models["large"].save_pretrained("start")
    mean, pushed, evaluated = {name: 0 * change for name, change in changes(models["large"]).items()}, [], []

    def evaluate(task):
        task.load_into(models[task.name])
        check_truncation(models[task.name], mean)
        evaluated.append(task.version)
        return 1, {"loss": 0}

    options = {"aggregator": "lora", "rounds": 2, "clients_per_round": 3}
    with (
        fedagg.Server("start" if first == "folder" else None, **options) as server,
        fedagg.Client(server.address, names=models, lora_rank=4) as client,
    ):
        for name in sorted(models, key=lambda name: name != first):
            assert client.init(models[name]) == (name == first)
        for task in client.rounds(evaluate):
            task.load_into(model := models[task.name])
            check_truncation(model, mean)
            pushed.append(changes(perturb(model)))
            if len(pushed) == 3:
                mean = {name: np.average([each[name] for each in pushed], 0, weights) for name in mean}
            task.push(model, weight=weights[len(pushed) - 1])
            pushed = pushed[: len(pushed) % 3]
        final = client.final_model()

    assert 2 in evaluated
    final.save_pretrained("final")
    loaded = peft.PeftModel.from_pretrained(Net(), "final")
    assert loaded.conv.r["default"] == 4
    check_truncation(loaded, mean)
    for model in models.values():
        final.load_into(model)
        check_truncation(model, mean)


def test_a_saved_result_has_the_runs_rank_and_alpha_and_can_start_another_run():
    small = perturb(tuned(["fc"], r=2, lora_alpha=6))
    with fedagg.Server(aggregator="lora") as server, fedagg.Client(server.address, lora_rank=4) as client:
        client.init(small)
        client.pull().save_pretrained("saved")
    config = json.loads((path := Path("saved/adapter_config.json")).read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 12)
    check_truncation(loaded := peft.PeftModel.from_pretrained(Net(), "saved"), changes(small))
    with fedagg.Server("saved") as server, fedagg.Client(server.address) as client:
        assert not client.init(loaded)

    path.write_text(json.dumps(config | {"lora_alpha": 1}))
    with fedagg.Server("saved", aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        client.push(small, weight=1)
        client.pull(1).save_pretrained("next")
    check_truncation(peft.PeftModel.from_pretrained(Net(), "next"), changes(small))


@pytest.mark.parametrize("variant", [{"lora_bias": True}, {"use_dora": True}])
def test_a_site_alone_gets_its_own_function_back_at_another_rank_and_scale(variant):
    site = perturb(tuned(["fc"], r=2, lora_alpha=6, **variant))
    large = tuned(["fc"], r=4, lora_alpha=2, **variant)
    with fedagg.Server(large, aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        client.push(torch.compile(site, backend="eager"), weight=1)
        for target in (large, tuned(["fc"], r=3, lora_alpha=5, **variant)):
            client.pull(1).load_into(target)
            torch.testing.assert_close(target(TOKENS), site(TOKENS))


def test_layers_that_were_injected_without_a_peft_model_have_their_scale_too():
    def injected(**config):
        return peft.inject_adapter_in_model(peft.LoraConfig(target_modules=["fc"], **config), Net())

    site, large = perturb(injected(r=2, lora_alpha=6)), injected(r=4, lora_alpha=2)
    with fedagg.Server(large, aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        client.push(site, weight=1)
        client.pull(1).load_into(large)
    check_truncation(large, changes(site))


def test_adapters_that_the_rule_would_combine_wrongly_are_refused():
    experts = nn.ModuleDict({"moe": nn.ParameterDict({"up": torch.zeros(2, 6, 6)})})
    experts = peft.get_peft_model(experts, peft.LoraConfig(r=2, target_modules=[], target_parameters=["up"]))
    pissa = tuned(["fc"], r=2, init_lora_weights="pissa")
    with fedagg.Server(aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        for model, words in [(experts, "several experts"), (pissa, "pissa")]:
            with pytest.raises(fedagg.ModelMismatch, match=words):
                client.init(model)
        client.init(tuned(["fc"], r=2))
        with pytest.raises(fedagg.ModelMismatch, match="pissa"):
            client.pull().load_into(pissa)


@pytest.mark.parametrize("config", [{"r": 2}, {"r": 2, "lora_alpha": 4}, {"alpha_pattern": {"fc": 1}}])
def test_plain_averaging_names_the_rule(config):
    with fedagg.Server(tuned()) as server, fedagg.Client(server.address, "a") as client:
        for call in (client.init, client.pull().load_into):
            with pytest.raises(fedagg.ModelMismatch, match="--aggregator lora"):
                call(tuned(**config))


def with_transformers(model, **options):
    arguments = transformers.TrainingArguments(
        "out", learning_rate=0.05, save_strategy="no", report_to="none", use_cpu=True, disable_tqdm=True
    )
    arguments.remove_unused_columns = False
    trainer = transformers.Trainer(model, arguments, train_dataset=[{"tokens": row} for row in TOKENS])
    fedagg.transformers.train(trainer, **options)
    return trainer.optimizer


def with_lightning(model, **options):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = model

        def training_step(self, batch):
            return self.net(batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], 0.05)

    trainer = lightning.Trainer(barebones=True, accelerator="cpu")
    fedagg.lightning.fit(trainer, Module(), torch.utils.data.DataLoader(TOKENS), **options)
    return trainer.optimizers[0]


@pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec)")
@pytest.mark.parametrize("train", [with_transformers, with_lightning])
@pytest.mark.parametrize(("reset", "factor_steps", "other_steps"), [(None, 2, 6), (False, 6, 6)])
def test_a_trainer_forgets_the_moments_of_rotated_factors_only(train, reset, factor_steps, other_steps):
    model = tuned(["fc"], r=2, lora_alpha=6, modules_to_save=["conv"])
    with fedagg.Server(aggregator="lora", rounds=3) as server, fedagg.Client(server.address) as client:
        optimizer = train(
            model, address=server.address, name="a", steps=2, lora_rank=4, reset_optimizer=reset
        )
        a, b = (array for name, array in sorted(client.final_model().items()) if ".lora_" in name)

    assert len(a) == 4
    assert b.any()
    np.testing.assert_allclose(changes(model)["fc"], 3 * b @ a, atol=1e-6)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert optimizer.state[parameter]["step"] == (factor_steps if ".lora_" in name else other_steps)


def one_of_two_processes(address):
    join()
    model = tuned(**SITES["patterns"])
    with fedagg.distributed.Client(address, "a") as client:
        assert not client.init(model)
        for task in client.rounds():
            assert task.lora
            task.load_into(model)
            loaded = changes(model)
            pushed = changes(perturb(model))
            task.push(model, weight=1)
        client.final_model().load_into(model)
    return loaded, pushed, changes(model)


@pytest.mark.slow
def test_every_process_of_a_site_gets_the_same_truncation():
    first = perturb(tuned(**SITES["large"]))
    with (
        fedagg.Server(first, aggregator="lora", rounds=1) as server,
        Ranks(one_of_two_processes, server.address) as ranks,
    ):
        (loaded, pushed, final), (other_loaded, _, other_final) = ranks.results()
    np.testing.assert_equal((other_loaded, other_final), (loaded, final))
    for name, change in pushed.items():
        assert loaded[name].any()
        np.testing.assert_allclose(final[name], change, atol=1e-4)


def test_the_example_draws_both_curves_and_peft_loads_its_result():
    torch.manual_seed(0)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.1}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained("tiny")
    transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2").save_pretrained("tiny")
    short = ["--model", "tiny", "--rounds", 2, "--steps", 2, "--lr", 0.03, "--out", "run"]
    output = python(EXAMPLES / "lora/mixed_ranks.py", *short)

    products, padded = json.loads(Path("run/curves.json").read_text()).values()
    assert len(products) == len(padded) == 3
    assert products[0] == padded[0]
    assert products[2] < products[0]
    assert padded[2] < padded[0]
    assert products[2] != padded[2]
    assert float(re.search(r"from_pretrained .* (\S+)", output)[1]) == pytest.approx(products[2], abs=1e-4)
    config = json.loads(Path("run/adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (16, 32)
    assert matplotlib.image.imread("run/curves.png").std() > 0
