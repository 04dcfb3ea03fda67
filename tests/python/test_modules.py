"""Modules whose state dicts hold more than plain tensors under plain names."""

import warnings

import fedagg
import pytest

from tests.harness import run_cli

pytestmark = [pytest.mark.ml, pytest.mark.filterwarnings("error", "ignore:Sparse CSR", "ignore:Lazy modules")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def layers(torch):
    return lambda: torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Linear(3, 2))


def assert_same_values(torch, ours, theirs):
    torch.testing.assert_close(list(ours.values()), list(theirs.values()), rtol=0, atol=0)


@pytest.mark.parametrize("first_site_compiles", [False, True])
def test_a_compiled_block_is_the_same_block(torch, layers, serve, connect, first_site_compiles):
    plain, compiled = layers(), layers()
    compiled[1] = torch.compile(compiled[1], backend="eager")
    first, second = (compiled, plain) if first_site_compiles else (plain, compiled)
    server = serve(rounds=1)
    assert connect(server, "a").init(first)
    client = connect(server, "b")
    assert not client.init(second)
    task = next(client.rounds())
    task.load_into(second)
    assert_same_values(torch, second.state_dict(), first.state_dict())
    torch.nn.init.ones_(second[1].weight)
    task.push(second.state_dict(), weight=1)
    client.final_model().load_into(first)
    assert first[1].weight.eq(1).all()


def test_a_module_around_the_model_is_explained(torch, layers, serve, connect):
    task = next(connect(serve(layers()), "a").rounds())
    outer = torch.nn.ModuleDict({"net": layers()})
    with pytest.raises(fedagg.Refused, match=r"extra prefix 'net\.': pass the inner module"):
        task.push(outer.state_dict(), weight=1)
    assert task.push(outer.net, weight=1).accepted


def test_quantised_weights_are_never_dropped(torch, layers, serve, connect):
    warnings.simplefilter("ignore")  # PyTorch has deprecated this kind of quantisation
    net = torch.ao.quantization.quantize_dynamic(layers(), {"0"})
    client = connect(serve(layers()), "a")
    for call in [client.init, lambda net: client.push(net.state_dict(), weight=1), client.pull().load_into]:
        with pytest.raises((TypeError, fedagg.ModelMismatch), match=r"0\._packed_params.* is quantised"):
            call(net)
    client.pull().load_into(net, strict=False)
    assert torch.equal(net[1].weight, client.pull().torch()["1.weight"])


def test_a_lazy_module_loads_but_has_nothing_to_send(torch, serve, connect):
    source, lazy = torch.nn.Linear(4, 3), torch.nn.LazyLinear(3)
    client = connect(serve(source), "a")
    with pytest.raises(TypeError, match=r"'weight' belongs to a lazy module.*run one batch"):
        client.init(lazy)
    client.pull().load_into(lazy)
    assert_same_values(torch, lazy.state_dict(), source.state_dict())


def test_a_tensor_that_cannot_hold_the_values_is_named(torch, serve, connect):
    client = connect(serve(torch.nn.Linear(2, 2)), "a")
    meta = torch.nn.Linear(2, 2, device="meta")
    with pytest.raises(TypeError, match="'weight' is on the meta device"):
        client.init(meta)
    with pytest.raises(fedagg.ModelMismatch, match="'weight' is on the meta device"):
        client.pull().load_into(meta)
    with pytest.raises(fedagg.ModelMismatch, match="'weight' is expanded"):
        client.pull().load_into({"weight": torch.zeros(2).expand(2, 2), "bias": torch.zeros(2)})


@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm", "orthogonal"])
def test_a_parametrised_layer_comes_back(torch, serve, connect, kind):
    first, trained, fresh = (
        getattr(torch.nn.utils.parametrizations, kind)(torch.nn.Linear(3, 3)) for _ in range(3)
    )
    client = connect(serve(rounds=1), "a")
    client.init(first)
    next(client.rounds()).push(trained, weight=1)
    client.final_model().load_into(fresh)
    assert torch.equal(fresh.eval().weight, trained.eval().weight)


@pytest.mark.parametrize("layout", ["sparse_coo", "sparse_csr"])
def test_a_sparse_buffer_holds_values_and_is_no_delta(torch, serve, connect, layout):
    def make(edges):
        net = torch.nn.Linear(2, 2)
        net.register_buffer("edges", edges.to_sparse(layout=getattr(torch, layout)))
        return net

    client, fresh = connect(serve(rounds=2), "a"), make(torch.eye(2).flip(0))
    client.init(net := make(torch.eye(2)))
    for task in client.rounds():
        net.bias.data += 1
        task.push(net if task.round == 1 else net.state_dict(), weight=1)
    client.final_model().load_into(fresh)
    assert fresh.edges.layout == net.edges.layout
    assert torch.equal(fresh.edges.to_dense(), torch.eye(2))


