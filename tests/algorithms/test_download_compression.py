"""--download-compression int8: what is published, what is downloaded, and what is stored."""

import json

import grpc
import numpy as np
import pytest
import xxhash

from tests.harness import (
    BF16,
    Daemon,
    assert_same,
    eventually,
    failure_of,
    pb,
    read_download,
    run_cli,
    sparse,
)
from tests.harness.deltas import add_delta, catch_up, rebuild
from tests.harness.roles import init_with_roles, tied

INT8 = {"download_compression": "int8"}
BLOCK = 128
FLOATS = {"double": np.float64, "single": np.float32, "half": np.float16, "brain": BF16}


def floats(size=300):
    random = np.random.default_rng(0)
    return {name: random.uniform(-2, 2, size).astype(dtype) for name, dtype in FLOATS.items()}


def steps_for(model, seed, size=0.01):
    """Heavy tails, so that most values of a block are far below its largest."""
    random = np.random.default_rng(seed)
    return {
        name: (size * random.standard_t(2, values.shape).clip(-20, 20)).astype(np.float32)
        for name, values in model.items()
    }


def train(server, model, seed, names="a"):
    number = server.client.pull().version + 1
    for name in names:
        server.client.push(name, steps_for(model, seed), delta=True, round=number)
    return server.client.pull(number)


def widest_in_block(values):
    padded = np.pad(np.abs(values), (0, -values.size % BLOCK))
    return padded.reshape(-1, BLOCK).max(axis=1)


def publish(values, step, carried):
    """The next values and remainders, from docs/reference/numerics.md."""
    wide = carried.dtype
    before = values.astype(np.float64)
    target = (before + step).astype(wide).astype(np.float64) + carried
    fraction, exponent = np.frexp(widest_in_block(target - before) / 127)
    scales = np.ldexp(np.ceil(fraction * 2**16), exponent - 16)
    codes = np.rint((target - before) * np.repeat(1 / scales, BLOCK)[: values.size])
    after = add_delta(values, scales.astype(np.float32), codes.astype(np.int8), BLOCK)
    return after, (target - after.astype(np.float64)).astype(wide)


@pytest.mark.threads
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_each_version_is_the_references_and_is_rebuilt_to_the_bit(daemon, backend):
    model = floats(140_001)  # more than a tile, and a short last block
    server = daemon(model, threads=2, kernel_backend=backend, **INT8)
    carried = {name: np.zeros(140_001, "f8" if name == "double" else "f4") for name in model}
    for version in (1, 2, 3):
        held, steps = server.client.pull(), steps_for(model, version)
        server.client.push("a", steps, delta=True)
        for name in model:
            model[name], carried[name] = publish(model[name], steps[name], carried[name])
        assert_same(server.client.pull(version), model)
        header = catch_up(server.client, held, version)
        assert (header.deltas, header.payload_bytes) == (1, 4 * (140_001 + 4 * 1094))


# For each: the options, and how far the exact model moves for a mean delta and the momentum.
MOVES = {
    "mean": ({}, lambda delta, momentum: delta),
    "f32 sums": ({"accumulate": "f32"}, lambda delta, momentum: delta),
    "reproducible": ({"reproducible": True}, lambda delta, momentum: delta),
    "async": ({"mode": "async"}, lambda delta, momentum: delta),
    "median": ({"aggregator": "median"}, lambda delta, momentum: delta),
    "momentum": ({"optimizer": "momentum", "beta1": 0.5, "server_lr": 1}, lambda delta, momentum: momentum),
}


@pytest.mark.parametrize("case", MOVES)
def test_nothing_drifts_over_many_rounds_and_a_kill(daemon, case):
    """Half of each tensor moves by far less than a code in every round, so only the remainders move it."""
    options, move = MOVES[case]
    rounds = 100 if case == "mean" else 12
    model = {name: np.ones(256, dtype) for name, dtype in FLOATS.items()}
    server = daemon(model, rounds=rounds, **INT8, **options)
    exact, momentum, held = np.ones(256), 0, server.client.pull()
    for version in range(1, rounds + 1):
        step = np.tile(np.float32([0.125 * (-1) ** version, 2**-12]), 128)
        server.client.push("a", dict.fromkeys(model, step), delta=True)
        momentum = 0.5 * momentum + step
        exact += move(step, momentum)
        if version == 7:
            server.kill()  # at any point of publishing
            server.restart()
        header = catch_up(server.client, held, version)
        assert header.deltas == 1 or version == 7
        held = server.client.pull(version)
        for name, half_an_ulp in {"double": 0, "single": 1e-6, "half": 2**-11, "brain": 2**-8}.items():
            assert np.abs(held[name].astype(np.float64) - exact).max() <= 0.135 / 254 + half_an_ulp
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


