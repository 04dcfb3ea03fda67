"""DiLoCo: the outer step beside PyTorch's, and the example."""

import json
import runpy
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

from .programs import EXAMPLES

pytestmark = pytest.mark.ml


@pytest.mark.parametrize("options", [{}, {"server_lr": 0.4, "beta1": 0.5}], ids=["defaults", "tuned"])
def test_nesterov_is_pytorchs(daemon, options):
    random = np.random.default_rng(0)
    model = {"double": random.normal(size=1003), "single": random.normal(size=1003).astype(np.float32)}
    server = daemon(model, optimizer="nesterov", clients_per_round=2, **options)
    expected = {name: torch.tensor(x) for name, x in model.items()}
    outer = torch.optim.SGD(
        expected.values(), lr=options.get("server_lr", 0.7), momentum=options.get("beta1", 0.9), nesterov=True
    )
    for number in range(1, 9):
        a, b = ({n: random.normal(0, 0.1, x.shape).astype(x.dtype) for n, x in model.items()} for _ in "ab")
        server.client.push("a", a, 1, delta=True, round=number)
        server.client.push("b", b, 3, delta=True, round=number)
        for name, x in expected.items():
            x.grad = -torch.tensor(a[name] + 3 * b[name]) / 4
        outer.step()
        published = server.client.pull(number)
        np.testing.assert_allclose(published["double"], expected["double"], rtol=0, atol=1e-13)
        np.testing.assert_allclose(published["single"], expected["single"], rtol=0, atol=2e-6)


def check_example(monkeypatch, capsys, values, *arguments):
    """Runs it in this process, which has imported the libraries already. The model has that many values."""
    monkeypatch.setattr(sys, "argv", ["diloco.py", "--out=run", *arguments])
    runpy.run_path(str(EXAMPLES / "diloco/diloco.py"), run_name="__main__")
    dense, compressed = map(np.array, json.loads(Path("run/curves.json").read_text()).values())

    # Each of four sites downloads the model, and uploads as much.
    whole, part = np.diff(dense[:, 0]), np.diff(compressed[:, 0])
    np.testing.assert_allclose(whole, 4 * 2 * 4 * values, rtol=0.01)
    assert part[0] > whole[0] / 2
    assert all(1.5 / 8 < share <= 1 / 4 for share in part[1:] / whole[1:])

    assert compressed[0, 1] == dense[0, 1]
    fall = dense[0, 1] - dense[-1, 1]
    assert fall > 0.2
    assert 0 < abs(compressed[-1, 1] - dense[-1, 1]) < 0.1 * fall
    output = capsys.readouterr().out
    assert f"Round 2 moved {part[1] / 1e6:.1f} MB, {part[1] / whole[1]:.1%} of" in output
    assert f"{dense[-1, 1]:.4f} dense, {compressed[-1, 1]:.4f} compressed" in output
    assert matplotlib.image.imread("run/curves.png").std() > 0


def test_the_example_with_a_tiny_model(monkeypatch, capsys):
    text = Path("/usr/share/games/fortunes/wisdom").read_text()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2").train_new_from_iterator([text], 1000)
    torch.manual_seed(0)
    shape = {"n_embd": 64, "n_layer": 1, "n_head": 2, "n_positions": 64, "bos_token_id": 0, "eos_token_id": 0}
    net = GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **shape))
    for part in (tokenizer, net):
        part.save_pretrained("tiny")
    arguments = ["--model=tiny", "--rounds=3", "--steps=3", "--lr=0.002"]
    check_example(monkeypatch, capsys, net.num_parameters(), *arguments)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_the_example_with_distilgpt2(monkeypatch, capsys):
    check_example(monkeypatch, capsys, 81_912_576, "--rounds=2", "--steps=2")
