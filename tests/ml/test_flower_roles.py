"""A NumPyClient's arrays have no names, and still keep their roles: statistic, local, frozen and tied."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedagg
import fedagg.flower
import numpy as np
import pytest
import torch
from fedagg.flower import AppError, Plan
from flwr.client import NumPyClient
from safetensors.numpy import load_file

pytestmark = pytest.mark.ml


class Site(NumPyClient):
    """As in Flower's PyTorch quickstart."""

    def __init__(self, net, inputs):
        self.net, self.inputs, self.received, self.sent = net, inputs, [], []

    def get_parameters(self, config):
        return [value.numpy().copy() for value in self.net.state_dict().values()]

    def fit(self, parameters, config):
        self.received.append(parameters)
        self.net.load_state_dict(dict(zip(self.net.state_dict(), map(torch.tensor, parameters), strict=True)))
        optimizer = torch.optim.SGD(self.net.parameters(), lr=0.01)
        for _ in range(10):
            optimizer.zero_grad()
            self.net(self.inputs).square().mean().backward()
            optimizer.step()
        self.sent.append(self.get_parameters({}))
        return self.sent[-1], 1, {}


def batch_norm_site(classes=2):
    """Arrays 2 and 3 are the running mean and variance, and 5 and 6 are the head."""
    torch.manual_seed(classes)
    net = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, classes))
    return Site(net, torch.randn(32, 4) * torch.tensor([0.01, 0.1, 1, 30]))


def run(site, server, name="a", plan=None, **options):
    with fedagg.Client(server.address, name, **options) as client:
        return fedagg.flower.run(site, client, plan=plan)


RISKS = [({"optimizer": "momentum"}, None), ({}, "int8"), ({}, fedagg.TopK(0.25))]


@pytest.mark.parametrize(("options", "compression"), RISKS, ids=["optimizer", "int8", "top-k"])
def test_what_could_corrupt_a_variance_is_refused_until_the_statistics_are_named(options, compression):
    with fedagg.Server(rounds=6, **options) as server:
        with pytest.raises(fedagg.Error, match="--statistics"):
            run(batch_norm_site(), server, compression=compression)
        with server.admin() as admin:
            assert (admin.status().version, admin.status().accepted) == (0, 0)

    site = batch_norm_site()
    with fedagg.Server(rounds=6, statistics=["2", "3"], **options) as server:
        final = run(site, server, compression=compression)
    variances = [arrays[3] for arrays in site.received[1:]] + [final["3"]]
    np.testing.assert_allclose(variances, [arrays[3] for arrays in site.sent], rtol=1e-5, atol=1e-7)
    assert np.min(variances) > 0


APP = """
import numpy as np
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvgM

class Shrinking(NumPyClient):
    def __init__(self, context):
        pass

    def fit(self, parameters, config):
        return [array / 4 for array in parameters], 1, {}

chosen = FedAvgM(initial_parameters=ndarrays_to_parameters([np.ones(1), np.ones(1)]), server_momentum=0.5)
server = ServerApp(server_fn=lambda _: ServerAppComponents(strategy=chosen, config=ServerConfig(2)))
"""


def test_the_command_takes_the_option_that_its_error_names():
    Path("app.py").write_text(APP)
    Path("pyproject.toml").write_text(
        '[tool.flwr.app.components]\nclientapp="app:Shrinking"\nserverapp="app:server"'
    )
    command = [sys.executable, "-m", "fedagg.flower", ".", "--simulate=2", "--save=final"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert refused.returncode == 1
    assert "--statistics" in refused.stderr
    assert "Traceback" not in refused.stderr

    subprocess.run([*command, "--statistics", "1"], timeout=120, check=True)
    assert load_file("final") == {"0": 1 / 16 - 0.5 * 0.75, "1": 1 / 16}


def test_local_heads_may_differ_in_shape_and_never_reach_the_daemon():
    sites = {"a": batch_norm_site(2), "b": batch_norm_site(7)}
    heads = {name: site.get_parameters({})[5] for name, site in sites.items()}
    with (
        ThreadPoolExecutor() as pool,
        fedagg.Server(rounds=2, clients_per_round=2, local=["5", "6"]) as server,
    ):
        for running in [pool.submit(run, site, server, name, patience=5) for name, site in sites.items()]:
            running.result(timeout=60)
        stored = b"".join(path.read_bytes() for path in server.state_dir.rglob("*") if path.is_file())

    for name, site in sites.items():
        np.testing.assert_array_equal(site.received[0][5], heads[name])
        np.testing.assert_array_equal(site.received[1][5], site.sent[0][5])
        for head in heads[name], *(arrays[5] for arrays in site.sent):
            assert head.tobytes() not in stored
    assert sites["a"].received[1][0].tobytes() in stored


def test_a_restarted_site_goes_on_with_its_own_local_arrays(tmp_path):
    class Failing(Site):
        def fit(self, parameters, config):
            if self.sent:
                raise KeyboardInterrupt
            return super().fit(parameters, config)

    first, second = Failing(batch_norm_site().net, torch.ones(2, 4)), batch_norm_site()
    with fedagg.Server(rounds=2, local=["5", "6"]) as server:
        with pytest.raises(KeyboardInterrupt):
            run(first, server, state_dir=tmp_path / "site")
        run(second, server, state_dir=tmp_path / "site")
    np.testing.assert_array_equal(second.received[0][6], first.sent[0][6])


def tied_site():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
    net[1].weight = net[0].weight
    return Site(net, torch.arange(5))


@pytest.mark.parametrize("option", ["local", "freeze"])
def test_a_tie_that_flower_hides_stops_the_update(option):
    with fedagg.Server(rounds=1, **{option: ["0"]}) as server:
        with pytest.raises(AppError, match=f"tied.*--{option} for both"):
            run(tied_site(), server)
        with server.admin() as admin:
            assert (admin.status().version, admin.status().accepted) == (0, 0)
    with fedagg.Server(rounds=1, **{option: ["0", "1"]}) as server:
        assert run(tied_site(), server, plan=Plan()).version == 1
