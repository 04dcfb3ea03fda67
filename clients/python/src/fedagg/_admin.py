"""The client for whoever runs the experiment."""

import os
from collections.abc import Iterator
from pathlib import Path

from ._connection import Connection
from ._external import ClosedRound, closed_rounds
from ._history import History, read_history
from ._records import Status, read_status
from ._wire import pb


class Admin:
    """Steers a run. The daemon asks for a token unless it is on loopback and the run is not private.

    `token_file` is the state directory's admin.token. `patience` is as for `Client`.
    """

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        token_file: str | os.PathLike[str] | None = None,
        patience: float | None = 600.0,
    ) -> None:
        if token_file is not None:
            token = Path(token_file).read_text().strip()
        self._connection = Connection(address, patience, token)

    def __enter__(self) -> "Admin":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def closed_rounds(self) -> Iterator[ClosedRound]:
        """Under --aggregator external: each round once it has closed, and again until it is published.

        It waits, reconnects, and ends with the run.
        """
        return closed_rounds(self._connection)

    def status(self) -> Status:
        """The run as it stands, with what a private run hides from its clients."""
        return read_status(self._connection.ask("GetStatus", pb.StatusRequest(), pb.Status)[0])

    def history(self, per_client: bool = False) -> History:
        """Every round and evaluation so far, and if asked, each client's part in them."""
        request = pb.HistoryRequest(per_client=per_client)
        return read_history(self._connection.ask("GetHistory", request, pb.HistoryResponse, single=False))
