"""A Flower app's strategy becomes the daemon's settings, is checked against them, or is refused."""

import inspect
import subprocess
import sys
from pathlib import Path

import fedagg
import fedagg.flower
import numpy as np
import pytest
from fedagg.flower import AppError, Plan, StrategyError
from flwr import serverapp
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client import mod as legacy_mods
from flwr.clientapp import ClientApp, mod
from flwr.common import ndarrays_to_parameters
from flwr.server import (
    LegacyContext,
    Server,
    ServerAppComponents,
    ServerConfig,
    SimpleClientManager,
    workflow,
)
from flwr.server import strategy as legacy
from flwr.serverapp import ServerApp, strategy
from safetensors.numpy import load_file

from .flower_oracle import run_under_flower

pytestmark = pytest.mark.ml

NODES, ROUNDS = 7, 3
START = np.linspace(-1, 1, 6)


def step(values, node, config):
    """Each node pulls toward a target of its own. What a strategy adds to the config has an effect."""
    target = np.random.default_rng(node).normal(size=values.shape) * (1 + node)
    pull = config.get("proximal-mu", 0) + 2 * config.get("proximal_mu", 0)
    return values + config["lr"] * (target - (1 + pull) * values)


def message_client(mods=(), weigh=lambda node: 1 + node):
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        node, content = context.node_config["partition-id"], message.content
        arrays = ArrayRecord({"w": Array(step(content["arrays"]["w"].numpy(), node, content["config"]))})
        reply = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": weigh(node)})})
        return Message(reply, reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        return Message(
            RecordDict({"metrics": MetricRecord({"num-examples": 1, "loss": 1.0})}), reply_to=message
        )

    return app


def legacy_client(mods=(), weigh=lambda node: 1 + node):
    class Site(NumPyClient):
        def __init__(self, node):
            self.node = node

        def fit(self, parameters, config):
            return [step(parameters[0], self.node, config)], weigh(self.node), {"node": self.node}

    return ClientApp(lambda context: Site(context.node_config["partition-id"]).to_client(), list(mods))


def message_server(make, versions=None):
    app = ServerApp()

    def record(number, arrays):
        if versions is not None:
            versions[number] = arrays["w"].numpy()

    @app.main()
    def main(grid, context):
        arrays, config = ArrayRecord({"w": Array(START)}), ConfigRecord({"lr": 0.5})
        make().start(grid, arrays, ROUNDS, train_config=config, evaluate_fn=record)

    return app


def legacy_server(make, versions=None, **components):
    """`make` is given the keywords that every legacy strategy takes."""
    common = {
        "initial_parameters": ndarrays_to_parameters([START]),
        "on_fit_config_fn": lambda number: {"lr": 0.5},
        "evaluate_fn": lambda number, arrays, _: (
            None if versions is None else versions.update({number: arrays[0]})
        ),
        "fraction_evaluate": 0,
    }
    config = ServerConfig(ROUNDS)
    return ServerApp(
        server_fn=lambda _: ServerAppComponents(strategy=make(**common), config=config, **components)
    )


def join(server, app, plan, nodes=NODES):
    with fedagg.Client(server.address, names=map(str, range(nodes))) as client:
        final = fedagg.flower.run(
            app, client, node_config=lambda name: {"partition-id": int(name)}, plan=plan
        )
        return next(iter(final.values())), client.history()


def assert_as_flower(server_of, make, app, accept=()):
    versions = {}
    run_under_flower(server_of(make, versions), app, NODES, {})
    plan = Plan.of(server_of(make), accept=accept)
    with fedagg.Server({"w": START}, **plan.server_options(NODES)) as server:
        np.testing.assert_allclose(join(server, app, plan)[0], versions[ROUNDS], rtol=1e-9)


def differences_of(app, **keywords):
    with pytest.raises(StrategyError) as caught:
        Plan.of(app, **keywords)
    for name in caught.value.differences:
        assert f"--accept {name}" in str(caught.value)
    return list(caught.value.differences)


# ---- Strategies that the daemon has

ADAPTIVE = {"eta": 0.3, "tau": 0.02}
BETAS = {"beta_1": 0.7, "beta_2": 0.8}
IN_BOTH_APIS = [
    ("FedAvg", {}),
    ("FedAvgM", {}),
    ("FedAvgM", {"server_learning_rate": 0.8}),
    ("FedAvgM", {"server_learning_rate": 0.8, "server_momentum": 0.6}),
    ("FedAdam", {}),
    ("FedAdam", ADAPTIVE | BETAS),
    ("FedYogi", ADAPTIVE | BETAS),
    ("FedAdagrad", ADAPTIVE),
    ("FedProx", {"proximal_mu": 0.25}),
    ("FedMedian", {}),
    ("FedTrimmedAvg", {"beta": 0.3}),
]
MESSAGE = [
    *IN_BOTH_APIS,
    ("Krum", {"num_malicious_nodes": 2}),
    ("MultiKrum", {"num_malicious_nodes": 1, "num_nodes_to_select": 3}),
]
LEGACY = [
    *IN_BOTH_APIS,
    ("FedOpt", ADAPTIVE),
    ("FaultTolerantFedAvg", {}),
    ("Krum", {}),
    ("Krum", {"num_malicious_clients": 1, "num_clients_to_keep": 3}),
]
FIXED_CLIPPING = ["DifferentialPrivacyServerSideFixedClipping", "DifferentialPrivacyClientSideFixedClipping"]


def weights_for(name):
    """Flower's Multi-Krum trusts the claimed weights, and the daemon's does not."""
    return {"weigh": lambda node: 1} if "Krum" in name else {}


@pytest.mark.parametrize(("name", "keywords"), MESSAGE)
def test_a_message_strategy_gives_the_model_that_flower_gives(name, keywords):
    kind = getattr(strategy, name)
    assert_as_flower(message_server, lambda: kind(**keywords), message_client(**weights_for(name)))


@pytest.mark.parametrize(("name", "keywords"), LEGACY)
def test_a_legacy_strategy_gives_the_model_that_flower_gives(name, keywords):
    kind = getattr(legacy, name)
    assert_as_flower(
        legacy_server, lambda **rest: kind(**keywords, **rest), legacy_client(**weights_for(name))
    )


def test_the_legacy_bulyan_gives_the_model_that_flower_gives():
    class InOrder(legacy.Bulyan):
        """Its last choices are always ties, which Flower breaks by arrival and the daemon by name."""

        def aggregate_fit(self, server_round, results, failures):
            results = sorted(results, key=lambda result: result[1].metrics["node"])
            return super().aggregate_fit(server_round, results, failures)

    def make(**rest):
        return InOrder(num_malicious_clients=1, to_keep=0, **rest)

    assert_as_flower(legacy_server, make, legacy_client(), accept=["aggregate_fit"])


@pytest.mark.parametrize("name", FIXED_CLIPPING)
def test_clipping_gives_the_model_that_flower_gives(name):
    at_client = "ClientSide" in name
    assert_as_flower(
        message_server,
        lambda: getattr(strategy, name)(strategy.FedAdam(), 0, 2.0, NODES),
        message_client([mod.fixedclipping_mod] * at_client),
    )
    assert_as_flower(
        legacy_server,
        lambda **rest: getattr(legacy, name)(legacy.FedMedian(**rest), 0, 2.0, NODES),
        legacy_client([legacy_mods.fixedclipping_mod] * at_client),
    )


def private(inner=strategy.FedAvg, nodes=2, **keywords):
    return lambda: strategy.DifferentialPrivacyServerSideFixedClipping(inner(), 3.0, 0.5, nodes, **keywords)


def test_noise_has_the_deviation_that_flower_gives_it():
    plan = Plan.of(message_server(private()))
    with fedagg.Server({"w": np.zeros(20_000)}, **plan.server_options(2) | {"rounds": 1}) as server:
        final, _ = join(server, message_client(), plan, nodes=2)
    assert final.std() == pytest.approx(3.0 * 0.5 / 2, rel=0.03)


def accountant(spent=False):
    model = serverapp.NeighboringRelation.ADD_OR_REMOVE_ONE, serverapp.SamplingMethod.NO_AMPLIFICATION
    made = serverapp.RdpAccountant(serverapp.PrivacyConfig(1e-6, 2, *model, max_epsilon=2.5))
    if spent:
        made.compose(serverapp.GaussianPrivacyEvent(3.0, 2, 2))
    return made


def test_an_accountants_budget_ends_the_run_where_it_would_under_flower():
    plan = Plan.of(message_server(private(accountant=accountant())))
    with fedagg.Server(**plan.server_options(2)) as server:
        _, history = join(server, message_client(), plan, nodes=2)
    event = serverapp.GaussianPrivacyEvent(3.0, 2, 2)
    assert not accountant().would_exceed(event, count=len(history.rounds))
    assert accountant().would_exceed(event, count=len(history.rounds) + 1)
    assert len(history.rounds) < ROUNDS


def test_an_accountants_budget_is_never_exceeded():
    plan = Plan.of(message_server(private(accountant=accountant())))
    with fedagg.Server(clients_per_round=2, **PRIVATE) as server, pytest.raises(StrategyError) as caught:
        join(server, message_client(), plan, nodes=2)
    assert list(caught.value.differences) == ["dp-delta", "dp-epsilon"]
    assert differences_of(message_server(private(accountant=accountant(spent=True)))) == ["accountant"]


# ---- A daemon that somebody else started

PRIVATE = {"clip_norm": 0.5, "dp_noise": 3, "dp_epsilon": 50}


@pytest.mark.parametrize(
    ("make", "options", "names"),
    [
        (private(), {}, ["clip-norm", "dp-noise"]),
        (private(), PRIVATE | {"dp_noise": 2.999}, ["dp-noise"]),
        (private(nodes=3), PRIVATE, ["clients-per-round"]),
        (strategy.FedMedian, {}, ["aggregator"]),
        (lambda: strategy.FedTrimmedAvg(beta=0.1), {"aggregator": "trimmed-mean"}, ["trim-fraction"]),
        (strategy.FedAdam, {"optimizer": "adam", "server_lr": 0.2}, ["server-lr", "bias-correction"]),
        (lambda: strategy.FedAvg(min_train_nodes=5), {}, ["clients-per-round"]),
    ],
)
def test_a_daemon_with_other_settings_is_sent_nothing(make, options, names):
    app = message_server(make)
    with fedagg.Server(rounds=1, clients_per_round=2, **options) as server:
        with pytest.raises(StrategyError) as caught:
            join(server, message_client(), Plan.of(app), nodes=2)
        assert list(caught.value.differences) == names
        with server.admin() as admin:
            assert admin.status().state == "empty"
        _, history = join(server, message_client(), Plan.of(app, accept=names), nodes=2)
    assert len(history.rounds) == 1


def test_the_options_that_the_error_names_are_the_ones_that_pass():
    plan = Plan.of(message_server(lambda: strategy.FedYogi(eta=1 / 3, tau=1e-9)))
    with fedagg.Server() as server, pytest.raises(StrategyError) as caught:
        join(server, message_client(), plan, nodes=1)
    words = str(caught.value).partition("this strategy are: ")[2].splitlines()[0].split()
    options = {flag.removeprefix("--"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    with fedagg.Server(rounds=1, **options) as server:
        assert len(join(server, message_client(), plan, nodes=1)[1].rounds) == 1


def test_a_strategy_that_tolerates_no_failure_needs_full_rounds():
    plan = Plan.of(legacy_server(lambda **rest: legacy.FedAvg(accept_failures=False, **rest)))
    with (
        fedagg.Server(clients_per_round=3, min_clients=2) as server,
        pytest.raises(StrategyError, match="min-cl"),
    ):
        join(server, legacy_client(), plan)


def test_what_the_operator_adds_to_fedavg_is_told(caplog):
    with fedagg.Server(rounds=1, aggregator="median") as server:
        join(server, message_client(), Plan.of(message_server(strategy.FedAvg)), nodes=1)
    assert "--aggregator median, which FedAvg does not ask for" in caplog.text
    assert "asks for 3 rounds, and the daemon has --rounds 1" in caplog.text


# ---- Strategies that the daemon lacks


def concrete_strategies(module):
    classes = {name: getattr(module, name) for name in module.__all__}
    return {
        name: kind
        for name, kind in classes.items()
        if issubclass(kind, module.Strategy) and name != "Strategy"
    }


def with_required_arguments(kind, inner):
    known = {"strategy": inner, "noise_multiplier": 0.1, "num_sampled_clients": 100, "clip_norm": 1}
    known |= {"client_learning_rate": 0.1}
    parameters = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in known.items() if name in parameters})


@pytest.mark.parametrize(
    ("module", "mapped"),
    [(strategy, MESSAGE), (legacy, [*LEGACY, ("Bulyan", {})])],
    ids=["message", "legacy"],
)
def test_every_other_strategy_of_flowers_is_refused_by_name(module, mapped):
    others = concrete_strategies(module).keys() - dict(mapped).keys() - set(FIXED_CLIPPING)
    assert {"QFedAvg", "DifferentialPrivacyServerSideAdaptiveClipping", "FedXgbBagging"} <= others
    for name in others:
        chosen = with_required_arguments(getattr(module, name), module.FedAvg())
        app = (message_server if module is strategy else legacy_server)(lambda chosen=chosen, **_: chosen)
        assert differences_of(app) == [name]
        assert name in Plan.of(app, accept=[name]).strategy


READ = {
    *("strategy", "noise_multiplier", "clipping_norm", "num_sampled_clients", "accountant"),
    *("fraction_train", "fraction_fit", "fraction_evaluate", "accept_failures", "min_completion_rate_fit"),
    *("min_train_nodes", "min_fit_clients", "min_evaluate_nodes", "min_evaluate_clients"),
    *("weighted_by_key", "arrayrecord_key", "configrecord_key", "initial_parameters", "evaluate_fn"),
    *("on_fit_config_fn", "on_evaluate_config_fn", "proximal_mu", "beta"),
    *("server_learning_rate", "server_momentum", "eta", "beta_1", "beta_2", "tau"),
    *("num_malicious_nodes", "num_malicious_clients", "num_nodes_to_select", "num_clients_to_keep"),
    *("first_aggregation_rule", "aggregation_rule_kwargs", "selection_rule"),
    *("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"),
    *("fit_metrics_aggregation_fn", "evaluate_metrics_aggregation_fn"),
}
# Flower itself does not use eta_l, and the others only decide when it starts, reports or copies.
IRRELEVANT = {
    "eta_l",
    "inplace",
    "min_available_nodes",
    "min_available_clients",
    "min_completion_rate_evaluate",
}


def test_no_argument_of_a_mapped_strategy_is_overlooked():
    for module, mapped in (strategy, MESSAGE), (legacy, LEGACY):
        for name in [*dict(mapped), "Bulyan", *FIXED_CLIPPING]:
            assert inspect.signature(getattr(module, name)).parameters.keys() <= READ | IRRELEVANT, name


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (private(strategy.FedMedian), FIXED_CLIPPING[0]),
        (private(strategy.FedAdam), "noise-order"),
        (lambda: strategy.FedAvg(fraction_train=0), "fraction_train"),
    ],
)
def test_a_combination_that_the_daemon_would_change_is_refused(make, name):
    assert differences_of(message_server(make)) == [name]


