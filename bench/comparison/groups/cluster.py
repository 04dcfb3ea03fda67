"""Replicas on a real etcd: their CPU beside one daemon's, claims a second, and what each costs the leader."""

import contextlib
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import fedagg
import numpy as np
from safetensors.numpy import save_file

from ..lab import Failure, Lab, Server, free_ports
from ..processes import cpu_seconds
from ..updates import Updates, error_in_ulps, weight

_REPLICAS = 3
_SIZES = (2, 4, 6)  # of the clusters whose leaders are compared
_AT_REST = 0.02  # of a core


def _status(lab: Lab, server: Server) -> dict[str, Any]:
    status: dict[str, Any] = json.loads(lab.run("fedagg", "status", "--json", f"--server={server.address}"))
    return status


def _leader(lab: Lab, replicas: Sequence[Server]) -> str:
    """Its address, once every replica has the run and knows of all the others."""
    while True:
        statuses = [_status(lab, replica) for replica in replicas]
        views = [status.get("cluster") or {} for status in statuses]
        leaders = [each["address"] for each in views[0].get("replicas", []) if each.get("leader")]
        if leaders and all(
            len(view.get("replicas", [])) == len(replicas) and not view.get("trouble") for view in views
        ):
            return str(leaders[0])
        time.sleep(0.2)


