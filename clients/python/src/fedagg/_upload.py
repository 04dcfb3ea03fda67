"""Sending a header and its payload, for Push, Publish and Init.

gRPC draws the requests from a `_Feed` on a thread of its own, while the calling thread reads the answers.
So a refusal or Ctrl-C ends the call at once, however much is still to be sent.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import xxhash

from ._connection import Attempt, Connection, Interrupted, refusal
from ._errors import Refused
from ._progress import Progress
from ._wire import Buffer, Message, frame_chunk, gather, pb, split_header


@dataclass(frozen=True)
class Update:
    """A header with all its tensors, and the payload, which must be the same each time it is read."""

    header: Message
    pieces: Callable[[], Iterable[Buffer]]


def hashed(pieces: Iterable[Buffer], hasher: xxhash.xxh3_128) -> Iterator[Buffer]:
    for piece in pieces:
        hasher.update(piece)
        yield piece


class _Feed(Iterator[bytes]):
    """The requests of one attempt. It sends ahead of the admission, unless that is to say where to start."""

    def __init__(self, update: Update, request_type: Any, progress: Progress, *, sends_ahead: bool) -> None:
        self.failure: Exception | None = None  # in reading the payload
        self._update = update
        self._request_type = request_type
        self._progress = progress
        self.admission = pb.Admission()
        self._may_send = threading.Event()
        if sends_ahead:
            self._may_send.set()
        self._reading = threading.Lock()
        self._closed = False
        self._requests = self._generate()

    def admit(self, admission: Message) -> None:
        self.admission = admission
        self._may_send.set()

    def close(self) -> None:
        """Once this returns, the payload is no longer being read."""
        self._closed = True
        self._may_send.set()
        with self._reading:
            self._requests = iter(())

    def __next__(self) -> bytes:
        with self._reading:
            try:
                return next(self._requests)
            except StopIteration:
                raise
            except Exception as error:
                self.failure = error
                raise StopIteration from None  # the daemon refuses what is cut short

    def _generate(self) -> Iterator[bytes]:
        for part in split_header(self._update.header):
            yield self._request_type(header=part).SerializeToString()
        self._may_send.wait()
        if self._closed:
            return
        hasher = xxhash.xxh3_128()
        sent = self.admission.offset
        for group in gather(hashed(self._update.pieces(), hasher), skip=sent):
            yield frame_chunk(group)
            sent += sum(map(len, group))
            self._progress.transferred(sent, self.admission.payload_bytes)
        yield self._request_type(digest=hasher.digest()).SerializeToString()


def _exchange(
    connection: Connection,
    method: str,
    feed: _Feed,
    response_type: Any,
    admitted: Callable[[Message], None],
    attempt: Attempt,
) -> Message:
    """Runs one attempt, and returns the response that ends it."""
    try:
        with connection.call(method, feed) as responses:
            for response in map(response_type.FromString, responses):
                if response.HasField("admission"):
                    feed.admit(response.admission)
                    admitted(response.admission)
                elif response.WhichOneof("answer"):
                    return response
                else:  # a heartbeat, so a long wait uses up none of the patience
                    attempt.progressed = True
            raise Interrupted("the daemon ended the call without an answer")
    finally:
        feed.close()
        if feed.failure:
            raise feed.failure from None


def _read_refusal(message: Message) -> Refused:
    return refusal(
        message.message,
        message.reason,
        tensor=message.tensor or None,
        open_round=message.open_round or None,
        retry_after=message.retry_after_ms / 1000 or None,
    )


def push(
    connection: Connection, update: Update, progress: Progress, *, resume: bool, method: str = "Push"
) -> Message:
    """Returns the receipt, or raises the refusal. With `resume`, the daemon may have part of it already."""
    header = update.header
    header.resume = resume
    furthest = 0

    def work(attempt: Attempt) -> Message:
        def admitted(admission: Message) -> None:
            nonlocal furthest
            attempt.progressed |= admission.offset > furthest
            furthest = max(furthest, admission.offset)

        feed = _Feed(update, pb.PushRequest, progress, sends_ahead=not header.resume)
        try:
            response = _exchange(connection, method, feed, pb.PushResponse, admitted, attempt)
        finally:
            header.resume = True
        if response.HasField("refusal"):
            raise _read_refusal(response.refusal)
        return response.receipt

    return connection.persist(work)


def init(
    connection: Connection,
    header: Message,
    pieces: Callable[[Collection[int]], Iterable[Buffer]],
    progress: Progress,
    method: str = "Initialize",
) -> Message:
    """Returns the result. Nothing is sent ahead, since the admission says which tensors must stay here.

    `pieces` is given their places in the header.
    """

    def work(attempt: Attempt) -> Message:
        update = Update(header, lambda: pieces(feed.admission.withheld))
        feed: _Feed = _Feed(update, pb.InitRequest, progress, sends_ahead=False)
        return _exchange(connection, method, feed, pb.InitResponse, lambda _: None, attempt).result

    return connection.persist(work)
