"""Whole rounds under secure aggregation: beside plain ones, and beside Flower's SecAgg+.

Flower's clients and server hold several copies of each update in 64 bits, so that comparison is on a quarter
of A's model.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import fedagg
from safetensors.numpy import save_file

from ..lab import Failure, Lab, role
from ..processes import Usage
from ..updates import Updates, error_in_ulps, weight
from ..workloads import Workload
from .rounds import Round, record_rounds, repeat_peer
from .superlink import run_round

_ULP = 2**-23  # of the updates' values, which lie from 1 to 2
_RANGE = 16  # the default --secure-range, times the model's largest value
_FLOWER_STEP = 16 / 2**22  # its default clipping range, both ways, in its default quantization range
_SHRINKAGE = 4


@dataclass(frozen=True)
class _Kind:
    title: str
    is_secure: bool = True
    dropouts: int = 0


def _workload(lab: Lab) -> Workload:
    """A group needs four sites to lose one."""
    full = lab.workload("A")
    return replace(full, clients=max(full.clients, 4))


def _create(lab: Lab, workload: Workload, rounds: int) -> Updates:
    updates = Updates.create(lab.folder(), workload, rounds)
    save_file(updates.initial(), updates.folder / "initial")
    return updates


def _check(lab: Lab, kind: _Kind, updates: Updates, result: fedagg.Model) -> None:
    survivors = updates.clients[: len(updates.clients) - kind.dropouts]
    share = sum(map(weight, survivors)) / updates.total_weight
    bound = len(updates.clients) * _RANGE / 2**31 / share if kind.is_secure else 0
    error = error_in_ulps(updates.join(result), updates.mean(updates.rounds, survivors))
    lab.check(kind.title, error, fixed_point=bound / _ULP)


def _run(lab: Lab, kind: _Kind, updates: Updates) -> tuple[list[Round], list[int]]:
    """Returns a fresh daemon's rounds, and the bytes that each site sent in each."""
    smallest = min(updates.initial().items(), key=lambda item: item[1].size)[0]
    go = lab.folder() / "go"
    options = ["--secure-aggregation"] if kind.is_secure else []
    command = [*role("secure_clients"), updates.folder]
    with (
        lab.daemon(updates.workload, updates.folder / "initial", updates.rounds, *options) as server,
        lab.start("fedagg's clients", *command, server.address, kind.dropouts, go) as clients,
        fedagg.Client(server.address, patience=10) as observer,
        clients.watched(observer.close),
    ):
        clients.first_line()
        marks = [Usage.of(server.pid)]
        go.touch()
        for version in range(1, updates.rounds + 1):
            observer.pull(version, tensors=[smallest])
            marks.append(Usage.of(server.pid))
        _check(lab, kind, updates, observer.pull(updates.rounds))
        clients.finish()
    return list(pairwise(marks)), list(map(int, go.with_suffix(".sent").read_text().split()))


def _record_bytes(lab: Lab, workload: Workload, sent: list[int]) -> None:
    """A count below the words' size is of a client that changed its connection, and lost the old count."""
    words = 4 * workload.values
    sent = [size for size in sent if size >= words]
    if not sent:
        raise Failure("no client kept its connection through a round, so its bytes could not be counted")
    lab.record("secure.sent", "What a site sends in a secure round of A", "MB", (size / 1e6 for size in sent))
    lab.record("secure.words", "Four bytes for each value of A", "MB", [words / 1e6])


def beside_plain(lab: Lab) -> None:
    lab.note(
        "method",
        "Python clients under --durability update, in one group. Each sample is a fresh daemon's first two "
        "rounds, and the three kinds take turns. A dropout leaves between its shares and its upload. A "
        "site's bytes are those that TCP counts, from every phase.",
    )
    updates = _create(lab, _workload(lab), 2)
    dropouts = max(1, len(updates.clients) // 8)
    kinds = {
        "plain": _Kind("fedagg, plain A", is_secure=False),
        "whole": _Kind("fedagg, secure A"),
        "dropouts": _Kind(f"fedagg, secure A with {dropouts} dropping out", dropouts=dropouts),
    }
    runs: dict[str, list[list[Round]]] = defaultdict(list)
    for _ in range(lab.settings.repeats):
        for key, kind in kinds.items():
            rounds, sent = _run(lab, kind, updates)
            runs[key].append(rounds)
            for at, which in enumerate(("first", "second")):
                samples = [run[at] for run in runs[key]]
                record_rounds(lab, f"secure.{key}.{which}", f"{kind.title}, {which} round", samples)
            if key == "whole":
                _record_bytes(lab, updates.workload, sent)


def beside_flower(lab: Lab) -> None:
    lab.note(
        "method",
        f"First rounds on 1/{_SHRINKAGE} of A's model, where every client is a neighbour of every other, and "
        "the threshold is the same. SecAgg+ needs a SuperLink, which is run as in the group `superlink`. Its "
        "polling, and its new process for each client in each of the four stages, are in its wall time. Its "
        "max_weight is the largest weight, and its other settings are the defaults.",
    )
    full = _workload(lab)
    updates = _create(lab, full.shrunk(full.clients, _SHRINKAGE), 1)
    kind = _Kind(f"fedagg, secure 1/{_SHRINKAGE} of A")
    ours = [_run(lab, kind, updates)[0][0] for _ in range(lab.settings.repeats)]
    record_rounds(lab, "secure.small.first", f"{kind.title}, first round", ours)
    # Each client rounds its weighted values by up to a step, and its weight by up to half of one.
    bound = 2 * full.clients * _FLOWER_STEP * max(map(weight, updates.clients)) / updates.total_weight
    title = f"Flower's SecAgg+, 1/{_SHRINKAGE} of A"
    flower = partial(run_round, app="flower_secure_app")
    repeat_peer(lab, "secaggplus", title, flower, updates.workload, fixed_point=bound / _ULP)
