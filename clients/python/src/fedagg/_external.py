"""Rules of the user's own: reading a closed round's updates, and publishing the next version."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, SupportsFloat, overload

import numpy as np
import xxhash

from . import _upload
from ._connection import Attempt, Connection, Interrupted
from ._decoding import ClientUpdate
from ._encoding import Encoder, Payload
from ._errors import Error, Refused, UpdateWarning
from ._metrics import number
from ._model import Model, Snapshot
from ._records import Receipt, read_receipt
from ._session import Session
from ._state_dict import named
from ._tensors import Array, Tensors
from ._wire import Message, pb, plain_chunk


class _Reading:
    """Fetches one update, going on from where a broken attempt stopped."""

    def __init__(self, connection: Connection, request: Message) -> None:
        self._connection = connection
        self._request = request  # its offset is how much has come
        self._payload = np.empty(0, np.uint8)

    def run(self) -> tuple[Message, Array]:
        header = self._connection.persist(self._attempt)
        if xxhash.xxh3_128_digest(self._payload.data) != header.digest:
            raise Error(
                f"the update from {header.client!r} does not match its digest: it was damaged on the way or "
                "on the daemon's disk; read it again, and if that fails too, have the state directory checked"
            )
        return header, self._payload

    def _attempt(self, attempt: Attempt) -> Message:
        request = self._request
        with self._connection.call("Admin/ReadUpdate", request.SerializeToString()) as responses:
            header = self._read_header(responses, attempt)
            if not request.offset:
                self._payload = np.empty(header.payload_bytes, np.uint8)
            while request.offset < header.payload_bytes:
                response = next(responses, None)
                if response is None:
                    raise Interrupted("the update ended early")
                chunk = plain_chunk(response) or memoryview(pb.UpdateResponse.FromString(response).chunk)
                self._payload.data[request.offset : request.offset + len(chunk)] = chunk
                request.offset += len(chunk)
                attempt.progressed = True
            return header

    @staticmethod
    def _read_header(responses: Iterator[bytes], attempt: Attempt) -> Message:
        header = pb.UpdateHeader()
        for response in map(pb.UpdateResponse.FromString, responses):
            if response.HasField("header"):
                header.MergeFrom(response.header)
                if not response.header.more:
                    return header
            else:
                attempt.progressed = True  # a restart has opened the round again
        raise Interrupted("the update ended within its header")


class _Updates(Sequence[ClientUpdate]):
    def __init__(self, connection: Connection, closed: Message, base: Snapshot, indices: range) -> None:
        self._connection = connection
        self._closed = closed
        self._base = base
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[ClientUpdate]:
        return map(self._fetch, self._indices)

    @overload
    def __getitem__(self, index: int) -> ClientUpdate: ...
    @overload
    def __getitem__(self, index: slice) -> "_Updates": ...
    def __getitem__(self, index: int | slice) -> "ClientUpdate | _Updates":
        if isinstance(index, slice):
            return _Updates(self._connection, self._closed, self._base, self._indices[index])
        return self._fetch(self._indices[index])

    def _fetch(self, index: int) -> ClientUpdate:
        closed = self._closed
        request = pb.UpdateRequest(run_id=closed.run_id, round=closed.round, seal=closed.seal, index=index)
        return ClientUpdate(*_Reading(self._connection, request).run(), self._base)


def _rounded(name: str, value: Any, like: Array | None) -> Any:
    """NumPy's arithmetic turns counters into floats, which the daemon would refuse."""
    if like is None or like.dtype.kind not in "iub" or not isinstance(value, np.ndarray):
        return value
    if value.dtype.kind != "f":
        return value
    whole = np.rint(value)
    with np.errstate(invalid="ignore"):
        converted = whole.astype(like.dtype)
    if not np.array_equal(converted, whole):
        raise ValueError(f"tensor {name!r} has a value that the model's {like.dtype} cannot hold")
    return converted


class ClosedRound:
    """A round that awaits its next version. `model` is the version that its clients trained on."""

    def __init__(self, session: Session, closed: Message, base: Snapshot) -> None:
        self.round: int = closed.round
        self.model = Model(base, shared=True)
        self._session = session
        self._connection = session.connection
        self._closed = closed
        self._base = base

    def __repr__(self) -> str:
        return f"<ClosedRound {self.round}, {self._closed.updates} updates>"

    def updates(self) -> Sequence[ClientUpdate]:
        """At least one, in order of acceptance, with no abstentions. Each is fetched whenever it is reached.

        That raises `Refused` with the reason "stale_round" if the round no longer awaits this admin.
        """
        return _Updates(self._connection, self._closed, self._base, range(self._closed.updates))

    def publish(
        self, tensors: Tensors, *, delta: bool = False, metrics: Mapping[str, SupportsFloat] | None = None
    ) -> Receipt:
        """Returns once the version is on disk. A tensor that is left out stays as it is.

        If the round no longer awaits this admin, it warns, and the receipt is not `accepted`.
        """
        closed, model, roles = self._closed, self._base.arrays, self._base.roles
        payload = Payload(
            [
                Encoder().encode(name, _rounded(name, value, model.get(name)))
                for name, value in roles.select(named(tensors)).items()
                if name not in roles.local
            ]
        )
        header = pb.PushHeader(
            run_id=closed.run_id,
            round=closed.round,
            seal=closed.seal,
            delta=delta,
            metrics={name: number(value) for name, value in (metrics or {}).items()},
            tensors=payload.descriptions,
        )
        update = _upload.Update(header, payload.pieces)
        try:
            with self._session.progress(f"publishing version {self.round}") as progress:
                receipt = _upload.push(
                    self._connection, update, progress, resume=False, method="Admin/Publish"
                )
        except Refused as refused:
            if refused.reason != "stale_round":
                raise
            warnings.warn(f"this result was not published: {refused}", UpdateWarning, stacklevel=2)
            return Receipt(False, refused.reason, closed.run_id, self.round, "admin", 1.0)
        return read_receipt(receipt)


def _await_close(session: Session, until_held: bool) -> Message:
    request = pb.CloseRequest(run_id=session.run_id, until_held=until_held).SerializeToString()

    def work(attempt: Attempt) -> Message:
        with session.connection.call("Admin/AwaitClose", request) as responses:
            for response in map(pb.CloseResponse.FromString, responses):
                if not response.HasField("heartbeat"):
                    return response
                attempt.progressed = True
            raise Interrupted("the daemon ended the call without an answer")

    return session.connection.persist(work)


def closed_rounds(session: Session, until_held: bool) -> Iterator[ClosedRound]:
    while (response := _await_close(session, until_held)).HasField("closed"):
        closed = response.closed
        session.adopt(closed.run_id)
        try:
            base = session.hold(closed.round - 1)
        except Refused as refused:
            if refused.reason != "not_found" or session.status().version < closed.round:
                raise
            continue  # another admin has moved the run on, and that version has been pruned
        yield ClosedRound(session, closed, base)
