"""Whole rounds with Python clients, a process for each, which fetch the model as arrays and send arrays back.

A round runs from one new version to the next, so it holds every download, every upload and the aggregation.
"""

from collections.abc import Sequence
from itertools import pairwise

import fedagg
from safetensors.numpy import save_file

from ..lab import Lab, free_ports, role
from ..processes import Usage
from ..roles.logbook import Logbook
from ..updates import Updates, error_in_ulps


def record_rounds(lab: Lab, key: str, title: str, marks: Sequence[Usage]) -> None:
    """`marks` are the server's use as each version appeared."""
    lab.record(f"{key}.wall", f"{title}, wall time", "s", (b.wall - a.wall for a, b in pairwise(marks)))
    lab.record(f"{key}.cpu", f"{title}, server CPU", "s", (b.cpu - a.cpu for a, b in pairwise(marks)))
    lab.record(f"{key}.memory", f"{title}, peak server memory", "MB", [marks[-1].memory / 1e6])


def check_flower(lab: Lab, title: str, updates: Updates) -> None:
    ulps = error_in_ulps(Logbook(updates).result(), updates.mean(updates.rounds))
    lab.check(title, ulps, f32_terms=len(updates.clients) + 1)


def _fedagg_rounds(lab: Lab, updates: Updates, durability: str, layout: str) -> None:
    sparse = layout == "sparse"
    title = f"fedagg, {'D' if sparse else 'A'} ({durability}) from Python"
    last, smallest = updates.rounds, min(updates.initial().items(), key=lambda item: item[1].size)[0]
    with (
        lab.daemon(
            updates.workload, updates.folder / "initial", last, f"--durability={durability}"
        ) as server,
        lab.start(
            "fedagg's clients", *role("fedagg_clients"), updates.folder, server.address, layout
        ) as clients,
        fedagg.Client(server.address, patience=10) as observer,
        clients.watched(observer.close),
    ):
        marks = []
        for version in range(1, last + 1):
            observer.pull(version, tensors=[smallest])
            marks.append(Usage.of(server.pid))
        expected = (
            updates.join(observer.pull(last - 1)) + updates.mean_delta(last) if sparse else updates.mean(last)
        )
        lab.check(title, error_in_ulps(updates.join(observer.pull(last)), expected))
    record_rounds(lab, f"python.{'sparse' if sparse else durability}", title, marks)


def of_fedagg(lab: Lab) -> None:
    lab.note(
        "method",
        "A first round is not counted. Memory is the resident size, which leaves out the page cache.",
    )
    updates = Updates.create(lab.folder(), lab.workload("A"), 1 + lab.settings.repeats)
    save_file(updates.initial(), updates.folder / "initial")
    _fedagg_rounds(lab, updates, "round", "dense")
    _fedagg_rounds(lab, updates, "update", "dense")
    _fedagg_rounds(lab, updates, "round", "sparse")


def of_start_server(lab: Lab) -> None:
    rounds = max(1, lab.settings.repeats - 1)
    lab.note(
        "method",
        f"FedAvg, in place, with NumPyClient and no evaluation, for {rounds} rounds after a first that is "
        "not counted. It writes nothing to disk.",
    )
    title = "Flower's start_server, A"
    updates = Updates.create(lab.folder(), lab.workload("A"), 1 + rounds)
    (port,) = free_ports(1)
    command = [*role("flower_classic"), updates.folder, f"127.0.0.1:{port}"]
    with lab.start("Flower's server", *command, "server") as server:
        server.await_port(port)
        with (
            lab.start("Flower's clients", *command, "clients") as clients,
            clients.watched(server.process.kill),
        ):
            server.finish()
    check_flower(lab, title, updates)
    record_rounds(lab, "flower.start_server", title, Logbook(updates).marks()[1:])
