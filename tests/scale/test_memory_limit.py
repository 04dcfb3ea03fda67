"""Under --memory-limit the daemon's peak memory, by the kernel's count, stays below it whatever the model."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import fedagg
import numpy as np
import pytest

from tests.harness import (
    BF16,
    Daemon,
    assert_same,
    eventually,
    failure_of,
    init_messages,
    load_model,
    push_messages,
    run_cli,
    sparse,
)
from tests.harness.secure import SecureSite, play
from tests.transport.peer import PUSH, Peer, framed, prefix

from . import gauges
from .models import assert_published, crowd_for, patterned, write_zeros
from .sizes import MIB, size

pytestmark = pytest.mark.release

# One tensor, which with its sums is well beyond the least limit.
VALUES = size(16_000_000, 128_000_000)
# The quotas and other shares that no test here fills would hide a pass that forgets to trim.
LEAN = {"threads": 2, "http": "off", "memory_budget": "4MiB", "max_connections": 16}


def plan_of(server, *flags):
    result = run_cli("plan", "--json", *server.arguments()[1:], *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def start_at_least_limit(server):
    server.start(memory_limit=plan_of(server)["memory"]["least_limit"])
    assert scratch_files(server)


def scratch_files(server):
    return re.findall(r".*/state/#\d+ \(deleted\)", Path(f"/proc/{server.process.pid}/maps").read_text())


def assert_within_limit(server):
    """No peer is filling the quotas, so the daemon must do without their share too."""
    plan = plan_of(server)["memory"]
    peak, bound = gauges.peak_memory(server), plan["total"] - plan["quotas"]
    print(
        f"figure: peak {peak / MIB:.0f} MiB of {bound / MIB:.0f}, under a limit of {plan['limit'] / MIB:.0f}"
    )
    assert peak <= bound <= plan["limit"]


def await_version(server, version):
    list(server.client.start_pull(version, header_only=True, timeout=600))


def refusal(server, **changes):
    result = run_cli(*server.arguments(**changes))
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_sixteen_clients_with_102_megabytes_in_128_mebibytes(daemon):
    values, tensors = 25_500_000, 160
    server = daemon(patterned(values, 0, tensors), clients_per_round=16, memory_limit="128MiB")
    crowd_for(server, values, tensors).run(16)
    assert_published(server, values, tensors)
    assert_within_limit(server)


def test_a_secure_round_with_a_dropout_at_the_least_limit(tmp_path):
    model = {"w": np.zeros(VALUES, np.float32)}
    with Daemon(tmp_path, model, clients_per_round=4, secure_aggregation=True, **LEAN) as server:
        start_at_least_limit(server)
        *sites, dropout = [SecureSite(server, name, delta) for delta, name in enumerate("abcd", 1)]
        play([*sites, dropout], last="share")
        dropout.leave()
        play(sites, "uploaded")
        assert_same(server.client.pull(1), {"w": np.full(VALUES, 2, np.float32)})
        assert_within_limit(server)


ALGORITHMS = {
    "adam": {"optimizer": "adam"},
    "median": {"aggregator": "median"},
    "reproducible": {"reproducible": True, "clip_norm": 1, "aggregator": "fednova"},
    "async": {"mode": "async"},
    "deltas": {"download_compression": "int8"},
    "bf16": {},
} | size({}, {"scaffold": {"aggregator": "scaffold"}, "krum": {"aggregator": "krum", "byzantine": 0}})


def run_two_rounds(server, name, update):
    count = server.options["clients_per_round"]
    sites = [f"site-{number}" for number in range(2 * count)]
    with fedagg.Client(server.address, names=sites) as client:
        for number, site in enumerate(sites):
            round = 1 if name == "async" else 1 + number // count  # so that some are stale
            client.push(
                update, name=site, weight=1 + number, round=round, delta=True, metrics={"local_steps": 2}
            )
            if name == "async" and number == count - 1:
                await_version(server, 1)
    await_version(server, 2)
    return load_model(server.model_path(2))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_least_limit_holds_and_changes_no_byte(tmp_path, name):
    model = patterned(VALUES, 1)
    if name == "bf16":
        model = {key: array.astype(BF16) for key, array in model.items()}
    update = model | ({f"fedagg.control.{key}": model[key] for key in model} if name == "scaffold" else {})
    options = {"clients_per_round": 3 if name == "krum" else 1 + (name != "adam")} | ALGORITHMS[name]
    with Daemon(tmp_path / "free", model, durability="round", **options) as server:
        server.start()
        assert not scratch_files(server)
        expected = run_two_rounds(server, name, update)
    with Daemon(tmp_path / "limited", model, durability="round", **LEAN, **options) as server:
        start_at_least_limit(server)
        assert_same(run_two_rounds(server, name, update), expected)
        assert_within_limit(server)
        server.restart()
        assert_within_limit(server)


def test_noise_and_a_frozen_tensor(tmp_path):
    model = patterned(VALUES, 1) | {"frozen": np.ones(VALUES, np.float32)}
    private = {"dp_noise": 1, "dp_epsilon": 100, "clip_norm": 1}
    with Daemon(tmp_path, model, freeze="frozen", durability="round", **LEAN, **private) as server:
        start_at_least_limit(server)
        server.client.push("a", model)
        await_version(server, 1)
        noise = load_model(server.model_path(1))["layers.0.weight"] - model["layers.0.weight"]
        assert abs(noise.std() - 1) < 0.01
        assert_within_limit(server)


def test_sparse_updates_with_shuffled_indices(tmp_path):
    rng = np.random.default_rng(1)
    expected = np.zeros(VALUES, np.float32)
    with Daemon(tmp_path, {"w": expected}, clients_per_round=2, **LEAN) as server:
        start_at_least_limit(server)
        for site in "ab":
            indices = rng.choice(VALUES, 200_000, replace=False)
            server.client.push(site, {"w": sparse(indices, np.full(200_000, 2, "f4"), (VALUES,))}, delta=True)
            expected[indices] += 1
        await_version(server, 1)
        assert_same(load_model(server.model_path(1)), {"w": expected})
        assert_within_limit(server)


def test_a_supplied_model_a_checkpoint_a_kill_and_a_rollback(tmp_path):
    options = {"clients_per_round": 3, "optimizer": "momentum", "disk_budget": 6 * VALUES}
    with Daemon(tmp_path, patterned(VALUES, 0), **LEAN, **options) as server:
        limit = plan_of(server)["memory"]["least_limit"]
        server.start(model=None, memory_limit=limit)
        assert server.client.init("a", patterned(VALUES, 0)).supplied
        with fedagg.Client(server.address, names=list("abc")) as client:
            for site in "ab":  # the second finds the disk budget used up, which forces a checkpoint
                client.push(patterned(VALUES, 1), name=site, weight=1, round=1)
            assert list(server.state_dir.rglob("*checkpoint*"))
            assert gauges.peak_memory(server) <= limit
            server.kill()
            server.start(model=tmp_path / "init.safetensors")
            client.push(patterned(VALUES, 4), name="c", weight=1, round=1)
        assert_published(server, VALUES)
        assert server.cli("rollback", "--to", 0).returncode == 0
        assert_same(load_model(server.model_path(2)), patterned(VALUES, 0))
        assert_within_limit(server)


def test_a_later_run_with_a_larger_model(daemon, tmp_path):
    server = daemon(patterned(16, 0), rounds=1, memory_limit="100MiB", **LEAN)
    assert not scratch_files(server)
    server.client.push("a", patterned(16, 1))
    await_version(server, 1)
    large = write_zeros(tmp_path / "large.safetensors", "F32", {"layers.0.weight": 2 * VALUES})
    result = server.cli("run", "start", "large", "--model", large, "--optimizer", "adam")
    assert result.returncode == 0, result.stderr
    eventually(lambda: len(scratch_files(server)) == 3)  # the upload's own goes when its call has ended
    server.client.push("a", patterned(2 * VALUES, 1))
    await_version(server, 1)
    assert gauges.peak_memory(server) <= 100 * MIB


def test_a_folder_with_a_large_tokenizer(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    write_zeros(folder / "model.safetensors", "F32", {"layers.0.weight": 16})
    (folder / "config.json").write_text("{}")
    (folder / "tokenizer.model").write_bytes(np.random.default_rng(0).bytes(6 * MIB))
    with Daemon(tmp_path, folder, **LEAN) as server:
        server.start(memory_limit=plan_of(server)["memory"]["least_limit"])
        server.client.push("a", patterned(16, 1))
        await_version(server, 1)
        assert server.cli("pull", tmp_path / "out", "--format", "hf").returncode == 0
        assert_within_limit(server)


def test_peers_that_fill_every_quota(daemon):
    tensors = 2000
    model = patterned(VALUES, 0, tensors)
    server = daemon(model, clients_per_round=2, memory_limit="128MiB", durability="round")
    first, *_ = push_messages("talker", model, per_header=tensors - 1)
    half_sent = prefix(MIB) + b"\n" + bytes(MIB - 100)
    with contextlib.ExitStack() as peers:
        for opening, calls in (half_sent, 48), *[(framed(first), 128)] * 4:
            peer = peers.enter_context(Peer(server.address))
            for _ in range(calls):
                peer.send(peer.open(PUSH), opening)
            peer.sync()
    eventually(lambda: gauges.descriptors(server) < 64)
    crowd_for(server, VALUES, tensors).run(2)
    assert_published(server, VALUES, tensors)
    assert gauges.peak_memory(server) <= 128 * MIB


def test_calls_that_wait_leave_room_for_those_that_end_the_round(daemon):
    server = daemon(patterned(16, 0), memory_limit="128MiB", max_connections=16)
    waits = [server.client.start_wait(str(number), after_round=1) for number in range(40)]
    eventually(lambda: sum(wait.done() for wait in waits) == 40 - (1 + 16 // 2))
    assert all("--memory-limit" in wait.details() for wait in waits if wait.done())
    server.client.push("a", server.client.pull())
    await_version(server, 1)


def test_one_connection_cannot_take_every_call(daemon):
    server = daemon(patterned(16, 0), rounds=1, memory_limit="128MiB", max_connections=16)
    with Peer(server.address) as peer, fedagg.Client(server.address, "a", patience=5) as client:
        for _ in range(40):
            peer.open(PUSH)
        peer.sync()
        assert [task.push(patterned(16, 1), weight=1).accepted for task in client.rounds()] == [True]


@pytest.mark.parametrize("options", [{}, {"aggregator": "median", "clients_per_round": 4000}], ids=str)
def test_a_limit_that_is_too_small_is_refused_with_one_that_works(tmp_path, options):
    with Daemon(tmp_path, patterned(4000, 0, 200), **options) as server:
        enough = int(re.search(r"--memory-limit (\d+)MiB would do", refusal(server, memory_limit="1MiB"))[1])
        assert not server.model_path(0).exists()
        assert f"{enough}MiB would do" in refusal(server, memory_limit=f"{enough - 1}MiB", check=True)
        server.start(memory_limit=f"{enough}MiB")
        server.client.push("a", patterned(4000, 1, 200))


def test_a_larger_round_cannot_take_the_memory_that_the_model_has(daemon):
    server = daemon(patterned(4_000_000, 0), memory_limit="160MiB", **LEAN)
    assert not scratch_files(server)
    assert server.cli("adjust", "--clients-per-round", 100).returncode == 0
    assert "restart the server" in server.cli("adjust", "--clients-per-round", 30_000).stderr
    assert "would do" in server.cli("adjust", "--clients-per-round", 100_000).stderr
    server.restart(clients_per_round=30_000)
    assert scratch_files(server)


def test_a_supplied_model_with_too_many_tensors_is_refused_by_its_header(daemon):
    server = daemon(None, memory_limit="128MiB")
    headers = init_messages("a", patterned(20_000, 0, 20_000), per_header=500)[:-1]
    assert failure_of(server.client.send_init, headers)[1] == "limit_exceeded"
    assert "would do" in server.log


@pytest.mark.parametrize("tensors", [17_000, 150_000])
def test_a_header_of_long_names_stays_within_the_limit(daemon, tensors):
    """The first is about the most that the daemon reads to its end."""
    server = daemon(None, memory_limit="128MiB")
    value = np.zeros(1, np.float32)
    model = {f"{number:01000}": value for number in range(tensors)}
    assert (
        failure_of(server.client.send_init, init_messages("a", model, per_header=500))[1] == "limit_exceeded"
    )
    assert "would do" in server.log
    assert gauges.peak_memory(server) <= 128 * MIB


def test_a_round_remembers_fewer_idle_names(daemon):
    server = daemon(patterned(16, 0), memory_limit="96MiB", **LEAN)
    for number in range(6200):
        server.client.wait(str(number))
    assert server.client.status().awaited_count == 1 + 65_536 * 96 // 1024


@contextlib.contextmanager
def disk_of(folder, mebibytes):
    script = f'mount -t tmpfs -o size={mebibytes}m tmpfs "$0" && echo mounted && exec cat'
    folder.mkdir()
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("mounting is not allowed here")
        yield Path(f"/proc/{holder.pid}/root{folder}/state")


@pytest.mark.parametrize("options", [{}, {"aggregator": "median"}, {"durability": "round"}], ids=str)
def test_a_disk_that_is_too_small_is_refused_with_a_size_that_works(tmp_path, options):
    values = 1_000_000
    server = Daemon(tmp_path, patterned(values, 0), clients_per_round=4, keep_versions=2, **LEAN, **options)
    server.options["memory_limit"] = plan_of(server)["memory"]["least_limit"]
    with disk_of(tmp_path / "small", 16) as state_dir:
        enough = re.search(r"and (\d+)MiB would do", refusal(server, state_dir=state_dir))[1]
    with disk_of(tmp_path / "enough", enough) as state_dir, server:
        server.start(state_dir=state_dir)
        assert "--state-dir is in memory" in server.log
        with fedagg.Client(server.address, names=list("abcd")) as client:
            for round in range(1, 5):
                for site in "abcd":
                    client.push(patterned(values, round), name=site, weight=1, round=round)
                assert_same(server.client.pull(round), patterned(values, round))


def test_the_plan_of_a_five_gigabyte_tensor(tmp_path):
    elements = 1_250_000_000
    model = write_zeros(tmp_path / "model.safetensors", "I32", {"w": elements})  # integers need not be read
    plan = plan_of(Daemon(tmp_path, model, clients_per_round=4, memory_limit="512MiB"))
    assert plan["memory"]["total"] <= plan["memory"]["limit"] == 512 * MIB
    assert plan["disk"]["scratch"] == elements * (4 + 8)
    assert plan["io"]["scratch_writes"] == elements * 4  # a round of one batch never stores its sums
    longer = plan_of(Daemon(tmp_path, model, clients_per_round=9, memory_limit="512MiB"))
    assert longer["io"]["scratch_writes"] == elements * (4 + 8)
