"""Giving a simulation a run to play: in a daemon of its own, or in one that is already running."""

import contextlib
import os
import secrets
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from .._admin import Admin
from .._client import Client
from .._compression import Compression, has_feedback
from .._credentials import File
from .._errors import Error, ServerError, SimulationError, Unavailable, warn
from .._server import Server
from .._tensors import Tensors
from .options import run_options

Initial: TypeAlias = Tensors | str | os.PathLike[str] | None

_PATIENCE = 20  # seconds without a daemon
_LOG_LINES = 10
_START_ANEW = "start a new run, with another state_dir, or by giving rounds= with the daemon's address"
# Each command is one line, since the shells of Windows and macOS continue a line in different ways.
_ONLY_ON_LINUX = """\
the daemon runs only on Linux. To run it in Docker, give these commands in a clone of fedagg's repository:

    docker build --tag fedagg .
    docker run --rm --volume federation:/var/lib/fedagg fedagg init . --host localhost --clients-per-round 1
    docker run --detach --name fedagg --volume federation:/var/lib/fedagg --publish 127.0.0.1:7070:7070 \
--read-only --cap-drop ALL fedagg serve --config fedagg.yaml
    docker cp fedagg:/var/lib/fedagg/admin.credentials .

Then add credentials="admin.credentials" to this call. See docs/guides/simulation.md"""


@contextlib.contextmanager
def own_run(names: Sequence[str], model: Initial, options: Mapping[str, Any]) -> Iterator[Client]:
    """The client is an admin, since a private run shows its metrics to nobody else."""
    if sys.platform != "linux":
        raise ServerError(_ONLY_ON_LINUX)
    with tempfile.TemporaryDirectory(prefix="fedagg-") as folder:
        chosen = run_options(options, names, Path(options.get("state_dir", folder)))
        with Server(model, **chosen) as server:
            token_file = server.state_dir / "admin.token"
            token = token_file.read_text().strip() if token_file.exists() else None
            try:
                with Client(server.address, token=token, progress=False, patience=_PATIENCE) as client:
                    _check_run(client, len(names), is_alone=True)
                    yield client
            except Unavailable as error:
                log = "\n".join(server.log.splitlines()[-_LOG_LINES:])
                raise SimulationError(f"the daemon has stopped. Its log ends:\n\n{log}") from error


@contextlib.contextmanager
def remote_run(
    names: Sequence[str],
    model: Initial,
    options: Mapping[str, Any],
    address: str | None,
    credentials: File | None,
) -> Iterator[Client]:
    """With options it starts a new run. Without, it joins the run that the daemon has."""
    if isinstance(model, str | os.PathLike):
        raise TypeError(
            "a daemon that is already running takes the model's tensors, not a path; load the file"
        )
    with contextlib.ExitStack() as stack:
        client = Client(address, credentials=credentials, progress=False, patience=_PATIENCE)
        stack.enter_context(client)
        if options:
            admin = stack.enter_context(Admin(address, credentials=credentials, patience=_PATIENCE))
            stack.enter_context(_new_run(admin, run_options(options, names, None)))
        if model is not None:
            client.init(model)
        _check_run(client, len(names), is_alone=bool(options))
        yield client


@contextlib.contextmanager
def _new_run(admin: Admin, options: Mapping[str, Any]) -> Iterator[None]:
    """A run that is left unfinished is stopped, or it would block the next."""
    name = f"simulation-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    admin.start_run(name, **options)
    try:
        yield
    except Unavailable:
        raise
    except BaseException:
        with contextlib.suppress(Error):
            admin.stop_run(name)
        raise


def _check_run(client: Client, names: int, *, is_alone: bool) -> None:
    status = client.status()
    if status.state == "empty":
        raise ValueError("the run has no model; give the initial one, as in simulate(train, names, model)")
    if status.state == "finished":
        raise SimulationError(f"the run has already finished, at version {status.version}; {_START_ANEW}")
    if status.clients_per_round > names:
        problem = f"clients_per_round is {status.clients_per_round}, but there are only {names} names"
        if is_alone:
            raise ValueError(f"{problem}, so no round could fill")
        warn(f"{problem}, so each round will wait for other clients", UserWarning)


def check_nothing_is_lost(client: Client, compression: Compression) -> None:
    """What a name keeps between rounds lasts only as long as its worker."""
    status = client.status()
    if not (status.version or status.accepted):
        return
    kept = {
        "local tensors": bool(client._session.roles().local),
        "compression residuals": has_feedback(compression),
        "control variates": status.settings.get("aggregator") == "scaffold",
    }
    if lost := " and ".join(what for what, is_used in kept.items() if is_used):
        raise SimulationError(f"the run has begun, and the names' {lost} from then are gone; {_START_ANEW}")
