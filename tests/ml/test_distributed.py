"""A site with two ranks, on gloo."""

import contextlib
import io
import os
import re
import runpy
import sys
import time
from datetime import timedelta
from pathlib import Path

import fedagg
import fedagg.distributed
import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from tests.harness import eventually

from .programs import EXAMPLES
from .ranks import Ranks, join

pytestmark = pytest.mark.ml

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3) ** 3
Y = X @ np.float32([1, -2, 3])


def arrays(net):
    return {name: tensor.float().numpy().copy() for name, tensor in net.state_dict().items()}


def train_on_halves(address):
    rank = join()
    torch.manual_seed(rank)
    net = DistributedDataParallel(nn.Linear(3, 1, bias=False))
    x, y = torch.tensor(X[rank::2]), torch.tensor(Y[rank::2])
    optimizer = torch.optim.SGD(net.parameters(), lr=0.5)

    def loss():
        return (net(x)[:, 0] - y).square().mean()

    def evaluate(task):
        task.load_into(net)
        with torch.no_grad():
            return len(X), {"loss": loss()}

    seen = []
    with fedagg.distributed.Client(address, "site", state_dir="state") as client:
        supplied = client.init(net)
        for task in client.rounds(evaluate=evaluate):
            task.load_into(net)
            optimizer.zero_grad()
            (value := loss()).backward()
            optimizer.step()
            receipt = task.push(net, weight=len(X), metrics={"loss": value})
            seen.append((task.name, task.round, task.rounds, task.version, task.config, receipt.accepted))
        return supplied, seen, dict(client.pull(0)), dict(client.final_model()), client.history()


def test_two_ranks_are_one_site_that_trains_on_all_its_data():
    with (
        fedagg.Server(rounds=3, config={"lr": 0.5}) as server,
        Ranks(train_on_halves, server.address) as ranks,
    ):
        results = ranks.results()

    for supplied, seen, first, final, history in results:
        weight, losses = first["weight"][0].astype(np.float64), []
        for _ in range(4):
            last, error = weight, X @ weight - Y
            losses.append(np.mean(error**2))
            weight = weight - 0.5 * 2 * X.T @ error / len(X)
        assert supplied
        assert seen == [("site", round, 3, round - 1, {"lr": 0.5}, True) for round in (1, 2, 3)]
        assert final["weight"][0] == pytest.approx(last, rel=1e-5)
        assert [(row.accepted, row.weight) for row in history.rounds] == [(1, 8)] * 3
        assert [row.metrics["loss"] for row in history.rounds] == pytest.approx(losses[:3], rel=1e-5)
        assert history.evaluations[-1].weight == 8
        assert history.evaluations[-1].metrics["loss"] == pytest.approx(losses[3], rel=1e-5)


def varied_net():
    """With a tensor of several pieces, tied tensors, bf16, a 0-d counter and an empty tensor."""
    net = nn.Sequential(nn.Embedding(1100, 1000), nn.BatchNorm1d(2), nn.Linear(1000, 1100), nn.Linear(2, 2))
    net[2].weight = net[0].weight
    net[3].bfloat16()
    net.register_buffer("empty", torch.zeros(0))
    return net


def stop_and_resume(address):
    rank = join()
    torch.manual_seed(rank)
    with fedagg.distributed.Client(address, "site", state_dir="state") as client:
        client.init(net := varied_net())
        task = next(client.rounds())
        task.load_into(net)
        net[1].running_mean += 7
        net[3].bias.data += 1
        task.push(net, weight=1)
    with fedagg.distributed.Client(address, "site", state_dir="state") as client:
        task = next(client.rounds())
        task.load_into(restarted := varied_net())
        task.load_into(filled := {})
        zeros = {name: torch.zeros_like(tensor) for name, tensor in restarted.state_dict().items()}
        like = task.load_like(zeros)
        torch.testing.assert_close(like, dict(restarted.state_dict()), rtol=0, atol=0)
        assert not any(tensor.any() for tensor in zeros.values())
        return arrays(net), arrays(restarted), filled, dict(task.model), task.model.tied


def test_every_rank_gets_the_model_and_the_sites_restored_local_tensors():
    with fedagg.Server(rounds=2, local="1.*") as server, Ranks(stop_and_resume, server.address) as ranks:
        results = ranks.results()

    pushed = results[0][0]
    assert list(pushed["1.running_mean"]) == [7, 7]
    for _, restarted, filled, model, tied in results:
        np.testing.assert_equal(restarted, pushed)
        assert tied == {"2.weight": "0.weight"}
        for name in (name for name in pushed if not name.startswith("1.")):
            np.testing.assert_array_equal(filled[name].astype(np.float32), pushed[name])
            np.testing.assert_array_equal(model[name].astype(np.float32), pushed[name])


def report_parts(address):
    rank = join()
    with fedagg.distributed.Client(address, "site", weight_per_rank=True) as client:
        for task in client.rounds(
            evaluate=lambda _: (0, {"accuracy": 9}) if rank else (5, {"accuracy": 0.5})
        ):
            metrics = [{"loss": 1, "first": 2, "bad": 1}, {"loss": 5, "bad": float("nan")}][rank]
            task.push({"w": np.ones(2)}, weight=[30, 10][rank], metrics=metrics)
        return client.history()