@pytest.mark.parametrize("optimizer", ["adam", "yogi", "adagrad", "nesterov"])
def test_an_optimiser_stays_within_one_rounding_of_the_uncompressed_run(daemon, optimizer):
    model = floats()
    plain, compressed = (daemon(model, optimizer=optimizer, **extra) for extra in ({}, INT8))
    for seed in range(6):
        held = compressed.client.pull()
        expected, got = train(plain, model, seed), train(compressed, model, seed)
        assert catch_up(compressed.client, held, got.version).deltas == 1
    for name, ulp in {"double": 0, "single": 1e-6, "half": 2**-10, "brain": 2**-7}.items():
        exact, after, before = (each[name].astype(np.float64) for each in (expected, got, held))
        slack = ulp * np.maximum(np.abs(exact), 1)
        assert np.all(np.abs(after - exact) <= (np.abs(after - before).max() + slack.max()) / 250 + slack)


@pytest.mark.parametrize(
    "options",
    [
        {"clip_norm": 0.1},
        {"clip_norm": 1, "dp_noise": 0.5, "dp_epsilon": 100},
        {"aggregator": "krum", "byzantine": 0},
    ],
    ids=str,
)
def test_other_algorithms_publish_deltas(daemon, options):
    model = floats()
    server = daemon(model, clients_per_round=3, **INT8, **options)
    held = server.client.pull()
    for version in (1, 2):
        train(server, model, version, "abc")
        assert catch_up(server.client, held, version).deltas == version


def test_only_parameters_that_train_travel_as_deltas(daemon):
    weights = np.linspace(1, 2, 200, dtype=np.float32)
    whole = {"bn.running_var": weights, "steps": np.arange(200), "gain": np.ones(1, np.float32)}
    server = daemon(None, freeze="base", **INT8)
    model = {"w": weights, "head": tied("w", weights), "base": weights} | whole
    assert init_with_roles(server.client, model).supplied
    held = server.client.pull()
    assert held.header.offers_deltas
    sent = {name: values * 3 for name, values in whole.items()}
    server.client.push("a", sent | {"w": weights * 3})
    header = catch_up(server.client, held, 1, takes_roles=True)
    assert {tensor.name: tensor.layout for tensor in header.tensors} == {
        "w": pb.BLOCKS,
        "head": pb.DENSE,
    } | dict.fromkeys(whole, pb.DENSE)
    assert header.payload_bytes == 208 + sum(values.nbytes for values in whole.values())
    assert catch_up(server.client, held, 1).payload_bytes == header.payload_bytes + 208
    assert_same({name: server.client.pull(1)[name] for name in whole}, sent)


def test_a_tensor_that_a_round_leaves_alone_keeps_its_bits_in_a_chain(daemon):
    model = {name: np.full(200, -0.0, np.float32) for name in ("often", "once", "never")}
    server = daemon(model, **INT8)
    held = server.client.pull()
    server.client.push("a", {name: sparse([150], np.float32([1]), (200,)) for name in ("often", "once")})
    train(server, {"often": server.client.pull(1)["often"]}, 0)
    assert catch_up(server.client, held, 2, since_version=None).deltas == 2
    assert_same({"never": server.client.pull(2)["never"]}, {"never": model["never"]})


@pytest.mark.parametrize("dtype", FLOATS.values())
def test_values_at_the_end_of_their_range_stay_finite(daemon, dtype):
    largest = {np.float64: 1e290, np.float32: 3.4028234e38, np.float16: 65504, BF16: 3.38e38}[dtype]
    start = (largest * np.linspace(-1, 1, 256)).astype(dtype)
    server = daemon({"w": start}, **INT8)
    for version, sign in enumerate([1, 1, -1], 1):
        held = server.client.pull()
        server.client.push("a", {"w": np.full(256, sign * largest).astype(dtype)})
        assert catch_up(server.client, held, version).deltas == 1
        assert np.isfinite(server.client.pull(version)["w"].astype(np.float64)).all()


@pytest.mark.parametrize(("dtype", "longest"), [(np.float64, 7), (np.float32, 3), (BF16, 1)])
def test_a_client_that_is_behind_gets_the_smaller_download(daemon, dtype, longest):
    model = {"w": np.zeros(1000, dtype), "v": np.zeros(500, dtype)}
    server = daemon(model, keep_versions=0, **INT8)
    versions = [server.client.pull(), *(train(server, model, seed) for seed in range(9))]
    for wanted in (9, 8):  # the newest version, and one that has to be opened
        chains = [catch_up(server.client, versions[wanted - lag], wanted).deltas for lag in range(9)]
        assert chains == [lag if lag <= longest else 0 for lag in range(9)]
    for base in (9, 2**64 - 1):
        assert server.client.pull(8, delta_base=base).header.deltas == 0


