"""The client for whoever runs the experiment."""

from collections.abc import Iterator, Mapping
from typing import Any

from . import _experiments
from ._connection import Connection
from ._control import Controls
from ._credentials import File, read_text
from ._experiments import RunSummary
from ._external import ClosedRound, closed_rounds
from ._history import History, read_history
from ._model import Model
from ._records import Status, read_status
from ._route import find_route
from ._session import Session
from ._steering import Turn, turns
from ._store import Store
from ._tensors import Tensors
from ._wire import pb


class Admin(Controls):
    """Steers a run. The daemon asks for a token unless it is on loopback and the run is not private.

    `credentials` is the admin.credentials that `fedagg init` makes. For a daemon that enrolls nobody,
    `token_file` is the state directory's admin.token. The rest is as for `Client`.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        credentials: File | None = None,
        tls: bool = False,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        token: str | None = None,
        token_file: File | None = None,
        insecure: bool = False,
        patience: float | None = 600.0,
    ) -> None:
        if token_file is not None:
            token = read_text(token_file).strip()
        route = find_route(
            address,
            credentials=credentials,
            tls=tls,
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
            token=token,
            insecure=insecure,
        )
        self._connection = Connection(route, patience)
        self._daemon = Session(self._connection, Store(None), base=None, progress=False, names=0)
        self._session = self._daemon  # until it starts a run

    def __enter__(self) -> "Admin":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._daemon.close()

    def start_run(
        self,
        name: str,
        model: Tensors | None = None,
        *,
        metadata: Mapping[str, str] | None = None,
        **options: Any,
    ) -> str:
        """Begins the next run, and returns its id. From then on this Admin steers that run.

        Without a `model`, a client supplies it. Options are as for `Server`, and the rest are the daemon's.
        """
        run_id = _experiments.start(self._connection, name, model, metadata, options)
        self._session = self._daemon.for_run(run_id)
        return run_id

    def list_runs(self) -> list[RunSummary]:
        """Oldest first."""
        return _experiments.listing(self._connection)

    def stop_run(self, name: str = "") -> RunSummary:
        """Ends that run, or whichever is under way, with the version that it has."""
        return _experiments.order(self._connection, "Admin/StopRun", name)

    def delete_run(self, name: str) -> None:
        """Removes the files of a run that has ended."""
        _experiments.order(self._connection, "Admin/DeleteRun", name)

    def rounds(self) -> Iterator[Turn]:
        """Under --hold: each round before it opens, to be released.

        It waits, reconnects, and ends with the run.
        """
        return turns(self._session)

    def pull(self, version: int | None = None) -> Model:
        """The newest version or the one given, which is waited for if it is still to come."""
        return Model(self._session.with_tokenizer(self._session.pull(version)), shared=False)

    def closed_rounds(self, *, until_held: bool = False) -> Iterator[ClosedRound]:
        """Under --aggregator external: each round once it has closed, and again until it is published.

        It waits, reconnects, and ends with the run, or with `until_held` once a round is held.
        """
        return closed_rounds(self._session, until_held)

    def status(self) -> Status:
        """The run as it stands, with what a private run hides from its clients."""
        return read_status(self._connection.ask("GetStatus", pb.StatusRequest(), pb.Status)[0])

    def history(self, per_client: bool = False) -> History:
        """Every round and evaluation so far, and if asked, each client's part in them."""
        request = pb.HistoryRequest(per_client=per_client)
        return read_history(self._connection.ask("GetHistory", request, pb.HistoryResponse, single=False))
