"""Files that PyTorch and transformers really write."""

import re

import pytest

from tests.harness import ROOT, assert_same, load_model, run_cli

pytestmark = pytest.mark.ml


@pytest.fixture
def network():
    """Its first and last layers share their weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=64, n_positions=8)
    return transformers.GPT2LMHeadModel(config)


def arrays_of(network):
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def test_a_pickle_is_explained_however_it_was_saved(network, tmp_path):
    import torch

    state = network.state_dict()
    torch.save(state, tmp_path / "model.pt")
    torch.save(state, tmp_path / "legacy.pth", _use_new_zipfile_serialization=False)
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt", pickle_protocol=4)
    torch.save({"model": state, "epoch": 3}, tmp_path / "pytorch_model.bin")
    for path in [tmp_path, *tmp_path.iterdir()]:
        result = run_cli("plan", "--model", path)
        assert result.returncode == 1
        assert "it is a pickle" in result.stderr
        assert "safetensors.torch.save_file" in result.stderr


def test_the_manual_converts_one(network, daemon, tmp_path, monkeypatch):
    import torch

    torch.save(network.state_dict(), tmp_path / "model.pt")
    [snippet] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/model-files.md").read_text(), re.DOTALL
    )
    monkeypatch.chdir(tmp_path)
    exec(snippet, {})
    assert_same(daemon(tmp_path / "model.safetensors").client.pull(), arrays_of(network))


def test_a_sharded_folder_goes_through_a_round_and_loads_again(network, daemon, tmp_path):
    network.save_pretrained(tmp_path / "sharded", max_shard_size="8KB")
    assert len(list((tmp_path / "sharded").glob("model-*.safetensors"))) > 2
    server = daemon(tmp_path / "sharded")
    assert server.cli("push", tmp_path / "sharded", "--name", "a", "--weight", 3).returncode == 0

    network.config.save_pretrained(tmp_path / "result")
    assert server.cli("pull", tmp_path / "result" / "model.safetensors", "--version", 1).returncode == 0
    assert "lm_head.weight" not in load_model(tmp_path / "result" / "model.safetensors")
    assert_same(arrays_of(type(network).from_pretrained(tmp_path / "result")), arrays_of(network))
