"""A run with evaluation ends, with a true history, however its clients and its daemon come and go."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.harness import Refused, eventually, f32, load_model, run_cli

ROUNDS = 16


def accuracy_of(version):
    return version * 5 % 17


class Site:
    """Does as it is told, through any outage, for at most `steps` steps."""

    def __init__(self, name, steps=10**9):
        self.name, self.steps = name, steps
        self.reported, self.pushed = set(), set()

    def step(self, client):
        response = client.wait(self.name, evaluates=True)
        if response.HasField("evaluate") and self.steps > 1:
            self.evaluate(client, response.evaluate.base_version)
        elif response.HasField("task") and self.steps > 1:
            number = response.task.round
            self.pushed.add(client.push(self.name, {"w": f32(number)}, round=number).round)
        self.steps = 0 if response.HasField("finished") else self.steps - 1

    def evaluate(self, client, version):
        try:
            accuracy = accuracy_of(client.pull(version)["w"].item())
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            assert not client.report(self.name, version, 0), f"version {version} was pruned too soon"
        else:
            if client.report(self.name, version, accuracy=accuracy):
                self.reported.add(version)

    def run(self, server, gate):
        while self.steps > 0:
            with gate:
                client = server.client
            try:
                self.step(client)
            except Refused as refused:
                if refused.refusal.reason not in ("stale_round", "run_finished", "already_counted"):
                    raise
            except (grpc.RpcError, ValueError):  # the second is grpcio's for a closed channel
                with gate:
                    if client is server.client:
                        raise


@pytest.mark.threads
@pytest.mark.parametrize("seed", range(3))
def test_churn(daemon, seed):
    chance = random.Random(seed)
    server = daemon(
        {"w": f32(0)},
        rounds=ROUNDS,
        clients_per_round=3,
        min_clients=2,
        round_timeout="50ms",
        evaluate_every=1 + seed % 2,
        evaluate_timeout="1s",
        keep_versions=1,
        keep_best="accuracy:max",
    )
    steady = [Site("a"), Site("b")]
    visitors = [Site(f"visitor-{chance.randrange(10**6)}", chance.randint(1, 8)) for _ in range(5)]
    gate = threading.Lock()  # held while the daemon is down
    with ThreadPoolExecutor(len(steady + visitors)) as pool:
        running = [pool.submit(site.run, server, gate) for site in steady]
        for visitor, version in zip(visitors, sorted(chance.choices(range(ROUNDS + 1), k=5)), strict=True):
            eventually(lambda version=version: server.client.status().version >= version)
            if chance.random() < 0.6:
                with gate:
                    chance.choice([server.kill, server.stop])()
                    server.start()
            running.append(pool.submit(visitor.run, server, gate))
        for future in running:
            future.result()
    eventually(lambda: not server.client.status().evaluating)

    history = server.client.history(per_client=True)
    assert [row.round for row in history.round] == list(range(1, ROUNDS + 1))
    versions = [row.version for row in history.evaluation]
    assert (versions, versions[-1]) == (sorted(set(versions)), ROUNDS)
    for rows, kind in [(history.evaluated, "reported"), (history.trained, "pushed")]:
        recorded = [(row.client, row.version) for row in rows]
        assert len(recorded) == len(set(recorded))
        assert {(site.name, of) for site in steady + visitors for of in getattr(site, kind)} <= set(recorded)
    counts = np.bincount([row.version for row in history.evaluated], minlength=ROUNDS + 1)
    assert [row.clients for row in history.evaluation] == counts[versions].tolist()
    assert counts[versions].sum() == counts.sum()

    best = max((row.version for row in history.evaluation if row.weight), key=accuracy_of)
    assert server.client.status().best_version == best
    server.stop()
    assert load_model(server.state_dir / "models/best.safetensors")["w"].item() == best
    assert server.kept_versions() == sorted({best, ROUNDS})
    assert run_cli("verify", server.state_dir).returncode == 0
