"""Flower apps give the same model here as under Flower's own FedAvg."""

import ast
import contextlib
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedagg
import fedagg.flower
import numpy as np
import pytest
import torch
from fedagg.flower import AppError, Plan, Project
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp, strategy
from safetensors.numpy import load_file

from tests.operate.sites import Federation

from .flower_oracle import run_under_flower
from .programs import EXAMPLES, output_of, python, started

pytestmark = pytest.mark.ml

APP = EXAMPLES / "flower_app"


def run_here(app, *, nodes=1, rounds=2, model=None, plan=None, **options):
    """Gives the final model and the history."""
    with (
        fedagg.Server(model, rounds=rounds, clients_per_round=nodes, **options) as server,
        fedagg.Client(server.address, names=[str(number) for number in range(nodes)]) as client,
    ):
        final = fedagg.flower.run(
            app, client, node_config=lambda name: {"partition-id": int(name)}, plan=plan
        )
        return final, client.history()


# ---- The Message API


def test_the_example_app_gives_the_model_that_flower_gives(monkeypatch):
    assert not [path for path in APP.rglob("*.py") if "fedagg" in path.read_text()]
    monkeypatch.setattr(sys, "path", sys.path.copy())
    project = Project.load(APP)
    short = {"num-server-rounds": 3, "local-steps": 20, "learning-rate": 0.2}
    run_under_flower(project.server_app, project.client_app, 3, project.run_config | short)
    expected = torch.load("final_model.pt")

    settings = " ".join(f"{key}={value}" for key, value in short.items())
    output = python("-m", "fedagg.flower", APP, "--simulate", 3, "--run-config", settings, "--save", "ours")

    ours = load_file("ours")
    assert ours.keys() == expected.keys()
    for name, tensor in expected.items():
        np.testing.assert_allclose(ours[name], tensor.numpy(), rtol=0, atol=1e-6, strict=True)
    assert float(output.split("Round 3 evaluate: accuracy=")[1]) > 0.65


def replying(make_content):
    app = ClientApp()
    app.train()(lambda message, context: Message(make_content(message, context), reply_to=message))
    return app


def test_a_message_app_keeps_its_keys_order_state_and_mods():
    seen, passed = [], []
    server_app = ServerApp()

    @server_app.main()
    def main(grid, context):
        arrays = ArrayRecord({"z": Array(np.zeros(2, np.float32)), "a": Array(np.zeros(()))})
        chosen = strategy.FedAvg(weighted_by_key="rows", arrayrecord_key="net", configrecord_key="knobs")
        chosen.start(grid, arrays, train_config=ConfigRecord({"lr": context.run_config["lr"], "mu": 0.0}))
        pytest.fail("the ServerApp should have been stopped")

    def mod(message, context, call_next):
        passed.append(message.metadata.message_type)
        return call_next(message, context)

    app = ClientApp(mods=[mod])

    @app.train()
    def train(message, context):
        memory = context.state.config_records.setdefault("memory", ConfigRecord({"calls": 0}))
        memory["calls"] += 1
        seen.append((list(message.content["net"]), dict(message.content["knobs"]), memory["calls"]))
        metrics = MetricRecord({"rows": 7, "loss": 0.5, "by-class": [0.1, 0.2]})
        return Message(RecordDict({"net": message.content["net"], "out": metrics}), reply_to=message)

    _, history = run_here(app, plan=Plan.of(server_app, {"lr": 0.25}), config={"mu": 0.5})

    assert seen == [(["z", "a"], {"lr": 0.25, "mu": 0.5, "server-round": n}, n) for n in (1, 2)]
    assert passed == ["train", "train"]
    assert [(row.weight, row.metrics) for row in history.rounds] == [(7, {"loss": 0.5})] * 2
    assert not any(row.weight for row in history.evaluations)


