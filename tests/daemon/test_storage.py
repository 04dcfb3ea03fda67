"""A disk that has no room. A limit on the size of the daemon's files stands in for a full one."""

import contextlib
import functools
import resource

import numpy as np
import pytest

from tests.harness import Refused, assert_same, eventually, push_messages, refusal_of


def filled(value):
    return {"w": np.full(500_000, value, np.float32)}


@contextlib.contextmanager
def full_disk(server):
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    yield
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)


@pytest.mark.threads
@pytest.mark.parametrize(
    ("durability", "budget"), [("update", "64MiB"), ("update", "1MiB"), ("round", "1MiB")]
)
def test_an_update_that_cannot_be_stored_is_refused_for_now(daemon, durability, budget):
    server = daemon(filled(0), clients_per_round=2, durability=durability, memory_budget=budget)
    with full_disk(server):
        refusal = refusal_of(server.client.push, "a", filled(9))
    assert refusal.reason == "storage_failed"
    assert refusal.retry_after_ms > 0
    server.client.push("a", filled(1))
    server.client.push("b", filled(3))
    assert_same(server.client.pull(1), filled(2))


@pytest.mark.threads
def test_a_round_that_cannot_be_published_is_kept_until_it_can(daemon):
    server = daemon(filled(1), durability="round")
    with full_disk(server):
        server.client.push("a", filled(2), delta=True)
        eventually(lambda: "cannot publish" in server.log)
        assert server.client.status().state == "publishing"
        assert refusal_of(server.client.push, "a", filled(9), round=2).reason == "storage_failed"
        assert_same(server.client.pull(), filled(1))
        assert not server.model_path(1).exists()
    assert_same(server.client.pull(1), filled(3))


@pytest.mark.threads
def test_updates_take_turns_in_a_small_disk_budget(daemon):
    client = daemon(filled(0), clients_per_round=4, memory_budget="1MiB", disk_budget="3MiB").client
    header, *chunks = push_messages("0", filled(0))
    with client.upload(header) as first:
        first.admission()
        refusal = refusal_of(client.push, "1", filled(9))
        assert (refusal.reason, refusal.retry_after_ms > 0) == ("busy", True)
        first.finish(*chunks)

    def is_counted(site):
        try:
            return client.push(str(site), filled(site))
        except Refused as refused:
            if refused.refusal.reason != "busy":
                raise

    for site in (1, 2, 3):
        eventually(functools.partial(is_counted, site))
    assert_same(client.pull(1), filled(1.5))