# ---- The app's own classes


def test_overridden_aggregation_is_refused_until_accepted():
    class Saving(strategy.FedAdam):
        def aggregate_train(self, server_round, replies):
            return super().aggregate_train(server_round, replies)

    def patched(**rest):
        chosen = legacy.FedAvg(**rest)
        chosen.aggregate_fit = lambda *_: (None, {})
        return chosen

    assert differences_of(message_server(Saving)) == ["aggregate_train"]
    assert differences_of(message_server(private(Saving)), accept=["noise-order"]) == ["aggregate_train"]
    assert differences_of(legacy_server(patched)) == ["aggregate_fit"]
    assert Plan.of(message_server(Saving), accept=["aggregate_train"]).options["optimizer"] == "adam"


def test_a_schedule_in_a_subclass_gives_the_model_that_flower_gives():
    class Halving(strategy.FedProx):
        def configure_train(self, server_round, arrays, config, grid):
            config["lr"] *= 0.5
            return super().configure_train(server_round, arrays, config, grid)

    class Decaying(legacy.FedYogi):
        def configure_fit(self, server_round, parameters, client_manager):
            pairs = super().configure_fit(server_round, parameters, client_manager)
            for _, instructions in pairs:
                instructions.config["lr"] = 1 / (1 + server_round)
            return pairs

    assert_as_flower(message_server, lambda: Halving(proximal_mu=0.1), message_client())
    assert_as_flower(legacy_server, Decaying, legacy_client())