def test_extra_state_travels_if_it_is_a_tensor_and_is_named_otherwise(torch, serve, connect):
    class Keeper(torch.nn.Module):
        def __init__(self, kept):
            super().__init__()
            self.kept = kept

        def get_extra_state(self):
            return self.kept

        def set_extra_state(self, state):
            self.kept = state

    first, second = (
        torch.nn.Sequential(Keeper(torch.full([2], at)), Keeper({"at": at})) for at in (1.0, 2.0)
    )
    client = connect(serve(), "a")
    with pytest.warns(UserWarning, match=r"'1\._extra_state' is a dict.*stays at this site"):
        client.init(first)
    task = next(client.rounds())
    task.load_into(second)
    assert (second[0].kept.tolist(), second[1].kept) == ([1, 1], {"at": 2})
    second[0].kept += 1
    assert task.model["0._extra_state"].tolist() == [1, 1]
    with pytest.warns(UserWarning, match="stays at this site"):
        assert task.push(second.state_dict(), weight=1).accepted


@pytest.mark.parametrize("way", ["init", "Server", "start_run"])
def test_a_model_from_pytorch_is_saved_in_its_format(layers, serve, connect, closing, tmp_path, way):
    from safetensors import safe_open

    server = serve(layers() if way == "Server" else None, rounds=1)
    if way == "start_run":
        admin = closing.enter_context(server.admin())
        admin.start_run("second", layers())
    client = connect(server, "a")
    if way == "init":
        client.init(layers())
    client.push(layers(), weight=1)
    client.final_model().save(tmp_path / "saved")
    assert run_cli("pull", tmp_path / "pulled", "--server", server.address).returncode == 0
    versions = list(server.state_dir.rglob("*.safetensors"))
    assert versions
    for path in [tmp_path / "saved", tmp_path / "pulled", *versions]:
        with safe_open(path, "pt") as file:
            assert file.metadata()["format"] == "pt"


def test_a_module_says_which_tensors_are_tied_and_which_are_statistics(torch, serve, connect):
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2))
    net[2].weight = net[0].weight
    net.register_buffer("spread", torch.ones(2))
    client = connect(serve(rounds=1, optimizer="momentum", server_lr=3), "a")
    client.init(net)
    task = next(client.rounds())
    assert task.model.tied == {"2.weight": "0.weight"}
    assert task.model.statistics == {"spread", "1.running_mean", "1.running_var"}
    net.spread /= 4
    task.push(net, weight=1)
    assert client.final_model()["spread"].tolist() == [0.25, 0.25]  # a parameter would go to 1 - 3 * 0.75


def test_scaffold_corrects_a_tied_parameter_once(torch, serve, connect):
    net = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 1, bias=False))
    net[1].weight = net[0].weight
    client = connect(
        serve(rounds=2, aggregator="scaffold", clients_per_round=2, population=2), names=["1", "3"]
    )
    client.init(net)
    corrected = []
    for task in client.rounds():
        scaffold = fedagg.Scaffold(task)
        net[0].weight.grad = torch.tensor([[float(task.name)]])
        scaffold.correct(net)
        corrected.append(net[0].weight.grad.item())
        net[0].weight.data += 1
        scaffold.push(net, weight=1)
    assert corrected[2:] == [2, 2]  # each site's gradient, less its own control, plus their mean


def test_a_modules_hooks_run_when_it_is_loaded_in_place(torch, serve, connect):
    class Halving(torch.nn.Linear):
        """Its state dict has a copy, with twice the values."""

        def _save_to_state_dict(self, state, prefix, keep_vars):
            state[prefix + "doubled"] = 2 * self.weight.detach()

        def _load_from_state_dict(self, state, prefix, *_):
            self.weight.data.copy_(state[prefix + "doubled"] / 2)

    first, second = (torch.nn.Sequential(Halving(2, 2, False), torch.nn.Linear(2, 2)) for _ in range(2))
    next(connect(serve(first), "a").rounds()).load_into(second)
    assert_same_values(torch, dict(second.named_parameters()), dict(first.named_parameters()))


@pytest.mark.parametrize("as_dict", [False, True])
def test_autograd_learns_that_a_tensor_was_loaded(torch, layers, serve, connect, as_dict):
    net = layers()
    loss = net(torch.ones(4)).sum()
    next(connect(serve(layers()), "a").rounds()).load_into(dict(net.named_parameters()) if as_dict else net)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