@contextlib.contextmanager
def _cluster(lab: Lab, updates: Updates, count: int, *options: str) -> Iterator[tuple[list[Server], int]]:
    """Its replicas, with the leader first, and etcd's process id."""
    port, peer_port = free_ports(2)
    url, peer = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{peer_port}"
    flags = [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", f"--listen-peer-urls={peer}"]
    flags += [f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"]
    of = updates.workload
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(lab.start("etcd", "etcd", *flags))
        etcd.await_port(port)
        model, options = lab.shapes_file(of), (f"--cluster=127.0.0.1:{port}", "--keep-versions=2", *options)
        replicas = [stack.enter_context(lab.daemon(of, model, 0, *options)) for _ in range(count)]
        leader = _leader(lab, replicas)
        replicas.sort(key=lambda replica: replica.address != leader)
        yield replicas, etcd.process.pid
        if _leader(lab, replicas) != leader:
            raise Failure("the leader changed meanwhile")


def _await_rest(lab: Lab, servers: Sequence[Server], version: int) -> None:
    """Until each has that version, and has stopped working: a follower's copy is part of a round's cost."""
    for server in servers:
        while int(_status(lab, server)["version"]) < version:
            time.sleep(0.1)
    while True:
        before = sum(cpu_seconds(server.pid) for server in servers)
        time.sleep(0.2)
        if sum(cpu_seconds(server.pid) for server in servers) - before < 0.2 * _AT_REST * len(servers):
            return


def _cpu_of(pids: Sequence[int], work: Callable[[], None]) -> list[float]:
    before = [cpu_seconds(pid) for pid in pids]
    work()
    return [cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True)]


def _round(
    lab: Lab, updates: Updates, servers: Sequence[Server], round: int, *others: int, turns: int = 1
) -> list[float]:
    """The CPU time of each server and each other process. The clients of one turn push at once."""

    def push(client: int) -> None:
        address = servers[client % len(servers)].address
        with fedagg.Client(address, f"client-{client}", patience=60) as connection:
            connection.push(updates.dense(round, client), weight=weight(client), round=round)

    def work() -> None:
        for turn in range(turns):
            clients = updates.clients[turn::turns]
            with ThreadPoolExecutor(len(clients)) as pool:
                list(pool.map(push, clients))
        _await_rest(lab, servers, round)

    return _cpu_of([*(server.pid for server in servers), *others], work)


def _check(lab: Lab, title: str, updates: Updates, servers: Sequence[Server], round: int) -> None:
    expected = updates.mean(round)
    for server in servers:
        with fedagg.Client(server.address, patience=60) as client:
            lab.check(title, error_in_ulps(updates.join(client.pull(round)), expected))


def _compare_cpu(lab: Lab, kind: str, durability: str, turns: int) -> None:
    lab.note(
        "method",
        f"Each of three replicas gets A's 16 updates, and one daemon gets the same 48, {48 // turns} at a "
        "time. CPU time counts until every replica holds the new version, and includes etcd's. A first round "
        "warms up.",
    )
    of = lab.workload("A")
    updates = Updates.create(
        lab.folder(), replace(of, clients=_REPLICAS * of.clients), 1 + lab.settings.repeats
    )
    option, rounds = f"--durability={durability}", range(1, updates.rounds + 1)
    key, title = f"cluster.{kind}", f"three times A ({kind})"
    with _cluster(lab, updates, _REPLICAS, option) as (replicas, etcd):
        together = [_round(lab, updates, replicas, round, etcd, turns=turns) for round in rounds][1:]
        _check(lab, f"fedagg, {title}, on replicas", updates, replicas, updates.rounds)
    with lab.daemon(updates.workload, lab.shapes_file(of), 0, option, "--keep-versions=2") as daemon:
        alone = [_round(lab, updates, [daemon], round, turns=turns) for round in rounds][1:]
        _check(lab, f"fedagg, {title}, alone", updates, [daemon], updates.rounds)
    lab.record(f"{key}.cpu", f"{title}, CPU of three replicas and etcd", "s", map(sum, together))
    lab.record(f"{key}.leader", f"{title}, CPU of the leader", "s", [each[0] for each in together])
    lab.record(f"{key}.etcd", f"{title}, CPU of etcd", "s", [each[-1] for each in together])
    lab.record(f"{key}.alone", f"{title}, CPU of one daemon", "s", map(sum, alone))


def durable(lab: Lab) -> None:
    """The replicas take turns, so that each gets its updates as fast as on a machine of its own."""
    _compare_cpu(lab, "update", "update", turns=_REPLICAS)


def volatile(lab: Lab) -> None:
    _compare_cpu(lab, "round", "round", turns=_REPLICAS)


def crowded(lab: Lab) -> None:
    _compare_cpu(lab, "all at once", "update", turns=1)


def _burst(lab: Lab, updates: Updates, replicas: Sequence[Server], round: int) -> float:
    """Seconds to the last receipt, with a generator for each replica."""
    with contextlib.ExitStack() as stack:
        commands = []
        for replica, clients in zip(replicas, np.array_split(updates.clients, len(replicas)), strict=True):
            rows = lab.folder() / "rows"
            values = np.stack([updates.flat(round, client) for client in clients])
            save_file({"values": values, "weights": np.array(list(map(weight, clients)), np.float64)}, rows)
            options = [
                f"--server={replica.address}",
                f"--round={round}",
                f"--first={clients[0]}",
                "--depth=32",
            ]
            commands.append([lab.settings.build / "fedagg-bench-burst", rows, *options])
        began = time.monotonic()
        for child in [stack.enter_context(lab.start("burst", *command)) for command in commands]:
            child.finish()
        return time.monotonic() - began


def claims(lab: Lab) -> None:
    lab.note(
        "method",
        "C is spread over three replicas, with 256 pushes under way on each. Every receipt waits for the "
        "update's sync and for its claim in etcd, which is one member on the same disk and the same cores.",
    )
    updates = Updates.create(lab.folder(), lab.workload("C"), 1 + lab.settings.repeats)
    count = len(updates.clients)
    rates, costs = [], []
    with _cluster(lab, updates, _REPLICAS) as (replicas, etcd):
        for round in range(1, updates.rounds + 1):

            def work(round: int = round) -> None:
                rates.append(count / _burst(lab, updates, replicas, round))
                _await_rest(lab, replicas, round)

            spent = _cpu_of([*(replica.pid for replica in replicas), etcd], work)
            costs.append([seconds / count * 1e6 for seconds in spent])
            _check(lab, "fedagg, C on three replicas", updates, replicas, round)
    lab.record("claims.rate", "C on three replicas", "claims/s", rates[1:])
    lab.record("claims.etcd", "C, etcd's CPU", "µs/claim", [each[-1] for each in costs[1:]])
    lab.record(
        "claims.replicas", "C, the three replicas' CPU", "µs/claim", [sum(each[:-1]) for each in costs[1:]]
    )


def leader(lab: Lab) -> None:
    lab.note(
        "method",
        "Each replica gets one update of A. The leader's CPU time counts until every replica holds the new "
        "version, and the cost of a replica is the slope of its medians.",
    )
    medians = []
    for size in _SIZES:
        updates = Updates.create(
            lab.folder(), replace(lab.workload("A"), clients=size), 1 + lab.settings.repeats
        )
        with _cluster(lab, updates, size) as (replicas, _):
            spent = [_round(lab, updates, replicas, round) for round in range(1, updates.rounds + 1)][1:]
            _check(lab, f"fedagg, A on {size} replicas", updates, replicas, updates.rounds)
        lab.record(f"leader.{size}", f"CPU of the leader of {size}", "s", [each[0] for each in spent])
        lab.record(
            f"follower.{size}",
            f"CPU of a follower among {size}",
            "s",
            [statistics.mean(each[1:]) for each in spent],
        )
        medians.append(statistics.median(each[0] for each in spent))
    slope = statistics.linear_regression(_SIZES, medians).slope
    lab.record("leader.each", "the leader's CPU for each further replica", "s", [slope])
