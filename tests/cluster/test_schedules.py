"""Seeded kills, pauses and partitions, judged by the clients' own records. scripts/test-cluster runs more."""

import collections
import contextlib
import os
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
import pytest

from tests.algorithms.test_optimizers import Reference
from tests.harness import assert_mean, load_model
from tests.harness.process import PATIENCE
from tests.harness.reference import float_mean

from .schedule import ROUNDS_PER_STEP, Saboteur, Schedule
from .sites import Sites, first_model, make_update
from .support import assert_verified

LONG_SEEDS = [int(seed) for seed in os.environ.get("FEDAGG_SEEDS", "").split()]


def inflict(schedule, saboteur, sites):
    receipts = sites.records.receipts
    for step in schedule.steps:
        leader = saboteur.leader()
        goal = sum(not each.repeated for each in receipts) + step.receipts
        sites.allowed += ROUNDS_PER_STEP
        # Faults fall among real work, but a cluster that is slow to recover is struck all the same.
        deadline = time.monotonic() + 4
        while sum(not each.repeated for each in receipts) < goal and time.monotonic() < deadline:
            time.sleep(0.002)
        time.sleep(step.delay)
        for fault in step.faults:
            saboteur.strike(fault, leader)
        time.sleep(step.duration)
        saboteur.mend()
    sites.allowed = schedule.options["rounds"]


def run(schedule, saboteur, replicas):
    sites = Sites(schedule, [replica.address for replica in replicas])
    with ThreadPoolExecutor(schedule.clients) as pool, contextlib.closing(sites):
        parts = [pool.submit(sites.take_part, site) for site in range(schedule.clients)]
        inflict(schedule, saboteur, sites)
        ended, stuck = wait(parts, PATIENCE, FIRST_EXCEPTION)
        for part in ended:
            part.result()
        assert not stuck, [replica.client.status() for replica in replicas]
    return sites.records


def the_models(replicas, records, rounds):
    """The one model of each version, over every disk, the lost ones too, and every pull."""
    models, layout = [], list(replicas[0].pull(rounds))
    for version in range(rounds + 1):
        name = f"*/models/{version:06}.safetensors"
        copies = [load_model(path) for replica in replicas for path in replica.folder.glob(name)]
        assert copies, f"no disk has version {version}"
        on_disks = {b"".join(copy[tensor].tobytes() for tensor in layout) for copy in copies}
        kinds = len(on_disks | records.pulls[version])
        assert kinds == 1, f"version {version} has {kinds} models"
        models.append(copies[0])
    assert max(records.pulls) == rounds
    assert all(replica.kept_versions()[-1] == rounds for replica in replicas)
    return models


def check_contributors(schedule, records, summary, counted):
    assert len({site for site, _ in counted}) == len(counted) == summary.accepted
    assert {(summary.round, *each) for each in counted} <= records.sent
    least = schedule.options["min_clients" if summary.timed_out else "clients_per_round"]
    assert least <= len(counted) <= schedule.options["clients_per_round"]


def check_losses(schedule, records, summary, counted):
    """Whatever was acknowledged and then went for nothing is owned up to in the history."""
    receipts = [each for each in records.receipts if each.round == summary.round]
    discarded = collections.Counter()
    for each in summary.discarded_sums:
        discarded[each.replica] += each.updates
        assert each.reason != "lost" or schedule.may_lose_journals()

    lost = [each for each in receipts if (each.site, each.weight) not in counted]
    lost_at = collections.Counter(each.replica for each in lost if not each.repeated)
    assert lost_at <= discarded, f"round {summary.round} lost {lost}"
    # Each fresh receipt is a claim, and a repeat shows that there was at least one.
    claims = collections.Counter((each.site, each.weight) for each in receipts if not each.repeated)
    claims |= collections.Counter({(each.site, each.weight) for each in receipts})
    assert (claims - collections.Counter(counted)).total() <= discarded.total(), receipts


def check_values(base, model, updates, adam):
    averaged = [name for name in base if name != "stepped" or not adam]
    assert_mean({name: model[name] for name in averaged}, {name: base[name] for name in averaged}, updates)
    if adam:
        delta = float_mean("stepped", base["stepped"], updates)[0].astype(np.float64) - base["stepped"]
        np.testing.assert_allclose(model["stepped"], adam.step(delta), rtol=0, atol=1e-11)


@pytest.mark.parametrize("seed", [pytest.param(each, marks=pytest.mark.slow) for each in LONG_SEEDS] or [1])
def test_schedule(network, seed):
    schedule = Schedule(seed, steps=6 if LONG_SEEDS else 3)
    rounds, first = schedule.options["rounds"], first_model(schedule.size)
    print(f"seed {seed}: {schedule.replicas} replicas, {schedule.size} values, {schedule.options}")
    etcd = network.etcd(schedule.etcd_members)
    replicas = network.cluster(etcd, first, schedule.replicas, **schedule.options)

    records = run(schedule, Saboteur(network, etcd, replicas), replicas)

    assert records.finals == dict.fromkeys(range(schedule.clients), rounds)
    for replica in replicas:
        replica.pull(rounds)
    models = the_models(replicas, records, rounds)
    history = replicas[0].history(per_client=True)
    assert [summary.round for summary in history.round] == list(range(1, rounds + 1))
    adam = Reference(first["stepped"], "adam") if schedule.options["optimizer"] == "adam" else None
    for summary in history.round:
        number = summary.round
        counted = [(int(each.client), int(each.weight)) for each in history.trained if each.version == number]
        check_contributors(schedule, records, summary, counted)
        check_losses(schedule, records, summary, counted)
        updates = [make_update((seed, number, *each), schedule.size) for each in counted]
        check_values(models[number - 1], models[number], updates, adam)
    for replica in replicas:
        assert replica.history(per_client=True) == history
    for replica in replicas:
        assert_verified(replica)

    faults = sum(len(step.faults) for step in schedule.steps)
    discards = sum(len(summary.discarded_sums) for summary in history.round)
    print(f"seed {seed} passed: {faults} faults, {rounds} versions, {discards} discarded sums")
