"""What the tests of relays share."""

import pytest

from tests.harness import eventually, f32
from tests.harness.cluster import patiently

MODEL = {"w": f32(0, 0)}


@pytest.fixture
def relay(daemon):
    """Gives `relay(parent, name, **options)`, a Daemon whose round is open unless `joins` is false."""

    def start(parent, name="site", *, joins=True, **options):
        address = getattr(parent, "address", parent)
        started = daemon(None, **{"rounds": None, "upstream": address, "upstream_name": name} | options)
        if joins:
            reaches(started, "collecting")
        return started

    return start


def reaches(relay, state):
    """Patiently, since a relay loads its run again when the parent's is stopped or extended."""
    eventually(lambda: patiently(relay.client.status).upstream.state == state)


def trouble_of(relay, words=""):
    def complaint():
        trouble = relay.client.status().upstream.trouble
        return words in trouble and trouble

    return eventually(complaint)


def send(server, name, value, weight=1.0, **options):
    """As a client would: it waits for its task, and names the round."""
    task = server.client.wait(name).task
    return server.client.push(name, {"w": f32(value, value)}, weight, round=task.round, **options)


def value_of(server, version):
    first, second = server.client.pull(version)["w"].tolist()
    assert first == second
    return first


def outcomes(relay):
    return [(row.round, row.upstream, row.accepted, row.discarded) for row in relay.client.history().round]


def contributors(server):
    return [(row.version, row.client) for row in server.client.history(per_client=True).trained]
