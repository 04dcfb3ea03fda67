"""Modules inside torch.compile, DDP, DataParallel and Opacus."""

import itertools
import re
import runpy

import fedagg
import fedagg.distributed
import numpy as np
import pytest
import torch
import torch.distributed as dist
from opacus import GradSampleModule
from opacus.distributed import DifferentiallyPrivateDistributedDataParallel
from opacus.grad_sample import GradSampleModuleExpandedWeights, GradSampleModuleFastGradientClipping
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DataParallel, DistributedDataParallel

from .programs import EXAMPLES

pytestmark = pytest.mark.ml


@pytest.fixture
def process_group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def compiled(module):
    return torch.compile(module, backend="eager")


class Net(nn.Module):
    """One of its own layers has the name that DDP uses."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2, 2))
        self.module = nn.Linear(2, 2)
        self.body = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


NAMES = list(Net().state_dict())


def wrappings():
    """Each wraps a Net, and leaves its parameters in their order."""

    def nested(*wrappers):
        def wrap(net):
            for wrapper in wrappers:
                net = wrapper(net)
            return net

        return wrap

    def blocks(net):
        net.body[0] = compiled(DataParallel(net.body[0]))
        net.body = checkpoint_wrapper(GradSampleModule(net.body))
        net.module = DistributedDataParallel(net.module)
        return net

    orders = itertools.permutations([compiled, DistributedDataParallel, GradSampleModule])
    return [
        *(nested(*order) for order in orders),
        DataParallel,
        GradSampleModuleExpandedWeights,
        nested(DifferentiallyPrivateDistributedDataParallel, GradSampleModuleFastGradientClipping),
        blocks,
        nested(blocks, DataParallel),
    ]


def values(module):
    return [parameter.detach().clone() for parameter in module.parameters()]


def add(module, amount):
    for parameter in module.parameters():
        parameter.data += amount


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("first", ["bare", "wrapped", "wrapped state dict"])
def test_wrapped_and_bare_sites_join_one_run(first):
    """A run that begins from a state dict has the wrappers' words in its names, as one from 0.1.0 has."""
    nets = {"bare": Net(), **{str(place): wrap(Net()) for place, wrap in enumerate(wrappings())}}
    starter = nets["bare" if first == "bare" else "0"]
    start = values(starter)
    with (
        fedagg.Server(rounds=2, clients_per_round=len(nets)) as server,
        fedagg.Client(server.address, names=nets) as client,
    ):
        assert client.init(starter.state_dict() if first == "wrapped state dict" else starter)
        assert not any(client.init(net) for net in nets.values())
        for task in client.rounds():
            task.load_into(net := nets[task.name])
            add(net, list(nets).index(task.name) + 1)
            task.push(net if task.round == 1 else net.state_dict(), weight=1)
        final = client.final_model()

    assert set(final) == set(starter.state_dict() if first == "wrapped state dict" else NAMES)
    for net in nets.values():
        final.load_into(net)
        torch.testing.assert_close(values(net), [value + len(nets) + 1 for value in start])


@pytest.mark.usefixtures("process_group")
def test_roles_go_by_the_bare_names():
    def build():
        return DistributedDataParallel(
            nn.Sequential(DataParallel(nn.BatchNorm1d(2)), compiled(nn.Linear(2, 2)))
        )

    net = build()
    with fedagg.Server(rounds=1, local="1.*") as server, fedagg.Client(server.address, "a") as client:
        client.init(net)
        add(net, 1)
        receipt = next(client.rounds()).push(net.state_dict(), weight=1)
        final = client.final_model()

    assert final.local == {"1.weight", "1.bias"}
    assert {"0.running_mean", "0.running_var"} <= final.statistics
    assert receipt.payload_bytes == 4 * 2 * 4 + 8


@pytest.mark.parametrize("role", ["local", "freeze"])
def test_a_pattern_that_needs_a_wrappers_word_is_refused(role):
    """Of the bare names, '*.0.*' matches '1.0.weight', so the daemon accepts it, but not '0.weight'."""
    net = DataParallel(nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2))))
    refused = pytest.raises(fedagg.ModelMismatch, match=rf"--{role} .* 'module.0.weight'.* '0.weight'")
    with refused:
        fedagg.Server(net, **{role: "*.0.*"}).close()
    with fedagg.Server(**{role: "*.0.*"}) as server, fedagg.Client(server.address, "a") as client:
        with refused:
            client.init(net)
        for options in [{}, {role: ["*.0.*"]}]:
            with refused, fedagg.Admin(server.address) as admin:
                admin.start_run("second", net, **options)
        assert client.init(net.state_dict())
        assert not client.init(net)
    fedagg.Server(net, **{role: ["*.0.*", "0.*"]}).close()


def test_scaffold_corrects_the_gradients_of_a_wrapped_module():
    def train(wrap):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(2, 1))
        with (
            fedagg.Server(net, rounds=2, clients_per_round=2, aggregator="scaffold") as server,
            fedagg.Client(server.address, names=["1", "5"]) as client,
        ):
            net = wrap(net)
            optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
            for task in client.rounds():
                task.load_into(net)
                scaffold = fedagg.Scaffold(task)
                for _ in range(2):
                    optimizer.zero_grad()
                    net(torch.full((1, 2), float(task.name))).square().sum().backward()
                    scaffold.correct(net)
                    optimizer.step()
                scaffold.push(net, weight=1)
            return dict(client.final_model())

    np.testing.assert_equal(
        train(lambda net: DataParallel(nn.Sequential(DataParallel(net[0])))), train(lambda x: x)
    )


@pytest.mark.usefixtures("process_group")
@pytest.mark.filterwarnings("ignore:FSDP is switching")
def test_sharded_modules_are_refused():
    sharded = fully_shard(nn.Linear(2, 2), mesh=init_device_mesh("cpu", (1,)))
    with fedagg.Server(nn.Linear(2, 2)) as server, fedagg.distributed.Client(server.address, "a") as client:
        task = next(client.rounds())
        for net in sharded, FullyShardedDataParallel(nn.Linear(2, 2), device_id=torch.device("cpu")):
            for call in client.init, task.load_into, lambda net: task.push(net, weight=1):
                with pytest.raises((TypeError, fedagg.ModelMismatch), match="sharded"):
                    call(net)


@pytest.mark.filterwarnings("ignore:Secure RNG", "ignore:Full backward hook")
def test_the_opacus_example_learns(monkeypatch, capsys):
    torch.manual_seed(0)
    with fedagg.Server(rounds=5) as server, fedagg.Client(server.address) as client:
        monkeypatch.setattr("sys.argv", ["opacus_site.py", server.address, "0"])
        runpy.run_path(str(EXAMPLES / "frameworks/opacus_site.py"))
        assert set(client.final_model()) == {"weight", "bias"}

    accuracy, epsilon = map(float, re.findall(r"\d+\.\d", capsys.readouterr().out))
    assert accuracy > 75
    assert 1 < epsilon < 4