def test_a_site_without_the_server_app_gets_the_order_from_the_model():
    orders = []

    def echo(message, context):
        orders.append(list(message.content["arrays"]))
        return RecordDict({"arrays": message.content["arrays"], "m": MetricRecord({"num-examples": 1})})

    initial = {"z": np.zeros(1, np.float16), "a": np.zeros(1, np.int64), "m": np.zeros(1, np.float32)}
    with (
        fedagg.Server(rounds=2, clients_per_round=2) as server,
        ThreadPoolExecutor() as pool,
        fedagg.Client(server.address, "first") as first,
        fedagg.Client(server.address, "second") as second,
    ):
        running = pool.submit(fedagg.flower.run, replying(echo), first, plan=Plan(initial=initial))
        second.pull(0)
        fedagg.flower.run(replying(echo), second)
        running.result()

    assert orders == [list(initial)] * 4


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda message: Error(3, "out of paper"), "error 3: out of paper"),
        (lambda message: RecordDict({"arrays": message.content["arrays"]}), "'num-examples'"),
        (lambda message: RecordDict({"m": MetricRecord({"num-examples": 1})}), "0 ArrayRecords"),
    ],
)
def test_a_reply_that_cannot_be_used_is_explained(content, complaint):
    with pytest.raises(AppError, match=complaint):
        run_here(replying(lambda message, _: content(message)), model={"w": np.zeros(1)})


def test_a_missing_initial_model_is_explained():
    with pytest.raises(AppError, match="--model"):
        run_here(ClientApp())


def test_a_server_app_with_a_loop_of_its_own_is_explained():
    app = ServerApp()
    app.main()(lambda grid, context: grid.get_node_ids())
    with pytest.raises(fedagg.Error, match="--no-serverapp"):
        Plan.of(app)


# ---- NumPyClient


def layers(seed):
    """More than ten, and all of one shape, so that a wrong order would go unnoticed but for the result."""
    return list(np.random.default_rng(seed).normal(size=(12, 3, 3)).astype(np.float32))


class Learner(NumPyClient):
    """Descends toward targets of its own, with a momentum that lives in Context.state."""

    def __init__(self, context):
        self.state, self.number = context.state, context.node_config["partition-id"]

    def get_parameters(self, config):
        return layers(100)

    def fit(self, parameters, config):
        momentum = np.subtract(layers(self.number), parameters)
        if "momentum" in self.state:
            momentum += 0.5 * self.state["momentum"].to_numpy_ndarrays()[0]
        self.state["momentum"] = ArrayRecord([momentum])
        for array, step in zip(parameters, momentum, strict=True):
            array += config["lr"] * step
        return parameters, 10 + 25 * self.number, {"number": self.number, "note": "text"}

    def evaluate(self, parameters, config):
        loss = float(np.square(np.subtract(layers(self.number), parameters)).mean())
        return loss, 1 + self.number, {"asked": config["asked"]}


@pytest.mark.parametrize("initial", [None, layers(200)], ids=["from a client", "from the strategy"])
def test_a_numpy_client_gives_the_model_that_flower_gives(initial):
    versions, losses = {}, {}

    class Recording(FedAvg):
        def aggregate_evaluate(self, server_round, results, failures):
            assert not failures
            losses[server_round], metrics = super().aggregate_evaluate(server_round, results, failures)
            return losses[server_round], metrics

    def server_app(kind):
        chosen = kind(
            initial_parameters=initial and ndarrays_to_parameters(initial),
            on_fit_config_fn=lambda number: {"lr": 0.5 / number},
            on_evaluate_config_fn=lambda number: {"asked": 10 * number},
            evaluate_fn=lambda number, arrays, _: versions.update({number: arrays}),
        )
        return ServerApp(server_fn=lambda _: ServerAppComponents(strategy=chosen, config=ServerConfig(3)))

    app = ClientApp(lambda context: Learner(context).to_client())
    run_under_flower(server_app(Recording), app, 3, {})
    plan = Plan.of(server_app(FedAvg))
    final, history = run_here(app, nodes=3, rounds=plan.rounds, plan=plan)

    np.testing.assert_allclose([final[str(n)] for n in range(12)], versions[3], rtol=0, atol=1e-6)
    assert history.rounds[0].metrics == {"number": pytest.approx((35 + 2 * 60) / 105)}
    assert {row.version: row.metrics for row in history.evaluations if row.weight} == {
        number: pytest.approx({"loss": losses[number], "asked": 10 * number}) for number in (1, 2, 3)
    }


