"""PyTorch's tensors and modules as they come."""

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, assert_same, f32

pytestmark = [pytest.mark.ml, pytest.mark.filterwarnings("error", "ignore:Sparse CSR")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def test_tensors_as_they_come(torch, serve, connect):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    tensor = torch.tensor(grid)
    update = {
        "bf16": (tensor.bfloat16().T, grid.astype(BF16).T),
        "bf16 scalar": (torch.tensor(1.5, dtype=torch.bfloat16), np.array(1.5, BF16)),
        "parameter": (torch.nn.Parameter(tensor), grid),
        "in a graph": (torch.nn.Parameter(tensor) * 2, grid * 2),
        "expanded": (tensor[0].expand(2, 3), grid[[0, 0]]),
        "lazily negated": (torch.complex(tensor, tensor).conj().imag, -grid - 0),
        "empty": (torch.empty(0, 3), grid[:0]),
        "bool": (tensor > 2, grid > 2),
        "large": (torch.arange(2_200_000).reshape(2, -1).T, np.arange(2_200_000).reshape(2, -1).T),
    }
    client = connect(serve({name: np.zeros_like(array) for name, (_, array) in update.items()}), "a")
    loss = torch.nn.Parameter(tensor).mean()
    client.push(
        {name: pair[0] for name, pair in update.items()}, weight=torch.tensor(2), metrics={"loss": loss}
    )
    model = client.pull(1)
    for name, returned in model.torch().items():
        sent, array = update[name]
        assert (model[name].dtype, returned.dtype) == (array.dtype, sent.dtype)
        assert np.array_equal(model[name], array)
        assert torch.equal(returned, sent)
    assert client.status().history[0].metrics == {"loss": 2.5}


def test_batch_norm_keeps_its_counter(torch, serve, connect):
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    client = connect(serve(net, rounds=1, clients_per_round=2), names=["a", "b"])
    for task in client.rounds():
        batches, weight = {"a": (10, 1), "b": (20, 3)}[task.name]
        task.load_into(net)
        for _ in range(batches):
            net(torch.randn(4, 2))
        task.push(net, weight=weight)
    final = client.final_model()
    assert_same({"n": final["1.num_batches_tracked"]}, {"n": np.array(18)})
    net.load_state_dict(final.torch(), strict=True)


def test_a_local_batch_norm_is_left_alone(torch, serve, connect):
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    task = next(connect(serve(net, local=["1.*"]), "a").rounds())
    net(torch.randn(4, 2))
    mean = net[1].running_mean.clone()
    task.load_into(net)
    assert net[1].num_batches_tracked == 1
    assert torch.equal(net[1].running_mean, mean)


@pytest.mark.parametrize("stores_both", [True, False])
def test_tied_weights_push_as_they_are_and_load_strictly(torch, serve, connect, stores_both):
    def make():
        net = torch.nn.ModuleDict({"embed": torch.nn.Embedding(3, 2), "head": torch.nn.Linear(2, 3)})
        net.head.weight = net.embed.weight
        net.register_buffer("transposed", net.embed.weight.detach().T)
        return net

    initial = {
        name: value for name, value in make().state_dict().items() if stores_both or name != "head.weight"
    }
    client, trained, fresh = connect(serve(initial, rounds=1), "a"), make(), make()
    next(client.rounds()).push(trained.state_dict(), weight=1)
    client.final_model().load_into(fresh, strict=True)
    assert fresh.head.weight is fresh.embed.weight
    torch.testing.assert_close(fresh.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_a_wrapped_module_is_explained(torch, serve, connect):
    net = torch.nn.Linear(2, 2)
    task = next(connect(serve(net), "a").rounds())
    with pytest.raises(fedagg.ModelMismatch, match=r"extra prefix 'net\.': pass the inner module"):
        task.load_into(torch.nn.ModuleDict({"net": net}))


def test_sparse_tensors_travel_as_rows_or_entries(torch, serve, connect):
    embedding = torch.nn.Embedding(1000, 4, sparse=True)
    embedding(torch.tensor([7, 3, 7])).sum().backward()  # its gradient is not coalesced
    cube = torch.zeros(3, 2, 2)
    cube[2, 1] = torch.tensor([1.0, 2.0])
    update = {
        "rows": embedding.weight.grad,
        "flat": cube.bfloat16().to_sparse(),
        "hybrid": cube.to_sparse(2),
        "csr": cube[2].to_sparse_csr(),
    }
    client = connect(serve({name: torch.ones(tensor.shape) for name, tensor in update.items()}), "a")
    assert client.push(update, weight=1).payload_bytes == 2 * (4 + 16) + 2 * (4 + 2) + 2 * 2 * (4 + 4)
    assert_same(
        client.pull(1), {name: 1 + tensor.to_dense().float().numpy() for name, tensor in update.items()}
    )


def test_a_fingerprint_is_the_same_in_either_library(torch):
    assert fedagg.fingerprint({"w": torch.tensor([1.0, 2.0])}) == fedagg.fingerprint({"w": f32(1, 2)})
