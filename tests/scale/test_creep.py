"""A long run with uploads that go wrong holds no more at its end than near its start."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.harness import Client, assert_same, eventually, push_messages, refusal_of
from tests.transport.peer import PUSH, Peer, framed

from . import gauges
from .models import patterned
from .sizes import MIB, size

pytestmark = pytest.mark.release

VALUES = 300_000  # enough to have a file of its own, and to be kept if its call breaks off


def play(server, number):
    update = patterned(VALUES, number)
    with Client(server.address) as client:
        with client.upload(*push_messages("cancels", update)[:2]) as cancelled:
            cancelled.admission()
        with Peer(server.address) as vanishes:
            messages = push_messages(f"new-{number}", update, chunk=50_000, upload_id=b"id", round=number)
            vanishes.send(vanishes.open(PUSH), framed(*messages[:2]))
            vanishes.sync()
        refusal_of(
            client.push,
            "poisons",
            {name: np.append(values[1:], np.float32("nan")) for name, values in update.items()},
        )
        abandoned = client.start_pull()
        next(abandoned)
        abandoned.cancel()
        for name in "regular", f"visitor-{number}":
            client.push(name, update, round=number, metrics={"loss": 1 / number})
        assert_same(client.pull(number), update)


def holdings(server):
    """rounds/ is left out: it is the history, and gains one small ledger a round."""
    eventually(lambda: gauges.gauge(server, "connections") == 0)
    eventually(
        lambda: gauges.gauge(server, "staging_memory_bytes") + gauges.gauge(server, "staging_disk_bytes") == 0
    )
    files = sum(len(names) for folder, _, names in os.walk(server.state_dir) if Path(folder).name != "rounds")
    return gauges.descriptors(server), files


@pytest.mark.parametrize("budget", size([MIB], [MIB, 8 * MIB]))
def test_two_hundred_rounds_with_aborted_uploads(daemon, budget):
    rounds = 200
    server = daemon(patterned(VALUES, 0), rounds=0, clients_per_round=2, memory_budget=budget)
    for number in range(1, 11):
        play(server, number)
    descriptors, files = holdings(server)
    early = gauges.memory(server)
    for number in range(11, rounds + 1):
        play(server, number)

    eventually(lambda: holdings(server)[0] <= descriptors and holdings(server)[1] <= files, timeout=10)
    ledgers = [path.stat().st_size for path in (server.state_dir / "rounds").glob("*.ledger")]
    late = gauges.memory(server)
    print(f"figure: {early / MIB:.1f} MiB at round 10 and {late / MIB:.1f} MiB at round {rounds}")
    # Buffers are kept for reuse within the budget, and the first rounds may not have needed them all.
    assert late <= early + budget + MIB
    assert rounds <= len(ledgers) <= rounds + 1
    assert max(ledgers) < 1024