class Adder(NumPyClient):
    def __init__(self):
        self.received = []

    def fit(self, parameters, config):
        self.received.append([array.item() for array in parameters])
        return [array + 1 for array in parameters], 1, {}


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: a.to_client(), lambda a: lambda context: a])
def test_a_client_or_a_client_fn_needs_no_app_and_numbered_arrays_come_in_order(wrap):
    adder = Adder()
    model = {name: np.full(1, int(name), np.float32) for name in sorted(map(str, range(11)))}
    final, _ = run_here(wrap(adder), model=model)

    assert adder.received == [list(range(11)), list(range(1, 12))]
    assert final["10"] == 12


def test_the_order_of_a_files_arrays_is_never_guessed():
    model = {"layer10": np.full(1, 10, np.float32), "layer2": np.full(1, 2, np.float32)}
    adder = Adder()
    with pytest.raises(fedagg.flower.StrategyError, match=r"layer10, layer2 .* --accept array-order"):
        run_here(adder, model=model)
    assert adder.received == []

    run_here(adder, model=model, rounds=1, plan=Plan(accepted=["array-order"]))
    run_here(adder, model={"arr_10": model["layer10"], "arr_2": model["layer2"]}, rounds=1)
    assert adder.received == [[10, 2], [2, 10]]


def test_a_node_keeps_its_local_tensors():
    adder = Adder()
    final, _ = run_here(adder, plan=Plan(initial=[np.zeros(1), np.zeros(1)]), local=["1"])

    assert adder.received == [[0, 0], [1, 1]]
    assert (final["0"], final["1"]) == (2, 0)


def test_the_wrong_number_of_arrays_is_explained():
    class Forgetful(NumPyClient):
        def fit(self, parameters, config):
            return parameters[1:], 1, {}

    with pytest.raises(AppError, match="returned 11 arrays, and the model has 12"):
        run_here(Forgetful(), plan=Plan(initial=layers(0)))


# ---- The command

SMALL_APP = """
import numpy as np
from flwr.client import NumPyClient

class Constant(NumPyClient):
    def __init__(self, context):
        self.node, self.run = context.node_config, context.run_config

    def get_parameters(self, config):
        return [np.zeros(1)]

    def fit(self, parameters, config):
        assert self.run == {"label": "two words", "digits": "7", "fast": True}
        return [parameters[0] + self.node["value"] * config["gain"]], self.node["rows"], {}
"""


def test_nodes_in_processes_of_their_own_join_a_daemon():
    Path("small.py").write_text(SMALL_APP)
    with (
        fedagg.Server(rounds=2, clients_per_round=2, config={"gain": 10}) as server,
        contextlib.ExitStack() as stack,
    ):
        command = ["-m", "fedagg.flower", "small:Constant", "--server", server.address]
        command += ["--run-config", "label='two words' digits=\"7\"", "--run-config", "fast=true"]
        nodes = [
            stack.enter_context(started(*command, "--name", name, "--node-config", settings, "--save", name))
            for name, settings in {"a": "value=1.0 rows=1", "b": "value=5.0 rows=3"}.items()
        ]
        for node in nodes:
            output_of(node)

    assert load_file("a")["0"] == load_file("b")["0"] == 80


def test_a_node_takes_its_server_and_name_from_its_credentials(tmp_path):
    Path("small.py").write_text(SMALL_APP)
    with Federation(tmp_path / "daemon", {"0": np.zeros(1)}, rounds=1, set="gain=10") as server:
        command = ["-m", "fedagg.flower", "small:Constant", "--credentials", server.enroll("site-a")]
        command += ["--run-config", "label='two words' digits='7' fast=true"]
        server.restart()  # rather than wait for it to notice the site
        python(*command, "--node-config", "value=2.0 rows=1", "--save", "final")
    assert load_file("final")["0"] == 20


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("nowhere", "neither an app's folder"),
        (".", "cannot read"),
        ("json:nothing", "cannot load json:nothing"),
    ],
)
def test_an_app_that_is_not_there_is_explained(source, complaint, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    with pytest.raises(fedagg.Error, match=complaint):
        Project.load(source)


def test_only_what_flower_exports_is_imported():
    public = {"app", "client", "client.mod", "clientapp", "common", "server", "serverapp"}
    sources = Path(fedagg.flower.__file__).parent.glob("*.py")
    statements = [node for path in sources for node in ast.walk(ast.parse(path.read_text()))]
    imports = [node for node in statements if isinstance(node, ast.ImportFrom) and "flwr" in str(node.module)]
    assert imports
    for node in imports:
        assert node.module.removeprefix("flwr.") in public
        assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
