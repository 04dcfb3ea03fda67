"""Clients that race."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.harness import Client, Refused, Update, assert_mean, assert_same, push_messages

pytestmark = pytest.mark.threads

SIZE = 70_000
STAGING = pytest.mark.parametrize(
    "options",
    [{"durability": "round"}, {"durability": "update", "memory_budget": "1MiB"}],
    ids=["memory", "disk"],
)


def filled(value):
    return {"w": np.full(SIZE, value, np.float32)}


def race(client, pushes):
    """Gets every push admitted, then ends them together. Gives each one's receipt, or reason for refusal."""

    def outcome(upload):
        try:
            return upload.receipt()
        except Refused as refused:
            return refused.refusal.reason

    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(client.upload(*messages)) for messages in pushes]
        for upload in uploads:
            upload.admission()
        for upload in uploads:
            upload.end()
        return [outcome(upload) for upload in uploads]


@STAGING
def test_a_round_takes_exactly_its_places(daemon, options):
    client = daemon(filled(0), clients_per_round=5, **options).client
    for number in (1, 2, 3):
        outcomes = race(
            client, [push_messages(str(site), filled(2**site), round=number) for site in range(16)]
        )
        winners = [outcome for outcome in outcomes if outcome != "stale_round"]
        assert sorted(receipt.position for receipt in winners) == [1, 2, 3, 4, 5]
        assert_same(client.pull(number), filled(sum(2 ** int(receipt.client) for receipt in winners) / 5))


@STAGING
@pytest.mark.parametrize("places", [1, 2])
def test_the_same_update_sent_many_times_at_once_counts_once(daemon, options, places):
    client = daemon(filled(0), clients_per_round=places, **options).client
    receipts = race(client, [push_messages("a", filled(1), round=1)] * 6)
    assert (
        sorted((receipt.repeated, receipt.position) for receipt in receipts) == [(False, 1)] + [(True, 1)] * 5
    )
    if places == 2:
        client.push("b", filled(3))
    assert_same(client.pull(1), filled(places))


@STAGING
def test_of_different_updates_under_one_name_one_counts(daemon, options):
    client = daemon(filled(0), clients_per_round=2, **options).client
    outcomes = race(client, [push_messages("a", filled(value)) for value in range(6)])
    (winner,) = [value for value, outcome in enumerate(outcomes) if outcome != "already_counted"]
    client.push("b", filled(10))
    assert_same(client.pull(1), filled((winner + 10) / 2))


@STAGING
def test_a_federation_with_more_clients_than_places(daemon, options):
    rounds, places = 12, 5
    server = daemon(filled(0), rounds=rounds, clients_per_round=places, keep_versions=0, threads=3, **options)
    counted = {number: [] for number in range(1, rounds + 1)}

    def take_part(site):
        rng = np.random.default_rng(site)
        with Client(server.address) as client:
            while (task := client.wait(str(site)).task).round:
                step = rng.normal(size=SIZE).astype(np.float32)
                is_delta = site % 2 == 1
                tensors = {"w": step if is_delta else client.pull(task.base_version)["w"] + step}
                try:
                    client.push(str(site), tensors, site + 1, delta=is_delta, round=task.round)
                    counted[task.round].append(Update(tensors, site + 1, is_delta))
                except Refused as refused:
                    if refused.refusal.reason not in ("stale_round", "run_finished"):
                        raise

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(take_part, range(8)))
    for number, updates in counted.items():
        assert len(updates) == places
        assert_mean(server.client.pull(number), server.client.pull(number - 1), updates)
