"""`simulate` itself. It imports its libraries when it is called, so that a real site does not load them."""

import contextlib
import numbers
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .._client import Client, _names
from .._compression import Compression, check_compression
from .._errors import SimulationError, Unavailable, warn
from .._history import History
from .._model import Model
from .._rounds import Evaluate
from .._server import Server
from .._task import Task
from .._tensors import Tensors
from .messages import Job
from .options import server_options
from .pool import Pool

_MOST_PROCESSES = 8  # by default, since each holds its own copy of the framework and the data
_PATIENCE = 20  # seconds without a daemon
_STATUS_INTERVAL = 0.25
_LOG_LINES = 10


def simulate(
    train: Callable[[Task], object],
    names: int | Iterable[str],
    model: Tensors | str | os.PathLike[str] | None = None,
    *,
    evaluate: Evaluate | None = None,
    processes: int | None = None,
    compression: Compression = None,
    address: str | None = None,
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
    address      HOST:PORT of a running daemon to use. Otherwise it starts a `Server` with the `options`.
    progress     Whether to show a progress bar on standard error.
    options      As for `Server`. `rounds` is required. Every name trains in every round, unless
                 `clients_per_round` asks for a random sample.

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
    with contextlib.ExitStack() as stack:
        server = None
        if address is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedagg-")))
            server = stack.enter_context(Server(model, **server_options(options, listed, folder)))
            address = server.address
        client = stack.enter_context(Client(address, progress=False, patience=_PATIENCE))
        if server is None:
            _join(client, model, options)
        _check_run(client, len(listed), is_alone=server is not None)
        local = client._session.initial_local
        jobs = [Job(address, listed[first::count], functions, compression, local) for first in range(count)]
        # A private run shows its metrics only to an admin.
        observer = stack.enter_context(server.admin()) if server else client
        try:
            _play(jobs, max(cpus // count, 1), client, progress)
        except Unavailable as error:
            if server is None:
                raise
            log = "\n".join(server.log.splitlines()[-_LOG_LINES:])
            raise SimulationError(f"the daemon has stopped. Its log ends:\n\n{log}") from error
        final = client.final_model()
        client._settled_status()
        history = observer.history(per_client=True)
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


def _join(client: Client, model: Tensors | str | os.PathLike[str] | None, options: dict[str, Any]) -> None:
    if given := [key for key, value in options.items() if value is not None]:
        raise TypeError(
            f"the daemon at {client.address} has its own options, so leave out {', '.join(given)}; give "
            "them to `fedagg serve`, or to Admin.start_run"
        )
    if isinstance(model, str | os.PathLike):
        raise TypeError(
            "with address=, expected the model's tensors; or give the file to `fedagg serve --model`"
        )
    if model is not None:
        client.init(model)


def _check_run(client: Client, names: int, *, is_alone: bool) -> None:
    status = client.status()
    remedy = "use another state directory, or begin a new run with Admin.start_run"
    if status.state == "empty":
        raise ValueError("the run has no model; give the initial one, as in simulate(train, names, model)")
    if status.state == "finished":
        raise SimulationError(f"the run has already finished, at version {status.version}; {remedy}")
    if (status.version or status.accepted) and client._session.roles().local:
        raise SimulationError(f"the run has begun, and the names' local tensors from then are gone; {remedy}")
    if status.clients_per_round > names:
        problem = f"clients_per_round is {status.clients_per_round}, but there are only {names} names"
        if is_alone:
            raise ValueError(f"{problem}, so no round could fill")
        warn(f"{problem}, so each round will wait for other clients", UserWarning)


def _play(jobs: list[Job], threads: int, client: Client, progress: bool) -> None:
    from .bar import Bar

    with contextlib.closing(Bar(client.status(), progress)) as bar, Pool(bar.print) as pool:
        pool.start(jobs, threads)
        while not pool.is_done:
            pool.watch(_STATUS_INTERVAL)
            bar.show(client.status())