def test_a_subclass_chooses_which_versions_are_evaluated():
    class Sparing(strategy.FedAvg):
        def configure_evaluate(self, server_round, arrays, config, grid):
            return super().configure_evaluate(server_round, arrays, config, grid) if server_round == 2 else []

    plan = Plan.of(message_server(lambda: Sparing(fraction_evaluate=0.5)))
    with fedagg.Server(**plan.server_options(NODES)) as server:
        _, history = join(server, message_client(), plan)
    assert {row.version: row.weight for row in history.evaluations if row.weight} == {2: 3}


def test_a_subclass_that_chooses_nodes_is_refused():
    class Choosy(strategy.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            return list(super().configure_train(server_round, arrays, config, grid))[:1]

    assert differences_of(message_server(Choosy)) == ["configure_train"]
    assert Plan.of(message_server(Choosy), accept=["configure_train"]).train_config(1) == {"lr": 0.5}


class Logging(strategy.FedAdam):
    def start(self, grid, initial_arrays, num_rounds=3, train_config=None, evaluate_fn=None):
        train_config = ConfigRecord() if train_config is None else train_config
        arrays = initial_arrays
        for number in range(1, num_rounds + 1):
            replies = grid.send_and_receive(self.configure_train(number, arrays, train_config, grid))
            combined, metrics = self.aggregate_train(number, replies)
            if combined is not None:
                arrays = combined
            print(metrics, evaluate_fn(number, arrays))


class Delegating(Logging):
    def start(self, grid, arrays, rounds, **rest):
        rest["train_config"]["lr"] = 0.125
        return super().start(grid, arrays, rounds, **rest)


@pytest.mark.parametrize("kind", [Logging, Delegating])
def test_a_start_that_only_logs_gives_the_model_that_flower_gives(kind):
    assert_as_flower(message_server, kind, message_client())


class Scheduling(strategy.FedAvg):
    def start(self, grid, initial_arrays, num_rounds, train_config, evaluate_fn):
        for number in range(1, num_rounds + 1):
            train_config["lr"] /= 2
            replies = grid.send_and_receive(self.configure_train(number, initial_arrays, train_config, grid))
            initial_arrays, _ = self.aggregate_train(number, replies)


class Perturbing(strategy.FedAvg):
    def start(self, grid, initial_arrays, num_rounds, train_config, evaluate_fn):
        for number in range(1, num_rounds + 1):
            replies = grid.send_and_receive(self.configure_train(number, initial_arrays, train_config, grid))
            combined, _ = self.aggregate_train(number, replies)
            initial_arrays = ArrayRecord({"w": Array(combined["w"].numpy() + np.random.normal())})


@pytest.mark.parametrize("kind", [Scheduling, Perturbing])
def test_a_start_that_changes_the_training_is_refused_until_accepted(kind):
    assert differences_of(message_server(kind)) == ["start"]
    plan = Plan.of(message_server(kind), accept=["start"])
    assert (plan.rounds, plan.train_config(1), list(plan.initial)) == (ROUNDS, {"lr": 0.5}, ["w"])


def test_the_apps_own_server_or_client_manager_is_refused():
    manager = type("Picky", (SimpleClientManager,), {})()
    server = type("Mine", (Server,), {})(client_manager=SimpleClientManager())
    assert differences_of(legacy_server(legacy.FedAvg, client_manager=manager)) == ["client_manager"]
    assert differences_of(legacy_server(legacy.FedAvg, server=server)) == ["server"]


# ---- Workflows and mods


def workflow_server(fit_workflow, make=legacy.FedAvg):
    app = ServerApp()

    @app.main()
    def main(grid, context):
        chosen = make(
            initial_parameters=ndarrays_to_parameters([START]), on_fit_config_fn=lambda _: {"lr": 0.5}
        )
        workflow.DefaultWorkflow(fit_workflow)(grid, LegacyContext(context, ServerConfig(2), chosen))

    return app


def test_a_workflow_is_read():
    plan = Plan.of(workflow_server(None, legacy.FedMedian))
    assert (plan.rounds, plan.options) == (2, {"aggregator": "median"})


@pytest.mark.parametrize(
    ("fit_workflow", "secagg"),
    [
        (workflow.SecAggPlusWorkflow(3, 2), legacy_mods.secaggplus_mod),
        (workflow.SecAggWorkflow(2), legacy_mods.secagg_mod),
    ],
)
def test_secagg_becomes_secure_aggregation_and_the_other_mods_stay(fit_workflow, secagg):
    calls = []

    def noting(name):
        def note(message, context, call_next):
            calls.append(name)
            return call_next(message, context)

        return note

    plan = Plan.of(workflow_server(fit_workflow))
    with fedagg.Server(**plan.server_options(4)) as server:
        final, _ = join(server, legacy_client([noting("outer"), secagg, noting("inner")]), plan, nodes=4)
        with server.admin() as admin:
            assert [summary.groups[0].answered for summary in admin.history().rounds] == [4, 4]
    expected = START
    for _ in range(2):
        expected = np.average([step(expected, node, {"lr": 0.5}) for node in range(4)], 0, [1, 2, 3, 4])
    np.testing.assert_allclose(final, expected, rtol=0, atol=1e-12)
    assert calls[-2:] == ["outer", "inner"]


def test_an_app_with_secagg_sends_a_plain_daemon_nothing():
    server_app = workflow_server(workflow.SecAggPlusWorkflow(3, 2))
    with fedagg.Server({"0": START}, clients_per_round=3) as server:
        with pytest.raises(StrategyError, match="needs --secure-aggregation"):
            join(server, legacy_client(), Plan.of(server_app), nodes=3)
        for app in legacy_client([legacy_mods.secaggplus_mod]), message_client([legacy_mods.secagg_mod]):
            with pytest.raises(fedagg.Unsafe, match="only masked"):
                join(server, app, Plan.of(server_app, accept="secure-aggregation"), nodes=3)
        with server.admin() as admin:
            assert admin.status().accepted == 0


@pytest.mark.parametrize(
    ("app", "name", "complaint"),
    [
        (legacy_client([lambda *call: legacy_mods.secaggplus_mod(*call)]), "0", "cannot replace"),
        (legacy_client([legacy_mods.fixedclipping_mod]), "0", "--set clipping_norm"),
        (legacy_client([legacy_mods.adaptiveclipping_mod]), "0", "--set clipping_norm"),
        (message_client([mod.fixedclipping_mod]), "w", "--set clipping_norm"),
        (message_client([mod.adaptiveclipping_mod]), "w", "--set clipping_norm"),
    ],
)
def test_a_mod_without_its_partner_is_explained_and_sends_nothing(app, name, complaint):
    with fedagg.Server({name: START}, clients_per_round=2, config={"lr": 0.5}) as server:
        with pytest.raises(AppError, match=complaint):
            join(server, app, None, nodes=1)
        with server.admin() as admin:
            assert admin.status().accepted == 0


def test_the_mods_that_need_no_partner_work():
    mods = [legacy_mods.LocalDpMod(0.25, 0.0, 1.0, 1e-5), legacy_mods.arrays_size_mod, mod.message_size_mod]
    with fedagg.Server({"0": START}, rounds=1, config={"lr": 0.5}) as server:
        final, _ = join(server, legacy_client(mods), None, nodes=1)
    assert np.linalg.norm(final - START) == pytest.approx(0.25)


# ---- The command

APP = """
import warnings
import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import *

warnings.simplefilter("ignore")
client, server = ClientApp(), ServerApp()

@server.main()
def main(grid, context):
    peak = lambda number, arrays: MetricRecord({{"peak": float(arrays["w"].numpy().max())}})
    {strategy}.start(grid, ArrayRecord({{"w": Array(np.zeros(8))}}), num_rounds=4, evaluate_fn=peak)

@client.train()
def train(message, context):
    w = message.content["arrays"]["w"].numpy()
    w[context.node_config["partition-id"]] += 100
    content = {{"arrays": ArrayRecord({{"w": Array(w)}}), "m": MetricRecord({{"num-examples": 1}})}}
    return Message(RecordDict(content), reply_to=message)
"""


def simulate(chosen, nodes, *flags):
    Path("app.py").write_text(APP.format(strategy=chosen))
    Path("pyproject.toml").write_text(
        '[tool.flwr.app.components]\nclientapp="app:client"\nserverapp="app:server"'
    )
    command = [
        sys.executable,
        "-B",
        "-m",
        "fedagg.flower",
        ".",
        f"--simulate={nodes}",
        "--save=final",
        *flags,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def test_the_command_starts_a_private_daemon_for_a_private_strategy():
    result = simulate("DifferentialPrivacyServerSideFixedClipping(FedAvg(), 0.01, 1.0, 2)", 2)
    assert result.returncode == 0, result.stderr
    assert (
        "DifferentialPrivacyServerSideFixedClipping(FedAvg) as --clip-norm 1.0 --dp-noise 0.01"
        in result.stderr
    )
    assert "Privacy spent: epsilon=" in result.stdout
    final = load_file("final")["w"]
    np.testing.assert_allclose(final, [2, 2, 0, 0, 0, 0, 0, 0], atol=0.1)
    assert final.all()


def test_the_command_starts_a_secure_daemon_and_clips_nothing_silently():
    result = simulate("FedAvg()", 3, "--secure-aggregation")
    assert result.returncode == 1
    assert "fedagg.flower: tensor 'w' has changed by 100, and --secure-range 8" in result.stderr


def test_the_command_refuses_samples_nodes_and_runs_the_servers_evaluation():
    chosen = "QFedAvg(0.1, fraction_train=0.25)"
    refused = simulate(chosen, 8)
    assert refused.returncode == 1
    assert "--accept QFedAvg" in refused.stderr
    assert "Traceback" not in refused.stderr

    result = simulate(chosen, 8, "--accept", "QFedAvg")
    assert result.returncode == 0, result.stderr
    final = load_file("final")["w"]
    assert final.sum() == 400
    assert not (final % 50).any()  # two nodes in each round
    assert np.count_nonzero(final) > 2
    lines = [line for line in result.stdout.splitlines() if "evaluate_fn" in line]
    assert lines[:2] == ["Round 0 evaluate_fn: peak=0", "Round 1 evaluate_fn: peak=50"]
    assert lines[4:] == [f"Round 4 evaluate_fn: peak={final.max():g}"]
