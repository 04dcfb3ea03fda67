"""Whole rounds with Python clients, a process for each, which fetch the model as arrays and send arrays back.

A round runs from one version to the next, so it holds every download, every upload and the aggregation. The
sides are compared on first rounds, each of a fresh server and fresh clients, since Flower's second can need
more memory than the machine has.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import fedagg
from safetensors.numpy import save_file

from ..lab import Child, Lab, free_ports, role
from ..processes import Usage, adopt_orphans, kill_descendants
from ..roles.logbook import Logbook
from ..updates import Updates, error_in_ulps
from ..workloads import Workload

Round = tuple[Usage, Usage]  # its start and its end

_SETTINGS = {
    "round": "--durability=round",
    "update": "--durability=update",
    "limited": "--memory-limit=128MiB",
}


def record_rounds(lab: Lab, key: str, title: str, rounds: Sequence[Round]) -> None:
    lab.record(f"{key}.wall", f"{title}, wall time", "s", (end.wall - start.wall for start, end in rounds))
    lab.record(f"{key}.cpu", f"{title}, server CPU", "s", (end.cpu - start.cpu for start, end in rounds))
    lab.record(f"{key}.memory", f"{title}, peak server memory", "MB", (end.memory / 1e6 for _, end in rounds))


def _note_progress(lab: Lab, server: Child, marks: Sequence[Usage]) -> None:
    """This is all that remains of the round if the group is stopped."""
    text = "Its round had not begun."
    if marks:
        start, now = marks[0], Usage.of(server.process.pid)
        text = (
            f"Its round had run for {now.wall - start.wall:.0f} s, and the server had "
            f"used {now.cpu - start.cpu:.1f} s of CPU on it and {now.memory / 1e6:,.0f} MB. Those are lower "
            "bounds, and no ratio uses them."
        )
    lab.note("progress", text)


def follow_peer(lab: Lab, updates: Updates, server: Child, others: Sequence[Child]) -> None:
    """Waits until the logbook has the round's result."""
    logbook = Logbook(updates)
    while not logbook.complete():
        _note_progress(lab, server, logbook.marks())
        for child in (server, *others):
            child.pause(0.5 / (1 + len(others)))
    lab.findings.notes.pop("progress", None)


def repeat_peer(
    lab: Lab,
    key: str,
    title: str,
    run_round: Callable[[Lab, Updates], None],
    workload: Workload | None = None,
    fixed_point: float = 0,
) -> None:
    """Records each round as it ends, in case a later one runs out of time or memory."""
    updates = Updates.create(lab.folder(), workload or lab.workload("A"), 1)
    logbook, rounds = Logbook(updates), []
    adopt_orphans()
    for _ in range(lab.settings.repeats):
        run_round(lab, updates)
        kill_descendants()  # some of a peer's processes outlive their parents
        start, end = logbook.marks()
        error = error_in_ulps(logbook.result(), updates.mean(1))
        lab.check(title, error, f32_terms=len(updates.clients) + 1, fixed_point=fixed_point)
        logbook.clear()
        rounds.append((start, end))
        record_rounds(lab, f"{key}.first", f"{title}, first round", rounds)


def _fedagg_rounds(
    lab: Lab, title: str, updates: Updates, last: int, option: str, layout: str
) -> list[Round]:
    smallest = min(updates.initial().items(), key=lambda item: item[1].size)[0]
    go = lab.folder() / "go"
    with (
        lab.daemon(updates.workload, updates.folder / "initial", last, option) as server,
        lab.start(
            "fedagg's clients", *role("fedagg_clients"), updates.folder, server.address, layout, go
        ) as clients,
        fedagg.Client(server.address, patience=10) as observer,
        clients.watched(observer.close),
    ):
        clients.first_line()
        marks = [Usage.of(server.pid)]
        go.touch()
        for version in range(1, last + 1):
            observer.pull(version, tensors=[smallest])
            marks.append(Usage.of(server.pid))
        expected = (
            updates.join(observer.pull(last - 1)) + updates.mean_delta(last)
            if layout == "sparse"
            else updates.mean(last)
        )
        lab.check(title, error_in_ulps(updates.join(observer.pull(last)), expected))
    return list(pairwise(marks))


def of_fedagg(lab: Lab) -> None:
    lab.note(
        "method",
        "A first round is timed from before the clients connect. Memory is the resident size, which leaves "
        "out the page cache.",
    )
    repeats = lab.settings.repeats
    updates = Updates.create(lab.folder(), lab.workload("A"), 1 + repeats)
    save_file(updates.initial(), updates.folder / "initial")
    for key, option in _SETTINGS.items():
        title = f"fedagg, A from Python with {option}"
        lengths = [1] * (repeats - 1) + [updates.rounds]  # only the last daemon goes on to later rounds
        runs = [_fedagg_rounds(lab, title, updates, last, option, "dense") for last in lengths]
        record_rounds(lab, f"python.{key}.first", f"{title}, first round", [run[0] for run in runs])
        record_rounds(lab, f"python.{key}", f"{title}, later rounds", runs[-1][1:])
    title = "fedagg, D (round) from Python"
    _, *later = _fedagg_rounds(lab, title, updates, updates.rounds, _SETTINGS["round"], "sparse")
    record_rounds(lab, "python.sparse", f"{title}, later rounds", later)


def _start_server_round(lab: Lab, updates: Updates) -> None:
    (port,) = free_ports(1)
    command = [*role("flower_classic"), updates.folder, f"127.0.0.1:{port}"]
    with lab.start("Flower's server", *command, "server") as server:
        server.await_port(port)
        with lab.start("Flower's clients", *command, "clients") as clients:
            follow_peer(lab, updates, server, [clients])
            for child in (clients, server):
                child.process.kill()


def of_start_server(lab: Lab) -> None:
    lab.note(
        "method",
        "FedAvg, in place, with NumPyClient and no evaluation, timed from when every client has connected. "
        "It writes nothing to disk.",
    )
    repeat_peer(lab, "flower.start_server", "Flower's start_server, A", _start_server_round)
