"""Pretrained models make the round trip with nothing lost."""

import fedagg
import numpy as np
import pytest
import timm
import torch
from transformers import AutoModelForCausalLM

pytestmark = pytest.mark.ml

WEIGHTS = {"a": 600, "b": 2500, "c": 37}
MODELS = {
    "resnet18": lambda: timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True),
    "resnet18-bf16": lambda: MODELS["resnet18"]().bfloat16(),
    "gpt2": lambda: AutoModelForCausalLM.from_pretrained("openai-community/gpt2"),
}


@torch.no_grad()
def perturb(net, generator):
    """Scales each value by up to a tenth. Signs stay, so nothing cancels in the f64 reference."""
    for tensor in [*net.parameters(), *net.buffers()]:
        if tensor.is_floating_point():
            tensor.mul_(torch.empty(tensor.shape).uniform_(0.9, 1.1, generator=generator))
        else:
            tensor.add_(torch.randint(1, 100, tensor.shape, generator=generator))


def assert_within_an_ulp(name, actual, exact):
    if not actual.is_floating_point():
        assert torch.equal(actual, exact.round().to(actual.dtype)), name
        return
    info = torch.finfo(actual.dtype)
    _, exponents = np.frexp(exact.abs().clamp(min=info.tiny).numpy())
    ulps = np.abs((actual.double() - exact).numpy()) / np.ldexp(info.eps, exponents - 1)
    assert ulps.max() <= 1, name


@pytest.mark.parametrize("model", MODELS)
def test_the_mean_of_perturbed_copies_is_exact_and_loads_strictly(model):
    net = MODELS[model]()
    generator = torch.Generator().manual_seed(0)
    sums = {name: torch.zeros_like(tensor, dtype=torch.float64) for name, tensor in net.state_dict().items()}
    with (
        fedagg.Server(rounds=1, clients_per_round=len(WEIGHTS)) as server,
        fedagg.Client(server.address, names=list(WEIGHTS)) as client,
    ):
        assert client.init(net)
        for task in client.rounds():
            task.load_into(net)
            perturb(net, generator)
            assert task.push(net.state_dict(), weight=WEIGHTS[task.name]).accepted
            for name, tensor in net.state_dict().items():
                sums[name].add_(tensor, alpha=WEIGHTS[task.name])
        result = client.final_model().torch()

    kinds = {name: (tensor.dtype, tensor.shape) for name, tensor in net.state_dict().items()}
    assert {name: (tensor.dtype, tensor.shape) for name, tensor in result.items()} == kinds
    for name, total in sums.items():
        assert_within_an_ulp(name, result[name], total.div_(sum(WEIGHTS.values())))
    net.load_state_dict(result, strict=True)
    assert all(torch.equal(tensor, result[name]) for name, tensor in net.state_dict().items())
