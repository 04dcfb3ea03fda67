"""Seeded kills, pauses and partitions, judged by the clients' own records. scripts/test-cluster runs more."""

import collections
import contextlib
import copy
import os
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import numpy as np
import pytest

from tests.algorithms.test_cohorts import counts, order
from tests.algorithms.test_optimizers import Reference
from tests.harness import assert_mean, assert_same, eventually, load_model
from tests.harness.process import PATIENCE
from tests.harness.reference import float_mean

from .admin import Admin
from .schedule import ROUNDS_PER_STEP, Saboteur, Schedule
from .sites import Sites, first_model, make_update
from .support import assert_verified

LONG_SEEDS = [int(seed) for seed in os.environ.get("FEDAGG_SEEDS", "").split()]
QUICK_SEEDS = [1, 12]  # the second has a roster and --hold


def inflict(schedule, saboteur, admin, sites):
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
        with admin.meanwhile(step.order):
            for fault in step.faults:
                saboteur.strike(fault, leader)
            time.sleep(step.duration)
            saboteur.mend()
    sites.allowed = schedule.options["rounds"]


def run(schedule, saboteur, replicas):
    sites = Sites(schedule, [replica.address for replica in replicas])
    with ThreadPoolExecutor(schedule.clients + 1) as pool, contextlib.closing(sites):
        parts = [pool.submit(sites.take_part, site) for site in range(schedule.clients)]
        admin = Admin(sites, replicas)
        if "hold" in schedule.options:
            parts.append(pool.submit(admin.steer))
        inflict(schedule, saboteur, admin, sites)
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
    if summary.closed_by_admin:
        assert summary.round in records.closed
        least = 1
    assert least <= len(counted) <= schedule.options["clients_per_round"]


def check_losses(schedule, records, summary, counted):
    """Whatever was acknowledged and then went for nothing is owned up to in the history."""
    receipts = [each for each in records.receipts if each.round == summary.round]
    discarded = collections.Counter()
    for each in summary.discarded_sums:
        discarded[each.replica] += each.updates
        assert each.reason != "lost" or schedule.may_lose_journals()

    lost = [each for each in receipts if (each.site, each.weight) not in counted]
    if summary.HasField("restored_version"):
        assert len({each.site for each in lost}) <= discarded.total() + summary.discarded
        return
    lost_at = collections.Counter(each.replica for each in lost if not each.repeated)
    assert lost_at <= discarded, f"round {summary.round} lost {lost}"
    # Each fresh receipt is a claim, and a repeat shows that there was at least one.
    claims = collections.Counter((each.site, each.weight) for each in receipts if not each.repeated)
    claims |= collections.Counter({(each.site, each.weight) for each in receipts})
    assert (claims - collections.Counter(counted)).total() <= discarded.total(), receipts


def check_places(schedule, records, summary, counted):
    """Only a site with a place gets the task or counts, and a round has only so many places."""
    named, places = schedule.named_cohort(summary.round), schedule.options["clients_per_round"]
    if not (named or schedule.selection):
        assert summary.selected == 0
        return
    placed = {str(site) for site in records.tasks[summary.round] | {site for site, _ in counted}}
    selected, _, refused, _, _ = counts(summary)
    assert len(placed) <= selected
    assert refused == 0
    if named:
        assert placed <= set(named)
    elif schedule.keeps_places:
        assert selected <= places
        if schedule.selection == "roster":
            assert placed <= set(order(schedule.roster(), schedule.seed, summary.round)[:places])


def check_values(base, model, updates, adam):
    averaged = [name for name in base if name != "stepped" or not adam]
    assert_mean({name: model[name] for name in averaged}, {name: base[name] for name in averaged}, updates)
    if adam:
        delta = float_mean("stepped", base["stepped"], updates)[0].astype(np.float64) - base["stepped"]
        np.testing.assert_allclose(model["stepped"], adam.step(delta), rtol=0, atol=1e-11)