def test_a_chain_resumes_at_any_offset_and_can_be_of_named_tensors(daemon):
    model = floats()
    server = daemon(model | {"steps": np.arange(3)}, **INT8)
    held = server.client.pull()
    train(server, model, 1)
    whole, names = train(server, model, 2), ["steps", "double", "single"]
    fields = {"delta_base": 0, "tensors": names}
    header, payload = read_download(server.client.start_pull(2, **fields))
    rebuilt = rebuild(held, header, payload)
    assert header.deltas == 2
    assert header.digest == xxhash.xxh3_128_digest(
        b"".join(rebuilt[t.name].tobytes() for t in header.tensors)
    )
    assert_same({name: rebuilt[name] for name in names}, {name: whole[name] for name in names})
    for offset in [*range(1, len(payload), 37), 312, 624, len(payload)]:
        assert read_download(server.client.start_pull(2, offset=offset, **fields)) == (
            header,
            payload[offset:],
        )
    past = server.client.start_pull(2, offset=len(payload) + 1, **fields)
    assert failure_of(list, past)[0] == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("optimizer", ["none", "adam"])
@pytest.mark.parametrize("source", [0, 1])
def test_a_rollback_is_downloaded_whole_and_restores_the_remainders(daemon, optimizer, source):
    model = floats()
    server = daemon(model, keep_versions=0, optimizer=optimizer, **INT8)
    first = [server.client.pull(), *(train(server, model, seed) for seed in range(3))]
    assert server.cli("rollback", "--to", source).returncode == 0
    restored = server.client.pull(4)
    assert_same(restored, first[source])
    assert_same(train(server, model, source), first[source + 1])
    assert [catch_up(server.client, first[3], version).deltas for version in (4, 5)] == [0, 0]
    assert catch_up(server.client, restored, 5).deltas == 1


def test_deltas_are_kept_planned_and_verified_with_their_versions(daemon):
    model = {"w": np.zeros(1280, np.float32)}
    server = daemon(model, keep_versions=2, **INT8)
    versions = [server.client.pull(), *(train(server, model, seed) for seed in range(4))]
    folder = server.state_dir / "models"
    eventually(
        lambda: sorted(path.name for path in folder.glob("*.delta")) == ["000003.delta", "000004.delta"]
    )
    server.restart(download_compression=None)  # the run remembers it
    assert [catch_up(server.client, versions[base], 4).deltas for base in (3, 2, 1)] == [1, 2, 0]
    server.stop()

    def planned(**changes):
        return json.loads(run_cli("plan", "--json", *server.arguments(state_dir=None, **changes)[1:]).stdout)[
            "disk"
        ]["versions"]

    delta = folder / "000004.delta"
    extra = planned(**INT8) - planned(download_compression="none")
    assert extra == 3 * (delta.stat().st_size + model["w"].nbytes)
    assert "kept deltas     2" in run_cli("verify", server.state_dir).stdout
    delta.write_bytes(delta.read_bytes()[:-1])
    assert "000004.delta: it is corrupt" in run_cli("verify", server.state_dir).stderr
    server.restart()
    assert catch_up(server.client, versions[3], 4).deltas == 0
    server.stop()
    delta.unlink()
    assert run_cli("verify", server.state_dir).returncode == 0
    (folder / "000004.optimizer").unlink()  # the remainders are not optional
    assert "000004.optimizer" in run_cli("verify", server.state_dir).stderr


def test_a_delta_that_cannot_be_written_does_not_hold_up_the_version(daemon):
    model = floats()
    server = daemon(model, **INT8)
    held = server.client.pull()
    (server.state_dir / "models/000001.delta").mkdir()
    train(server, model, 0)
    assert catch_up(server.client, held, 1).deltas == 0
    eventually(lambda: "clients will download version 1 whole" in server.log)


def test_a_run_without_the_option_sends_whole_models(daemon):
    model = floats()
    server = daemon(model)
    held = server.client.pull()
    train(server, model, 0)
    header = catch_up(server.client, held, 1)
    assert (header.deltas, header.offers_deltas) == (0, False)
    server.stop()
    assert "that cannot change" in run_cli(*server.arguments(**INT8)).stderr


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("w", {"aggregator": "external"}, "published exactly"),
        ("w", {"aggregator": "lora"}, "new factors"),
        ("0", {}, "could make a variance negative"),
    ],
)
def test_what_cannot_be_compressed_is_refused_at_the_start(tmp_path, name, options, reason):
    with Daemon(tmp_path, {name: np.zeros(9, np.float32)}, **INT8, **options) as server:
        result = run_cli(*server.arguments())
    assert result.returncode != 0
    assert "--download-compression" in result.stderr
    assert reason in result.stderr
