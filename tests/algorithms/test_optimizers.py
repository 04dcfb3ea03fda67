"""Server optimisers, against their definitions in f64 NumPy."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest

from tests.durability.support import snapshot
from tests.harness import (
    BF16,
    Daemon,
    Update,
    assert_same,
    eventually,
    f32,
    refusal_of,
    run_cli,
    save_model,
    sparse,
)
from tests.harness.reference import float_mean

DEFAULTS = {
    "momentum": (1, 0.9),
    "nesterov": (0.7, 0.9),
    "adam": (0.1, 0.9),
    "yogi": (0.01, 0.9),
    "adagrad": (0.1, 0),
}


class Reference:
    """One tensor under Algorithm 2 of Reddi et al., with moments that start at zero."""

    def __init__(self, x, optimizer, server_lr=None, beta1=None, beta2=0.99, tau=1e-3, bias_correction=False):
        self.x, self.m, self.v = x.astype(np.float64), 0, 0
        self.name, self.beta2, self.tau, self.corrects = optimizer, beta2, tau, bias_correction
        self.rate = DEFAULTS[optimizer][0] if server_lr is None else server_lr
        self.beta1 = DEFAULTS[optimizer][1] if beta1 is None else beta1

    def step(self, delta, number=1):
        if self.name in ("momentum", "nesterov"):
            self.m = self.beta1 * self.m + delta
            self.x = self.x + self.rate * (self.m if self.name == "momentum" else delta + self.beta1 * self.m)
            return self.x
        self.m = self.beta1 * self.m + (1 - self.beta1) * delta
        self.v = {
            "adam": self.beta2 * self.v + (1 - self.beta2) * delta**2,
            "yogi": self.v - (1 - self.beta2) * delta**2 * np.sign(self.v - delta**2),
            "adagrad": self.v + delta**2,
        }[self.name]
        rate = self.rate
        if self.corrects:
            rate *= np.sqrt(1 - self.beta2 ** (number + 1)) / (1 - self.beta1 ** (number + 1))
        self.x = self.x + rate * self.m / (np.sqrt(self.v) + self.tau)
        return self.x


def run_round(server, number, *updates):
    for site, update in enumerate(updates):
        server.client.push(f"site{site}", update.tensors, update.weight, delta=update.delta, round=number)
    return server.client.pull(number)


def mixed_updates(model, number):
    """Weights, a delta and a sparse delta. Their size swings from round to round, as Yogi's sign needs."""
    random = np.random.default_rng(number)

    def noise(shape):
        return random.normal(0, 0.3 if number % 2 else 0.02, shape).astype(np.float32)

    return [
        Update({name: (x + noise(x.shape)).astype(x.dtype) for name, x in model.items()}, 3),
        Update({name: noise(x.shape) for name, x in model.items()}, 0.5, delta=True),
        Update({name: sparse([5, 1], noise(2), x.shape) for name, x in model.items()}, 2),
    ]


def random_model(**tensors):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 1, size).astype(dtype) for name, (dtype, size) in tensors.items()}