def check_rounds(schedule, records, history, models):
    uses_adam = schedule.options["optimizer"] == "adam"
    adams = [Reference(models[0]["stepped"], "adam") if uses_adam else None]  # as of each version
    rollbacks = {each.round: each.restored_version for each in history.round if each.WhichOneof("rollback")}
    assert rollbacks == records.rollbacks
    for summary in history.round:
        number = summary.round
        counted = [(int(each.client), int(each.weight)) for each in history.trained if each.version == number]
        check_losses(schedule, records, summary, counted)
        adams.append(copy.deepcopy(adams[rollbacks.get(number, number - 1)]))
        if number in rollbacks:
            assert not counted
            assert_same(models[number], models[rollbacks[number]])
        else:
            check_contributors(schedule, records, summary, counted)
            check_places(schedule, records, summary, counted)
            updates = [make_update((schedule.seed, number, *each), schedule.size) for each in counted]
            check_values(models[number - 1], models[number], updates, adams[-1])


def check_evaluations(schedule, records, history):
    """Each report that was said to count is in its version's mean, once, and no other than those sent."""
    versions = [each.version for each in history.evaluation]
    assert versions == sorted(set(versions))
    counted = set()
    for each in history.evaluation:
        bits = round(each.metrics.get("bit", 0) * each.clients)
        assert bits.bit_count() == each.clients, each
        counted |= {(each.version, site) for site in range(schedule.clients) if bits >> site & 1}
    assert records.counted_reports <= counted <= records.reported
    # A replica that was away has the means, but perhaps not each report.
    listed = collections.Counter((each.version, int(each.client)) for each in history.evaluated)
    assert listed <= collections.Counter(counted)


def the_history(schedule, records, replicas):
    eventually(lambda: not any(replica.status().evaluating for replica in replicas))
    eventually(lambda: len({len(replica.history().evaluation) for replica in replicas}) == 1)
    first, *others = histories = [replica.history(per_client=True) for replica in replicas]
    for history in histories:
        check_evaluations(schedule, records, history)
        del history.evaluated
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize(
    "seed", [pytest.param(each, marks=pytest.mark.slow) for each in LONG_SEEDS] or QUICK_SEEDS
)
def test_schedule(network, tmp_path, seed):
    schedule = Schedule(seed, steps=6 if LONG_SEEDS else 3)
    rounds, first = schedule.options["rounds"], first_model(schedule.size)
    print(f"seed {seed}: {schedule.replicas} replicas, {schedule.size} values, {schedule.options}")
    if schedule.selection == "roster":
        schedule.options["roster"] = tmp_path / "roster.txt"
        schedule.options["roster"].write_text("\n".join(schedule.roster()))
    etcd = network.etcd(schedule.etcd_members)
    replicas = network.cluster(etcd, first, schedule.replicas, **schedule.options)

    records = run(schedule, Saboteur(network, etcd, replicas), replicas)

    assert records.finals == dict.fromkeys(range(schedule.clients), rounds)
    for replica in replicas:
        replica.pull(rounds)
    models = the_models(replicas, records, rounds)
    history = the_history(schedule, records, replicas)
    assert [summary.round for summary in history.round] == list(range(1, rounds + 1))
    check_rounds(schedule, records, history, models)
    for replica in replicas:
        assert_verified(replica)

    logs = "".join(replica.log for replica in replicas)
    seen = collections.Counter(each.reason for summary in history.round for each in summary.discarded_sums)
    seen.update(step.order for step in schedule.steps if step.order)
    seen.update(
        faults=sum(len(step.faults) for step in schedule.steps),
        versions=rounds,
        places=sum(summary.selected for summary in history.round),
        abandoned=sum(summary.abandoned for summary in history.round),
        releases=len(records.released),
        evaluations=len(history.evaluation),
        new_leaders=logs.count("this replica is the leader") - 1,
        catch_ups=logs.count("copied version") - logs.count("copied version 0 "),
    )
    print(f"seed {seed} passed: {dict(seen)}")
