"""The real daemon, killed at random moments while clients push and pull."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.harness import assert_same, eventually, load_model, run_cli

from .support import LONG, bytes_in, filled, is_hang, trained, try_push

SITES = 4
NAMES = 3  # for each site
SIZE = 70_000
MODEL = {"tally": np.zeros(SITES * NAMES), "bulk": np.zeros(SIZE, np.float32)}
PER_ROUND = SITES * NAMES


def update_of(index, number):
    """A delta that adds the round's number to this client's own place, if it counts exactly once.

    Every other one also adds 1 to all of the bulk, and so is too large for the journal.
    """
    tally = np.zeros(PER_ROUND)
    tally[index] = number * PER_ROUND
    return {"tally": tally} | ({"bulk": np.ones(SIZE, np.float32)} if index % 2 else {})


def assert_whole(model, version):
    assert np.array_equal(model["tally"], np.full(PER_ROUND, version * (version + 1) / 2))
    assert np.array_equal(model["bulk"], np.full(SIZE, version))


class Crowd:
    """Each client sends an update until it has a receipt and never again, so a lost one stops the run."""

    def __init__(self, server):
        self.server = server
        self.receipts = {}
        self.downloads = 0
        self.over = threading.Event()

    def persist(self, call):
        while not self.over.is_set():
            try:
                if (client := self.server.client) and (result := call(client)):
                    return result
            except grpc.RpcError as error:
                if is_hang(error):
                    raise
            except ValueError as error:
                if "closed channel" not in str(error).lower() and "channel closed" not in str(error).lower():
                    raise
            time.sleep(0.002)
        return None

    def train(self, site):
        for number in itertools.count(1):
            for index in range(site * NAMES, (site + 1) * NAMES):

                def push(client, index=index, number=number):
                    return try_push(client, str(index), update_of(index, number), delta=True, round=number)

                if not (receipt := self.persist(push)):
                    return
                self.receipts[number, str(index)] = receipt.position
            if model := self.persist(lambda client, number=number: client.pull(number)):
                assert_whole(model, number)
                self.downloads += 1


def check_models(server):
    for path in (server.state_dir / "models").glob("[0-9]*.safetensors"):
        assert_whole(load_model(path), int(path.stem))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("seed", range(4) if LONG else [0])
def test_no_update_is_lost_or_doubled_and_no_partial_model_is_served(daemon, seed):
    rng = random.Random(seed)
    budget = "1MiB" if seed % 2 else "16MiB"
    server = daemon(
        MODEL,
        rounds=0,
        clients_per_round=PER_ROUND,
        disk_budget="2MiB",
        memory_budget=budget,
        http="off",
        threads=2,
    )
    crowd = Crowd(server)
    with ThreadPoolExecutor(SITES) as pool:
        sites = [pool.submit(crowd.train, site) for site in range(SITES)]
        try:
            for _ in range(250 if LONG else 20):
                # Waiting for receipts first keeps the kills among real work, however slow the machine is.
                goal = len(crowd.receipts) + rng.randrange(4)
                eventually(
                    lambda goal=goal: len(crowd.receipts) >= goal or any(site.done() for site in sites)
                )
                time.sleep(rng.uniform(0, 0.02))
                server.kill()
                promised = max(
                    ((number, position) for (number, _), position in crowd.receipts.copy().items()),
                    default=(1, 0),
                )
                check_models(server)
                server.start(listen="127.0.0.1:0")
                status = server.client.status()
                assert (status.version + 1, status.accepted) >= promised
            server.client.pull(status.version + 1)
        finally:
            crowd.over.set()
            server.kill()
    for site in sites:
        site.result()
    assert run_cli("verify", server.state_dir).returncode == 0
    server.start(listen="127.0.0.1:0")
    counted = trained(server.client)
    for (number, name), position in crowd.receipts.items():
        if number <= len(counted) // PER_ROUND:
            assert counted[(number - 1) * PER_ROUND + position - 1] == (number, name)
    print(f"{len(crowd.receipts)} receipts, {crowd.downloads} downloads")


@pytest.mark.parametrize(("size", "clients"), [(10_000, 300), (SIZE, 60)])
def test_the_journal_stays_bounded_however_many_clients_a_round_has(daemon, size, clients):
    budget = 2 << 20
    server = daemon(filled(0, size), clients_per_round=clients, disk_budget="2MiB")
    for site in range(clients):
        eventually(lambda site=site: try_push(server.client, str(site), filled(site, size)))
        # The fold worker may lag. Beside the updates, there can be a checkpoint and the next one's draft.
        eventually(lambda: bytes_in(server.state_dir / "journal") <= budget + 2 * 8 * size)
        if site == clients - 2:
            server.kill()
            server.start()
            assert server.client.push("0", filled(0, size)).position == 1
    assert_same(server.client.pull(1), filled((clients - 1) / 2, size))
    eventually(lambda: not any((server.state_dir / "journal").iterdir()))


def test_a_journal_from_an_earlier_start_does_not_use_up_the_budget_of_round_durability(daemon):
    size = 250_000  # so that one update fills the budget of the second start
    server = daemon(filled(0, size), clients_per_round=2)
    server.client.push("a", filled(1, size))
    server.restart(durability="round", memory_budget="1MiB", disk_budget="1MiB")
    server.client.push("b", filled(3, size))
    assert_same(server.client.pull(1), filled(2, size))
