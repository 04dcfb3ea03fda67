"""Many connections at once, and many clients in a round."""

import resource
import time

import pytest

from tests.transport.peer import connect

from . import gauges
from .models import assert_published, crowd_for, patterned
from .sizes import size

pytestmark = pytest.mark.release

VALUES = 1000


def test_thousands_of_connections_at_once(daemon):
    clients = size(2000, 10_000)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < clients + 200:
        pytest.skip("the hard limit on descriptors is too low")
    server = daemon(
        patterned(VALUES, 0), clients_per_round=clients, memory_budget="16MiB", idle_timeout="10m"
    )

    def check_connections():
        assert gauges.gauge(server, "connections") == clients
        assert server.client.status().accepted == 0

    crowd = crowd_for(server, VALUES)
    crowd.run_together(clients, check_connections)
    assert not crowd.setbacks
    assert_published(server, VALUES)
    gauges.assert_within_plan(server)


def test_very_many_clients_in_one_round(daemon):
    clients, at_once = size(4000, 100_000), 200
    server = daemon(
        patterned(VALUES, 0), clients_per_round=clients, max_connections=2 * at_once, memory_budget="4MiB"
    )
    crowd_for(server, VALUES).run(clients, at_once)
    assert_published(server, VALUES)
    gauges.assert_within_plan(server)
    server.restart()
    assert server.client.status().history[0].accepted == clients
    gauges.assert_within_plan(server)


@pytest.mark.parametrize("values", [VALUES, 70_000], ids=["in the journal", "in files"])
def test_a_crowd_gets_through_256_descriptors(daemon, values):
    clients = 2000 if values == VALUES else size(600, 2000)
    server = daemon(patterned(values, 0), clients_per_round=clients, memory_budget="8MiB")
    server.restart(wrapper=["prlimit", "--nofile=256"])
    crowd = crowd_for(server, values)
    crowd.run(clients)
    print(
        f"figure: {clients} clients, {gauges.cpu_seconds(server):.2f} CPU s, retries {dict(crowd.setbacks)}"
    )
    assert_published(server, values)
    assert "out of file descriptors" in server.log


def test_a_full_server_does_not_spin(daemon):
    server = daemon(patterned(VALUES, 0))
    server.restart(wrapper=["prlimit", "--nofile=256"])
    silent = [connect(server.address) for _ in range(800)]
    before = gauges.cpu_seconds(server)
    time.sleep(2)
    spent = gauges.cpu_seconds(server) - before
    for connection in silent:
        connection.close()
    assert "out of file descriptors" in server.log
    assert spent < 0.3  # CPU time, which a busy machine does not stretch
