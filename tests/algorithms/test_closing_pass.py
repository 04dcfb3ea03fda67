"""The pass that folds a round's last batch, steps and writes the version, on a model of many tiles."""

import contextlib

import grpc
import numpy as np
import pytest

from tests.harness import BF16, Update, assert_mean, assert_same, refusal_of, run_cli

pytestmark = pytest.mark.threads

TILE = 1 << 17  # f32 values


def tensors(seed):
    """Tiles end inside the large tensors, and one holds several small ones."""
    random = np.random.default_rng(seed)
    sizes = {"first": 2 * TILE + 5, "empty": 0, "tiny": 3, "rare": TILE, "unsent": TILE + 1, "last": 40_000}
    return {name: random.normal(size=size).astype(np.float32) for name, size in sizes.items()} | {
        "half": random.normal(size=2 * TILE + 7).astype(BF16),
        "counts": random.integers(-(2**62), 2**62, 50),
    }


def update_of(site):
    """Only the first site sends `rare`, so in a long round it is in the stored sums alone."""
    left_out = {"unsent", "rare"} if site > 0 else {"unsent"}
    return Update({name: x for name, x in tensors(site + 1).items() if name not in left_out}, site + 0.5)


@pytest.mark.parametrize("options", [{}, {"reproducible": True}], ids=["plain", "binned"])
@pytest.mark.parametrize("clients", [3, 10], ids=["one batch", "after earlier sums"])
def test_the_version_is_the_mean_and_matches_its_digest(daemon, clients, options):
    server = daemon(tensors(0), clients_per_round=clients, threads=4, **options)
    updates = [update_of(site) for site in range(clients)]
    for site, update in enumerate(updates):
        server.client.push(str(site), update.tensors, update.weight)
    assert_mean(server.client.pull(1), tensors(0), updates)
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


@pytest.mark.parametrize("place", [0, TILE + 9, 3 * TILE - 1])
def test_a_large_value_in_any_tile_guards_against_overflow(daemon, place):
    zeros = np.zeros(3 * TILE, np.float32)
    large = zeros.copy()
    large[place] = 3e38
    server = daemon({"before": zeros[:7], "w": zeros}, threads=4)
    server.client.push("a", {"w": large})
    server.client.pull(1)
    assert refusal_of(server.client.push, "a", {"w": large}, delta=True).reason == "out_of_range"


def test_a_file_that_was_prepared_serves_a_rollback_and_goes_with_its_run(daemon):
    def model(value):
        return {"w": np.full(9 * TILE, value, np.float32)}

    server = daemon(model(0), clients_per_round=2)
    for site in "ab":
        server.client.push(site, model(1))
    assert_same(server.client.pull(1), model(1))
    server.client.push("a", model(2))
    assert server.cli("rollback", "--to", 0).returncode == 0
    assert_same(server.client.pull(2), model(0))
    server.client.push("a", model(3))
    server.stop()
    assert not list(server.state_dir.rglob("*.draft"))
    assert run_cli("verify", server.state_dir).returncode == 0


def test_an_update_that_cannot_be_read_halfway_publishes_nothing_and_a_restart_steps_once(daemon):
    def model(value):
        return {"w": np.full(16 * TILE, value, np.float32)}

    server = daemon(model(0), clients_per_round=2, optimizer="momentum", memory_budget="4MiB")
    server.client.push("a", model(1), delta=True)
    (payload,) = server.state_dir.rglob("*.payload")
    whole = payload.read_bytes()
    payload.write_bytes(whole[: len(whole) // 2])
    with contextlib.suppress(grpc.RpcError):  # the daemon may stop before it sends the receipt
        server.client.push("b", model(3), delta=True)
    server.wait_for_exit(1)
    assert "cannot be read back" in server.log
    assert server.kept_versions() == [0]
    payload.write_bytes(whole)
    server.start()
    assert_same(server.client.pull(1), model(2))
