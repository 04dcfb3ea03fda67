"""`simulate` itself. It imports its libraries when it is called, so that a real site does not load them."""

import contextlib
import numbers
from collections.abc import Callable, Iterable
from typing import Any

from .._client import Client, _names
from .._compression import Compression, check_compression
from .._credentials import File
from .._errors import warn
from .._history import History
from .._model import Model
from .._rounds import Evaluate
from .._task import Task
from .daemon import Initial, check_nothing_is_lost, own_run, remote_run
from .messages import Job
from .pool import Pool

_MOST_PROCESSES = 8  # by default, since each holds its own copy of the framework and the data
_STATUS_INTERVAL = 0.25


def simulate(
    train: Callable[[Task], object],
    names: int | Iterable[str],
    model: Initial = None,
    *,
    evaluate: Evaluate | None = None,
    processes: int | None = None,
    compression: Compression = None,
    address: str | None = None,
    credentials: File | None = None,
    progress: bool = True,
    **options: Any,
) -> tuple[History, Model]:
    """Runs a whole federation on this machine, and returns its history and its final model.

    train        Handles one task: it loads the model, trains as `task.name`, and calls `task.push`. If it
                 returns without pushing, the name abstains from that round.
    names        The clients' names, or a number N for "client-0" to "client-{N-1}".
    model        The initial model, as for `Server`.
    evaluate     As for `Client.rounds`.
    processes    How many worker processes share the names. By default one for each CPU, up to 8.
    compression  As for `Client`.
    address      HOST:PORT of a running daemon to use. By default it starts a `Server`.
    credentials  An admin's credentials file, for a running daemon that asks for one. It holds the address.
    progress     Whether to show a progress bar on standard error.
    options      As for `Server`. `rounds` is required. Every name trains in every round, unless
                 `clients_per_round` asks for a sample. With none, it joins a running daemon's run.

    Each worker gets a copy of the functions and of the variables that they use, and a name always stays in
    the same worker. If a worker raises or dies, everything stops, and SimulationError says why.
    """
    import joblib

    from .functions import dump

    listed = _list_names(names)
    check_compression(compression)
    cpus = joblib.cpu_count()  # it heeds a container's quota
    wanted = min(cpus, _MOST_PROCESSES) if processes is None else _check_count("processes", processes)
    count = min(wanted, len(listed))
    functions = dump(train, evaluate)
    options = {key: value for key, value in options.items() if value is not None}
    is_own = address is None and credentials is None
    run = (
        own_run(listed, model, options)
        if is_own
        else remote_run(listed, model, options, address, credentials)
    )
    with run as client:
        check_nothing_is_lost(client, compression)
        local = client._session.initial_local
        shares = (listed[first::count] for first in range(count))
        jobs = [Job(client.address, credentials, share, functions, compression, local) for share in shares]
        _play(jobs, max(cpus // count, 1), client, progress)
        final, history = client.final_model(), client.history(per_client=True)
    if history.rounds and all(each.abstained == each.accepted > 0 for each in history.rounds):
        warn("every name sat every round out, so nothing was trained; call task.push in `train`")
    return history, final


def _check_count(what: str, count: object) -> int:
    if not isinstance(count, numbers.Integral) or isinstance(count, bool) or int(count) < 1:
        raise ValueError(f"expected `{what}` to be a whole number of at least 1, got {count!r}")
    return int(count)


def _list_names(names: int | Iterable[str]) -> list[str]:
    if not isinstance(names, Iterable):
        return [f"client-{number}" for number in range(_check_count("names", names))]
    if isinstance(names, str) or not (listed := _names(None, names)):
        raise ValueError(f'expected `names` to be a number, or a list such as ["a", "b"], got {names!r}')
    return listed


def _play(jobs: list[Job], threads: int, client: Client, progress: bool) -> None:
    from .bar import Bar

    with contextlib.closing(Bar(client.status(), progress)) as bar, Pool(bar.print) as pool:
        pool.start(jobs, threads)
        while not pool.is_done:
            pool.watch(_STATUS_INTERVAL)
            bar.show(client.status())
