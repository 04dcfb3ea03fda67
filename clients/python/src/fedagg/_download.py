"""Fetching a version straight to its destination, going on from where a broken attempt stopped."""

from collections.abc import Callable, Iterator
from functools import partial

import xxhash

from ._connection import Attempt, Connection, Interrupted, log
from ._deltas import Rebuilding, WrongBase, read_chains
from ._destinations import Destination
from ._errors import Error, Refused
from ._model import ROLES_KEY, Snapshot
from ._progress import Progress
from ._roles import Roles
from ._sinks import Sink
from ._tensors import Array, Spec, pieces_of
from ._wire import Message, pb, plain_chunk

_MOST_DOWNLOADS = 3  # of a version that does not match its digest


class _Hashing:
    """Hashes each piece of a tensor on its way to `sink`, while it is in the CPU's cache."""

    def __init__(self, sink: Sink, hasher: xxhash.xxh3_128, done: Callable[[int], None]) -> None:
        self._sink = sink
        self._hasher = hasher
        self._checksum = xxhash.xxh3_64()
        self._done = done

    def write(self, piece: memoryview) -> None:
        self._hasher.update(piece)
        self._checksum.update(piece)
        self._sink.write(piece)

    def close(self) -> None:
        self._sink.close()
        self._done(self._checksum.intdigest())


class _Payload:
    """Cuts the chunks into tensors, and rebuilds those that come as deltas.

    The digest also covers the tensors that have not changed `since`, so they are hashed in their turn.
    """

    def __init__(
        self, request: Message, header: Message, destination: Destination, since: Snapshot | None
    ) -> None:
        self._destination = destination
        self._specs = _stored_specs(header)
        self._earlier = since.stored_arrays() if since else {}
        self._chains = read_chains(header, request, self._earlier)
        unchanged = {
            name: array
            for name, array in self._earlier.items()
            if since and name not in self._specs and name not in since.roles.frozen
        }
        self.arrays = self._earlier | destination.begin(self._specs.values(), unchanged)
        self.checksums = dict(since.checksums if since else {})
        self.hasher = xxhash.xxh3_128()
        self._names = iter(self._earlier | self._specs)
        self._sink: Sink | None = None
        self._left = 0  # of the tensor at hand
        self._advance()

    @property
    def is_complete(self) -> bool:
        return self._sink is None

    def write(self, chunk: memoryview) -> None:
        while chunk:
            if self._sink is None:
                raise Error("the daemon sent more bytes than its header describes")
            piece, chunk = chunk[: self._left], chunk[self._left :]
            self._sink.write(piece)
            self._left -= len(piece)
            self._advance()

    def _advance(self) -> None:
        """Goes on to the next tensor that has bytes to come."""
        while not self._left:
            if self._sink:
                self._sink.close()
                self._sink = None
            name = next(self._names, None)
            if name is None:
                return
            if spec := self._specs.get(name):
                self._open(spec)
            else:
                for piece in pieces_of(self._earlier[name], self._earlier[name].dtype):
                    self.hasher.update(piece)

    def _open(self, spec: Spec) -> None:
        done = partial(self.checksums.__setitem__, spec.name)
        sink = _Hashing(self._destination.open(spec), self.hasher, done)
        chain = self._chains.get(spec.name)
        self._sink, self._left = (Rebuilding(chain, sink), chain.nbytes) if chain else (sink, spec.nbytes)