def test_weights_per_rank_are_added_and_weigh_the_metrics():
    with fedagg.Server({"w": np.zeros(2)}, rounds=1) as server, Ranks(report_parts, server.address) as ranks:
        history, _ = ranks.results()

    assert (history.rounds[0].weight, history.rounds[0].metrics) == (40, {"loss": 2, "first": 2})
    assert (history.evaluations[-1].weight, history.evaluations[-1].metrics) == (5, {"accuracy": 0.5})


def make_mistakes(address):
    rank, errors = join(), []

    def attempt(function, *arguments, **options):
        try:
            function(*arguments, **options)
        except Exception as error:
            errors.append(error)

    attempt(fedagg.distributed.Client, credentials="absent.credentials")
    with fedagg.distributed.Client(address) as client:
        attempt(lambda: list(client.rounds()))
    with fedagg.distributed.Client(address, "site") as client:
        for task in client.rounds():
            attempt(task.load_into, {"w": np.zeros([3, 2][rank])})
            attempt(task.load_into, {"w": np.zeros([2, 3][rank])})
            attempt(task.push, {"w": np.ones(3)}, weight=1)
            attempt(task.push, {"w": np.ones(2)}, weight=1 + rank)
            attempt(client.status if rank else client.final_model)
            task.push({"w": np.ones(2)}, weight=1)
        return errors, client.final_model()["w"]


def test_every_rank_raises_the_same_error_and_the_site_can_go_on():
    with fedagg.Server({"w": np.zeros(2)}, rounds=1) as server, Ranks(make_mistakes, server.address) as ranks:
        results = ranks.results()

    expected = [
        (fedagg.CredentialsError, "absent.credentials"),
        (ValueError, "only a client with a name"),
        (fedagg.ModelMismatch, "[3] in the target"),
        (fedagg.ModelMismatch, "[3] in the target"),
        (fedagg.Refused, "w"),
        (ValueError, "weight_per_rank=True"),
        (fedagg.Error, "the same fedagg calls"),
    ]
    for errors, final in results:
        assert [type(error) for error in errors] == [kind for kind, _ in expected]
        assert all(text in str(error) for error, (_, text) in zip(errors, expected, strict=True))
        assert errors[4].reason == "shape_mismatch"
        assert list(final) == [1, 1]


def fail(address, failing, where):
    rank = join()

    def reach(place):
        if rank == failing and where == place:
            raise OSError("the disk is gone")
        return 1, {}

    with fedagg.distributed.Client(address, "site") as client:
        for task in client.rounds(evaluate=lambda _: reach("evaluate")):
            reach("training")
            if rank == failing and where == "crash":
                os._exit(1)
            task.push({"w": np.ones(2)}, weight=1)


@pytest.mark.parametrize(
    ("failing", "where"), [(0, "training"), (1, "training"), (0, "evaluate"), (1, "evaluate"), (0, "crash")]
)
def test_a_rank_that_fails_does_not_leave_the_other_waiting(failing, where):
    with (
        fedagg.Server({"w": np.zeros(2)}, rounds=1) as server,
        Ranks(fail, server.address, failing, where) as ranks,
    ):
        with pytest.raises(fedagg.Error, match="another rank of this site has stopped"):
            raise ranks.outcome(1 - failing)
        if where != "crash":
            assert str(ranks.outcome(failing)) == "the disk is gone"


def wait_for_a_model(address):
    rank = join()
    with fedagg.distributed.Client(address, "site") as client:
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.1))
        Path(f"waiting-{rank}").touch()
        return list(next(client.rounds()).model["w"])


def test_a_wait_for_a_round_outlasts_the_timeout_of_the_training_group():
    with fedagg.Server(rounds=1) as server, Ranks(wait_for_a_model, server.address) as ranks:
        eventually(lambda: Path("waiting-0").exists() and Path("waiting-1").exists())
        time.sleep(0.5)
        with fedagg.Client(server.address) as other:
            other.init({"w": np.float32([1, 2])})
        assert ranks.results() == [[1, 2], [1, 2]]


def test_without_a_process_group_it_is_a_site_of_one_process(monkeypatch):
    net = nn.Linear(2, 1)
    with fedagg.Server(rounds=2) as server, fedagg.distributed.Client(server.address, "site") as client:
        client.init({"weight": np.zeros((1, 2), np.float32), "bias": np.zeros(1, np.float32)})
        for task in client.rounds():
            task.load_into(net)
            net.bias.data += 1
            task.push(net, weight=1)
        assert client.final_model()["bias"] == 2

        monkeypatch.setenv("WORLD_SIZE", "2")
        with pytest.raises(fedagg.Error, match="init_process_group"):
            fedagg.distributed.Client(server.address, "site")


def run_example(address):
    sys.argv[1:] = [address, "0"]
    torch.manual_seed(int(os.environ["RANK"]))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        net = runpy.run_path(str(EXAMPLES / "frameworks/ddp_site.py"))["net"]
    return float(re.search(r"([\d.]+)%", output.getvalue())[1]), arrays(net.module)


def test_the_example_learns():
    with fedagg.Server(rounds=5) as server, Ranks(run_example, server.address) as ranks:
        results = ranks.results()
        with fedagg.Client(server.address) as client:
            final, history = client.final_model(), client.history()

    assert {row.weight for row in history.rounds} == {599}
    for accuracy, state in results:
        assert accuracy > 80
        np.testing.assert_equal(state, dict(final))
