"""Each allocation and file operation of two replicas, failed in its turn. See tests/durability/faults.c."""

import threading
import time
from concurrent.futures import Future

import grpc
import numpy as np
import pytest

from tests.algorithms.test_optimizers import Reference
from tests.durability.support import faulty
from tests.harness import Refused, push_messages

from .sites import Eager
from .support import assert_verified

SIZE = 40_000  # too large to go into the journal
PATIENCE = 200  # seconds for one step, in which hundreds of calls fail


def within(seconds, call, *arguments):
    """grpcio can overlook a call's deadline when its server dies, and then waits for ever."""
    future = Future()

    def run():
        try:
            future.set_result(call(*arguments))
        except BaseException as failure:
            future.set_exception(failure)

    threading.Thread(target=run, daemon=True).start()
    return future.result(seconds)


class Nurse:
    """Repeats each step until it succeeds, and starts any replica that has given up."""

    def __init__(self, replicas):
        self.replicas = replicas
        for replica in replicas:
            while not replica.process:
                self.revive(replica)
        self.clients = {replica: Eager(replica.address) for replica in replicas}

    def revive(self, replica):
        if replica.process and replica.process.poll() is not None:
            replica.wait_for_exit(1)
        if not replica.process:
            try:
                replica.start()
            except AssertionError as failure:
                if not str(failure).startswith("the daemon exited with status 1:"):
                    raise

    def stop(self, replica):
        """A leak is reported only on the way out."""
        if replica.process:
            replica.process.terminate()
            replica.wait_for_exit(replica.process.wait(60) and 1)

    def __call__(self, replica, step):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for each in self.replicas:
                self.revive(each)
            try:
                if result := within(5, step, self.clients[replica]):
                    return result
            except Refused as refused:
                if not refused.refusal.retry_after_ms:
                    raise
            except grpc.RpcError:
                pass
            except TimeoutError:
                self.clients[replica] = Eager(replica.address)
            time.sleep(0.01)
        pytest.fail("it never succeeds")


@pytest.mark.slow
@pytest.mark.timeout(280)
def test_every_call_that_can_fail(cluster):
    first = {"w": np.zeros(SIZE)}
    replicas = cluster(
        first, 0, clients_per_round=2, optimizer="adam", away_limit="1h", http="off", threads=1
    )
    for _ in range(2):
        replica = replicas.prepare()
        replica.wrapper = faulty(places=replica.folder / "places", depth=5, skip=1)
        replicas.replicas.append(replica)
    nurse, reference = Nurse(replicas), Reference(first["w"], "adam")

    for number in (1, 2, 3):
        deltas = np.random.default_rng(number).normal(size=(2, SIZE))
        for replica, name, delta in zip(replicas, "xy", deltas, strict=True):

            def push(client, name=name, delta=delta, number=number):
                return client.send(push_messages(name, {"w": delta}, delta=True, round=number), timeout=2)

            nurse(replica, push)
            if number == 2:
                nurse.stop(replica)
        expected = reference.step(deltas.mean(axis=0))
        for replica in replicas:
            model = nurse(replica, lambda client, number=number: client.pull(number, timeout=0.5))
            np.testing.assert_allclose(model["w"], expected, rtol=0, atol=1e-12)

    for replica in replicas:
        history = nurse(replica, lambda client: client.history(per_client=True))
        assert [(each.version, each.client) for each in history.trained] == [
            (number, name) for number in (1, 2, 3) for name in "xy"
        ]
        assert not any(summary.discarded_sums for summary in history.round)
    for replica in replicas:
        nurse.stop(replica)
        assert_verified(replica)
