"""Whole rounds with Python clients, a process for each, which fetch the model as arrays and send arrays back.

A round runs from one new version to the next, so it holds every download, every upload and the aggregation.
"""

from collections.abc import Sequence
from itertools import pairwise

import fedagg
from safetensors.numpy import save_file

from ..lab import Child, Lab, free_ports, role
from ..processes import Usage
from ..roles.logbook import Logbook
from ..updates import Updates, error_in_ulps


def _record_rounds(lab: Lab, key: str, title: str, rounds: Sequence[tuple[Usage, Usage]]) -> None:
    lab.record(f"{key}.wall", f"{title}, wall time", "s", (end.wall - start.wall for start, end in rounds))
    lab.record(f"{key}.cpu", f"{title}, server CPU", "s", (end.cpu - start.cpu for start, end in rounds))
    lab.record(f"{key}.memory", f"{title}, peak server memory", "MB", [rounds[-1][1].memory / 1e6])


def _note_progress(lab: Lab, server: Child, marks: Sequence[Usage]) -> None:
    """This is all that remains of the round if the group is stopped."""
    text = "Its first round had not begun."
    if marks:
        start, now = marks[-1], Usage.of(server.process.pid)
        text = (
            f"Round {(len(marks) + 1) // 2} had run for {now.wall - start.wall:.0f} s, and the server had "
            f"used {now.cpu - start.cpu:.1f} s of CPU on it and {now.memory / 1e6:,.0f} MB. Those are lower "
            "bounds, and no ratio uses them."
        )
    lab.note("progress", text)


def follow_flower(
    lab: Lab, key: str, title: str, updates: Updates, server: Child, others: Sequence[Child]
) -> None:
    """Checks and records each round as it ends. The first, which is colder but leaner, is kept apart."""
    logbook = Logbook(updates)
    for round in range(1, updates.rounds + 1):
        while (result := logbook.result()) is None:
            _note_progress(lab, server, logbook.marks())
            for child in (server, *others):
                child.pause(0.5 / (1 + len(others)))
        lab.findings.notes.pop("progress", None)
        lab.check(title, error_in_ulps(result, updates.mean(round)), f32_terms=len(updates.clients) + 1)
        marks = logbook.marks()
        first, *later = zip(marks[::2], marks[1::2], strict=True)
        _record_rounds(lab, f"{key}.first", f"{title}, first round", [first])
        if later:
            _record_rounds(lab, f"{key}.later", f"{title}, later rounds", later)
        del result
        logbook.release()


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
    _record_rounds(lab, f"python.{'sparse' if sparse else durability}", title, list(pairwise(marks)))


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
    lab.note("method", "FedAvg, in place, with NumPyClient and no evaluation. It writes nothing to disk.")
    updates = Updates.create(lab.folder(), lab.workload("A"), lab.settings.repeats)
    (port,) = free_ports(1)
    command = [*role("flower_classic"), updates.folder, f"127.0.0.1:{port}"]
    with lab.start("Flower's server", *command, "server") as server:
        server.await_port(port)
        with lab.start("Flower's clients", *command, "clients") as clients:
            follow_flower(lab, "flower.start_server", "Flower's start_server, A", updates, server, [clients])