@pytest.mark.parametrize(
    "options",
    [
        *({"optimizer": name} for name in DEFAULTS),
        {"optimizer": "adam", "bias_correction": True, "server_lr": 0.03, "beta1": 0.5, "beta2": 0.9},
        {"optimizer": "adagrad", "beta1": 0.7, "tau": 0.1},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_rounds_follow_the_definition_in_every_type(daemon, options):
    model = random_model(a=(np.float64, 37), b=(np.float32, 1003), c=(np.float16, 501), d=(BF16, 502))
    server = daemon(model, clients_per_round=3, **options)
    references = {name: Reference(x, **options) for name, x in model.items()}
    for number in range(1, 6):
        updates = mixed_updates(model, number)
        seen, model = model, run_round(server, number, *updates)
        for name, x in seen.items():
            delta = float_mean(name, x, updates)[0].astype(np.float64) - x.astype(np.float64)
            np.testing.assert_allclose(
                model[name].astype(np.float64),
                references[name].step(delta, number),
                rtol=float(ml_dtypes.finfo(x.dtype).eps) / 2,
                atol=1e-12 if name == "a" else 2e-6,
            )


@pytest.mark.threads
def test_back_ends_and_threads_give_the_same_bits(daemon):
    model = random_model(large=(np.float32, 300_001), half=(BF16, 140_003))
    noise = {name: x[::-1] for name, x in model.items()}
    results = []
    for backend, threads in [("reference", 1), ("simd", 3)]:
        server = daemon(model, optimizer="yogi", kernel_backend=backend, threads=threads)
        results.append([run_round(server, number, Update(noise)) for number in (1, 2)])
    assert_same(results[0][1], results[1][1])
    expected = Reference(model["large"], "yogi").step(noise["large"] - model["large"].astype(np.float64))
    np.testing.assert_allclose(results[1][0]["large"], expected, atol=1e-6)


@pytest.mark.parametrize("accumulate", ["f64", "f32"])
def test_statistics_and_counters_are_averaged_and_frozen_tensors_stay(daemon, accumulate):
    floats = ["bn.running_var", "bn/moving_variance:0", "w", "frozen"]
    model = dict.fromkeys(floats, f32(0.01)) | {"count": np.array(10)}
    server = daemon(model, optimizer="adam", server_lr=0.1, freeze="frozen", accumulate=accumulate)
    sent = dict.fromkeys(floats[:3], f32(0.001)) | {"count": np.array(20)}
    after = run_round(server, 1, Update(sent))
    assert after["w"] == pytest.approx(0.01 - 0.1 * 0.0009 / 0.0019)  # what the variances are spared
    assert_same(after, model | sent | {"w": after["w"]})


def test_the_step_follows_any_rule(daemon):
    server = daemon({"w": f32(1)}, clients_per_round=3, aggregator="median", optimizer="momentum", beta1=0.5)
    updates = [Update({"w": f32(delta)}, delta=True) for delta in (1, 1000, 2)]
    assert [run_round(server, number, *updates)["w"][0] for number in (1, 2)] == [3, 6]


def test_a_pattern_replaces_the_usual_statistics(daemon):
    model = {"ema": f32(0), "running_var": f32(0)}
    server = daemon(model, optimizer="momentum", server_lr=0.5, statistics="em?")
    after = run_round(server, 1, Update(dict.fromkeys(model, f32(4))))
    assert_same(after, {"ema": f32(4), "running_var": f32(2)})


def test_an_unsent_tensor_keeps_its_value_and_state_but_an_empty_delta_is_zeros(daemon):
    model = dict.fromkeys(["unsent", "empty", "zeros"], f32(0, 0))
    server = daemon(model, optimizer="momentum", beta1=0.5)
    ones = Update(dict.fromkeys(model, f32(1, 1)), delta=True)
    run_round(server, 1, ones)
    second = run_round(server, 2, Update({"empty": sparse([], f32(), (2,)), "zeros": f32(0, 0)}, delta=True))
    assert_same(second, {"unsent": f32(1, 1), "empty": f32(1.5, 1.5), "zeros": f32(1.5, 1.5)})
    assert_same(run_round(server, 3, ones._replace(weight=0)), second)
    fourth = run_round(server, 4, ones)
    assert_same(fourth, {"unsent": f32(2.5, 2.5), "empty": f32(2.75, 2.75), "zeros": f32(2.75, 2.75)})


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_small_steps_add_up_in_the_master_weights(daemon, dtype):
    ulp = float(ml_dtypes.finfo(dtype).eps)
    model = {"w": np.ones(9, dtype)}
    server = daemon(model, optimizer="momentum", beta1=0, server_lr=3 / 16)
    ulps = []
    for number in range(1, 10):  # the clients always end one ulp above the model that they saw
        model = run_round(server, number, Update({"w": (model["w"].astype(np.float32) + ulp).astype(dtype)}))
        ulps.append((float(model["w"][0]) - 1) / ulp)
        if number == 2:
            server.restart()
    assert ulps == [round(number * 3 / 16) for number in range(1, 10)]


@pytest.mark.parametrize("optimizer", ["momentum", "yogi"])
def test_results_are_finite_whatever_is_sent(daemon, optimizer):
    extremes = {np.float64: 1e299, np.float32: 3e38, np.float16: 65504, BF16: 3e38}
    model = {str(dtype): np.zeros(11, dtype) for dtype in extremes}
    server = daemon(model, optimizer=optimizer, server_lr=1e308)
    for number, sign in enumerate([1, -1, 0, 1], 1):
        sent = {str(dtype): np.full(11, sign * value, dtype) for dtype, value in extremes.items()}
        for x in run_round(server, number, Update(sent)).values():
            assert np.isfinite(x.astype(np.float64)).all()


def test_a_delta_is_screened_against_the_stepped_model(daemon):
    first = np.zeros(140_000, np.float16)
    first[7] = 60
    server = daemon({"w": np.zeros_like(first)}, optimizer="momentum", server_lr=1000)
    assert run_round(server, 1, Update({"w": first}))["w"][7] == 60000
    assert refusal_of(server.client.push, "a", {"w": first * 100}, delta=True).reason == "out_of_range"


def test_an_adaptive_step_stays_small_however_large_the_delta(daemon):
    server = daemon({"w": f32(0, 0)}, optimizer="adam")
    for number in (1, 2):
        after = run_round(server, number, Update({"w": f32(1e38, 1e3)}, delta=True))["w"]
        assert after[0] == pytest.approx(after[1], rel=1e-4)


# ---- The state on disk

SMALL = random_model(w=(np.float32, 100), half=(np.float16, 10))
ADAM = {"optimizer": "adam", "bias_correction": True, "clients_per_round": 3, "kernel_backend": "simd"}


def run_rounds(server, numbers):
    return [run_round(server, number, *mixed_updates(SMALL, number)) for number in numbers][-1]


def kept_states(server):
    return sorted(int(path.stem) for path in (server.state_dir / "models").glob("*.optimizer"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """A stopped daemon with all its five rounds' versions, and those models."""
    with Daemon(tmp_path_factory.mktemp("unbroken"), SMALL, keep_versions=0, **ADAM) as server:
        server.start()
        models = [SMALL, *(run_rounds(server, [number]) for number in range(1, 6))]
    return server, models


def test_a_kill_in_round_3_of_5_changes_no_bit_and_state_is_pruned_with_its_version(daemon, unbroken):
    server = daemon(SMALL, keep_versions=2, **ADAM)
    run_rounds(server, [1, 2])
    first = mixed_updates(SMALL, 3)[0]
    server.client.push("site0", first.tensors, first.weight)
    server.kill()
    server.start()
    assert_same(run_rounds(server, [3, 4, 5]), unbroken[1][5])
    eventually(lambda: kept_states(server) == server.kept_versions() == [4, 5])


@pytest.mark.parametrize("blocked", ["000002.optimizer", "000002.safetensors"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_publication_that_fails_steps_only_once(daemon, unbroken, blocked, killed):
    server = daemon(SMALL, **ADAM)
    run_rounds(server, [1])
    obstacle = server.state_dir / "models" / blocked
    obstacle.mkdir()
    for site, update in enumerate(mixed_updates(SMALL, 2)):
        server.client.push(f"site{site}", update.tensors, update.weight, delta=update.delta)
    eventually(lambda: "cannot publish version 2" in server.log)
    assert not server.model_path(2).is_file()
    if killed:
        server.kill()
    obstacle.rmdir()
    if killed:
        assert run_cli("verify", server.state_dir).returncode == 0
        server.start()
    assert_same(server.client.pull(2), unbroken[1][2])
    server.restart()
    assert_same(run_rounds(server, [3]), unbroken[1][3])


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


DAMAGE = {
    "changed": flip_last_byte,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "empty": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
    "of another version": lambda path: shutil.copy(path.with_name("000001.optimizer"), path),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_state_is_refused_by_name(tmp_path, unbroken, case):
    server = unbroken[0]
    state = shutil.copytree(server.state_dir, tmp_path / "state", symlinks=True)
    verify = ["verify", state]
    for name, command in [
        ("000003.optimizer", verify),
        ("000005.optimizer", server.arguments(state_dir=state)),
    ]:
        DAMAGE[case](state / "models" / name)
        before = snapshot(state)
        result = run_cli(*command)
        assert (result.returncode, name in result.stderr) == (1, True)
        assert snapshot(state) == before


def test_the_optimiser_is_fixed_but_its_rate_is_not(daemon):
    server = daemon({"w": f32(0)}, optimizer="momentum", beta1=0.5)
    one = Update({"w": f32(1)}, delta=True)
    run_round(server, 1, one)
    server.stop()
    result = run_cli(*server.arguments(optimizer="adam"))
    assert (result.returncode, "--optimizer" in result.stderr) == (1, True)
    server.start(server_lr=2)
    assert run_round(server, 2, one)["w"] == 1 + 2 * 1.5


# ---- Before a run


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--server-lr 0.1", "--server-lr means nothing to --optimizer none"),
        ("--beta1 0", "--beta1 means nothing"),
        ("--optimizer momentum --tau 0.1", "--tau means nothing to --optimizer momentum"),
        ("--optimizer adagrad --beta2 0.9", "it is for adam or yogi"),
        ("--optimizer yogi --bias-correction", "it is for adam"),
        ("--optimizer adam --tau 0", "--tau must be above 0"),
        ("--optimizer adam --beta1 1", "below 1"),
        ("--optimizer adam --server-lr inf", "--server-lr"),
    ],
)
def test_senseless_options_are_refused(tmp_path, options, words):
    result = run_cli("serve", "--state-dir", tmp_path / "state", "--clients-per-round", 1, *options.split())
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(("optimizer", "moments"), [("momentum", 1), ("adam", 2)])
def test_the_plan_counts_the_state(tmp_path, optimizer, moments):
    size = 1 << 16
    model = {"w": np.zeros(size, np.float32), "half": np.zeros(size, BF16), "running_var": np.zeros(size)}
    save_model(tmp_path / "model.safetensors", model)
    command = ["plan", "--model", tmp_path / "model.safetensors", "--json", "--keep-versions", 2]
    plain, stepped = (
        json.loads(run_cli(*command, "--optimizer", name).stdout) for name in ("none", optimizer)
    )
    state = 4 * size * 2 * moments  # the master weights of `half` take the place of its remainders
    assert 0 <= stepped["memory"]["total"] - plain["memory"]["total"] - state < 1024
    assert stepped["disk"]["versions"] - plain["disk"]["versions"] == 3 * state
