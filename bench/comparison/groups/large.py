"""One round of a model that is ten times the daemon's --memory-limit, with four Python clients."""

import mmap
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import fedagg
from safetensors.numpy import save_file

from .. import windows
from ..lab import Lab, role
from ..processes import Usage, proc_bytes
from ..updates import Array, error_in_ulps
from ..windows import CLIENTS, Windows
from ..workloads import Workload

_BYTES, _LIMIT = 5_000_000_000, "512MiB"
_QUICK_BYTES, _QUICK_LIMIT = 200_000_000, "160MiB"
_BLOCK = 8 << 20


def _model_bytes(lab: Lab, copies: int) -> int:
    """`copies` is the disk that the round needs, as a multiple of the model's size."""
    wanted = _QUICK_BYTES if lab.settings.quick else _BYTES
    fitting = shutil.disk_usage(lab.scratch).free // (copies + 1) // 10**8 * 10**8
    if fitting < wanted:
        lab.note("size", f"The disk cannot hold a round of {wanted / 1e9:g} GB, so the model is smaller.")
    return min(wanted, fitting)


def _disk_seconds(folder: Path, size: int) -> float:
    """To write and sync the updates, read them, and write and sync the version, around the page cache."""
    block = mmap.mmap(-1, _BLOCK)
    block.write(os.urandom(_BLOCK))
    *updates, version = (
        os.open(folder / str(number), os.O_RDWR | os.O_CREAT | os.O_DIRECT) for number in range(CLIENTS + 1)
    )
    steps = [*((os.pwritev, file) for file in updates), *((os.preadv, file) for file in updates)]
    began = time.monotonic()
    for move, file in [*steps, (os.pwritev, version)]:
        for offset in range(0, size, _BLOCK):
            move(file, [block], offset)
        os.fsync(file)
    seconds = time.monotonic() - began
    for file in (*updates, version):
        os.close(file)
    shutil.rmtree(folder)
    return seconds


def _measure(
    lab: Lab, key: str, name: str, size: int, combine: Callable[[Array, Array], Array], *options: str
) -> None:
    limit = _QUICK_LIMIT if lab.settings.quick else _LIMIT
    title = f"{name} of {size / 1e9:g} GB under --memory-limit {limit}"
    model, initial, go = Windows(size), lab.folder() / "initial", lab.folder() / "go"
    save_file(model.initial(), initial)
    with lab.daemon(Workload(CLIENTS, {}), initial, 1, f"--memory-limit={limit}", *options) as server:
        initial.unlink()
        with (
            lab.start("the clients", *role("large_clients"), size, server.address, go) as clients,
            fedagg.Client(server.address, patience=10) as observer,
            clients.watched(observer.close),
        ):
            clients.first_line()
            os.sync()
            start = Usage.of(server.pid)
            go.touch()
            observer.pull(1, tensors=model.names[:1])
            end, cached = Usage.of(server.pid), proc_bytes("/proc/meminfo", "Cached")
            beyond_module = int(clients.finish().split()[-1])
            errors = (
                error_in_ulps(observer.pull(1, tensors=[tensor])[tensor], expected)
                for tensor, expected in model.expected(combine).items()
            )
            lab.check(f"fedagg, {title}", max(errors))
            peak = Usage.of(server.pid).memory
    for measure, what, unit, value in [
        ("wall", "from the first push to the new version", "s", end.wall - start.wall),
        ("cpu", "server CPU", "s", end.cpu - start.cpu),
        ("memory", "peak server memory", "MiB", peak / 2**20),
        ("cache", "the machine's page cache at the end", "GB", cached / 1e9),
        ("client", "a client's peak memory beyond its module", "MiB", beyond_module / 2**20),
    ]:
        lab.record(f"large.{key}.{measure}", f"{title}, {what}", unit, [value])


def fedavg(lab: Lab) -> None:
    size = _model_bytes(lab, 10)
    _measure(lab, "fedavg", "FedAvg", size, windows.mean)
    what = "The disk alone, writing the updates and the version and reading the updates"
    lab.record("large.disk", what, "s", [_disk_seconds(lab.folder(), size)])


def adam(lab: Lab) -> None:
    _measure(lab, "adam", "Adam", _model_bytes(lab, 16), windows.adam, "--optimizer=adam")


def median(lab: Lab) -> None:
    _measure(lab, "median", "The median", _model_bytes(lab, 10), windows.median, "--aggregator=median")
