"""Fetching a version straight into its arrays, going on from where a broken attempt stopped."""

from collections import deque
from collections.abc import Iterator

import xxhash

from ._connection import Attempt, Connection, Interrupted
from ._errors import Error, Refused
from ._model import ROLES_KEY, Snapshot
from ._progress import Progress
from ._roles import Roles
from ._tensors import Array, allocate, bytes_of, dtype_of, pieces_of
from ._wire import Message, pb, plain_chunk


class _Download:
    def __init__(self, connection: Connection, request: Message, progress: Progress) -> None:
        self._connection = connection
        self._request = request
        self._progress = progress
        self._furthest = 0
        self._start_over()

    def run(self) -> tuple[Message, dict[str, Array]]:
        """The whole header, and the tensors in it that have bytes."""
        self._connection.persist(self._attempt)
        return self._header, self._arrays

    def _start_over(self) -> None:
        self._header: Message = None
        self._arrays: dict[str, Array] = {}
        self._unfilled: deque[memoryview] = deque()
        self._received = 0

    def _attempt(self, attempt: Attempt) -> None:
        request = pb.PullRequest()
        request.CopyFrom(self._request)
        if self._received:
            request.run_id, request.version = self._header.run_id, self._header.version
            request.offset = self._received
        try:
            with self._connection.call("Pull", request.SerializeToString()) as responses:
                self._accept(self._read_header(responses, attempt))
                self._read_chunks(responses, attempt)
        except Refused as refused:
            if not self._received or refused.reason not in ("not_found", "invalid"):
                raise
            self._start_over()  # the version has gone, or its download has shrunk
            raise Interrupted(str(refused)) from None

    def _read_header(self, responses: Iterator[bytes], attempt: Attempt) -> Message:
        header = pb.ModelHeader()
        for response in map(pb.PullResponse.FromString, responses):
            if response.HasField("header"):
                header.MergeFrom(response.header)
                if not response.header.more:
                    return header
            else:
                attempt.progressed = True
                self._progress.waiting(response.heartbeat)
        raise Interrupted("the download ended within its header")

    def _accept(self, header: Message) -> None:
        if self._received and header != self._header:
            # What has changed since a version is judged anew for each attempt.
            self._start_over()
            raise Interrupted("the download's tensors changed")
        if not self._received:
            self._header = header
            listed = [] if self._request.header_only else header.tensors
            self._arrays = {
                tensor.name: allocate(tensor) for tensor in listed if not (tensor.tied_to or tensor.withheld)
            }
            self._unfilled = deque(bytes_of(array) for array in self._arrays.values() if array.size)

    def _read_chunks(self, responses: Iterator[bytes], attempt: Attempt) -> None:
        while self._unfilled:
            response = next(responses, None)
            if response is None:
                raise Interrupted("the download ended early")
            self._fill(plain_chunk(response) or memoryview(pb.PullResponse.FromString(response).chunk))
            if self._received > self._furthest:
                self._furthest, attempt.progressed = self._received, True
            self._progress.transferred(self._received, self._header.payload_bytes)

    def _fill(self, chunk: memoryview) -> None:
        self._received += len(chunk)
        while chunk:
            if not self._unfilled:
                raise Error("the daemon sent more bytes than its header describes")
            room = self._unfilled.popleft()
            size = min(len(room), len(chunk))
            room[:size] = chunk[:size]
            chunk = chunk[size:]
            if size < len(room):
                self._unfilled.appendleft(room[size:])


def _snapshot(header: Message, arrays: dict[str, Array], since: Snapshot | None = None) -> Snapshot:
    roles = Roles.read(header, since.roles if since else None)
    arrays = {name: arrays[stored] for name, stored in roles.stored_as.items() if stored in arrays}
    metadata = {key: value for key, value in sorted(header.metadata.items()) if not key.startswith("fedagg.")}
    return Snapshot(
        header.run_id, header.version, arrays, metadata, roles, header.metadata.get(ROLES_KEY, "")
    )


def _digest(arrays: dict[str, Array]) -> bytes:
    hasher = xxhash.xxh3_128()
    for name, array in arrays.items():
        for piece in pieces_of(array, dtype_of(name, array)):
            hasher.update(piece)
    return hasher.digest()


def pull(connection: Connection, request: Message, progress: Progress, since: Snapshot | None) -> Snapshot:
    """A whole version shares its unchanged arrays with `since`.

    The digest covers those too. So if they have been written to, that shows, and everything is fetched.
    """
    request.takes_roles = True
    if request.header_only:
        return _snapshot(*_Download(connection, request, progress).run())
    if since and not request.tensors:
        changes = pb.PullRequest(since_version=since.version)
        changes.MergeFrom(request)
        header, arrays = _Download(connection, changes, progress).run()
        tied = since.roles.tied
        arrays = {name: array for name, array in since.arrays.items() if name not in tied} | arrays
        if header.run_id == since.run_id and _digest(arrays) == header.digest:
            return _snapshot(header, arrays, since)
        del arrays
    header, arrays = _Download(connection, request, progress).run()
    if _digest(arrays) != header.digest:
        raise Error(
            f"version {header.version} does not match its digest: it was damaged on the way or on the "
            "daemon's disk; pull it again, and if that fails too, have the state directory checked"
        )
    return _snapshot(header, arrays)