class _Download:
    def __init__(
        self,
        connection: Connection,
        request: Message,
        progress: Progress,
        destination: Destination,
        since: Snapshot | None = None,
    ) -> None:
        self._connection = connection
        self._request = request
        self._progress = progress
        self._destination = destination
        self._since = since
        self._furthest = 0
        self.header: Message = None
        self._start_over()

    def run(self) -> Snapshot | None:
        """None if what came does not match the digest, or does not fit the earlier version."""
        try:
            self._connection.persist(self._attempt)
        except WrongBase:
            return None
        header, payload, since = self.header, self._payload, self._since
        self._start_over()
        if payload is None:
            return _snapshot(header, {}, {}, None)
        if payload.hasher.digest() != header.digest or (since and since.run_id != header.run_id):
            return None
        return _snapshot(header, payload.arrays, payload.checksums, since)

    def _start_over(self) -> None:
        self._payload: _Payload | None = None
        self._received = 0

    def _attempt(self, attempt: Attempt) -> None:
        request = pb.PullRequest()
        request.CopyFrom(self._request)
        if self._received:
            request.run_id, request.version = self.header.run_id, self.header.version
            request.offset = self._received
            if not self.header.deltas:
                request.ClearField("delta_base")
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
        if self._request.HasField("version") and header.version != self._request.version:
            raise Error(f"the daemon sent version {header.version} in place of {self._request.version}")
        if self._received and header != self.header:
            # What has changed since a version is judged anew for each attempt.
            self._start_over()
            raise Interrupted("the download's tensors changed")
        if not self._received:
            self.header, self._payload = header, None
            if not self._request.header_only:
                self._payload = _Payload(self._request, header, self._destination, self._since)

    def _read_chunks(self, responses: Iterator[bytes], attempt: Attempt) -> None:
        while self._payload and not self._payload.is_complete:
            response = next(responses, None)
            if response is None:
                raise Interrupted("the download ended early")
            chunk = plain_chunk(response) or memoryview(pb.PullResponse.FromString(response).chunk)
            self._payload.write(chunk)
            self._received += len(chunk)
            if self._received > self._furthest:
                self._furthest, attempt.progressed = self._received, True
            self._progress.transferred(self._received, self.header.payload_bytes)


def _stored_specs(header: Message) -> dict[str, Spec]:
    """Of the tensors in it that have bytes."""
    return {row.name: Spec.read(row) for row in header.tensors if not (row.tied_to or row.withheld)}


def _snapshot(
    header: Message, arrays: dict[str, Array], checksums: dict[str, int], since: Snapshot | None
) -> Snapshot:
    roles = Roles.read(header, since.roles if since else None)
    specs = (since.specs if since else {}) | _stored_specs(header)
    return Snapshot(
        header.run_id,
        header.version,
        {name: specs[stored] for name, stored in roles.stored_as.items() if stored in specs},
        {name: arrays[stored] for name, stored in roles.stored_as.items() if stored in arrays},
        checksums,
        {key: value for key, value in sorted(header.metadata.items()) if not key.startswith("fedagg.")},
        roles,
        header.metadata.get(ROLES_KEY, ""),
        (since.withheld if since else {})
        | {row.name: Spec.read(row) for row in header.tensors if row.withheld},
        header.offers_deltas,
        header.lora,
    )


def pull(
    connection: Connection,
    request: Message,
    progress: Progress,
    destination: Destination,
    since: Snapshot | None,
) -> Snapshot:
    """A whole version may share its unchanged arrays with `since`, and be rebuilt from the others.

    The digest covers those too. So if they have been written to, that shows, and everything is fetched.
    """
    request.takes_roles = True
    if since and not request.tensors:
        changes = pb.PullRequest(since_version=since.version)
        changes.MergeFrom(request)
        if since.offers_deltas:
            changes.delta_base = since.version
        download = _Download(connection, changes, progress, destination, since)
        if snapshot := download.run():
            return snapshot
        if download.header.deltas:
            log.warning(
                "fedagg: version %d could not be rebuilt from version %d, so all of it is fetched",
                download.header.version,
                since.version,
            )
    download = _Download(connection, request, progress, destination)
    for left in reversed(range(_MOST_DOWNLOADS)):
        if snapshot := download.run():
            return snapshot
        if left:
            log.warning("fedagg: version %d came damaged, so it is fetched again", download.header.version)
    raise Error(
        f"version {download.header.version} does not match its digest, in {_MOST_DOWNLOADS} downloads: it is "
        "damaged on the way or on the daemon's disk; have the state directory checked"
    )
