"""Calls to the daemon, and trying them again.

Trying again is always safe: the daemon counts an update or a report once, and the other calls change nothing.
What takes care is when to stop. Patience runs from the last attempt that made progress, so a long wait or
transfer earns a full allowance when it breaks, and a link that always breaks at the same byte earns none.
"""

import contextlib
import functools
import logging
import random
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import grpc
import numpy as np

from ._errors import CannotConnect, Closed, Error, Refused, Unavailable, WrongRun
from ._errors import Interrupted as Interrupted
from ._probe import diagnose, may_pass
from ._records import Traffic
from ._route import Route, token_refusal
from ._wire import CHUNK_BYTES, SERVICE, Message

T = TypeVar("T")

log = logging.getLogger("fedagg")

_FIRST_BACKOFF = 0.05  # seconds, like the next four
_LONGEST_BACKOFF = 4.0
_CLOSE_WAIT = 0.5
_QUIET_TROUBLE = 3.0  # trouble that passes sooner is not worth a warning
_LONGEST_IDLE = 2.0  # after which a relay may have dropped the connection unseen
_LONGEST_SLEEP = 1.0  # seconds; on Windows, Ctrl-C does not interrupt a wait for an Event
_MESSAGE_PREFIX = 5  # bytes that gRPC puts before each message
_WINDOW = 8 << 20  # bytes that the daemon may send ahead: 670 Mbit/s at a round trip of 100 ms

_CHANNEL_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would take over the old one's connection
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    ("grpc.enable_retries", 0),  # they would keep a copy of what is sent
    # Left to itself, gRPC widens its window until it buffers much of a model for a reader that is busy.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", _WINDOW),
    # A chunk then comes in one frame and few buffers, each of which costs a Python object.
    ("grpc.http2.max_frame_size", 2 * CHUNK_BYTES),
    ("grpc.experimental.tcp_read_chunk_size", CHUNK_BYTES),
    ("grpc.experimental.tcp_min_read_chunk_size", CHUNK_BYTES),
    ("grpc.experimental.tcp_max_read_buffer_size", CHUNK_BYTES),
]
_NOT_CONNECTED = re.compile("failed to connect|connections to all backends failing", re.IGNORECASE)
_HTTP_STATUS = re.compile(r"http2 header with status: (\d+)")
_PASSING = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED}
_BROKEN_STREAM = {grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN}

_jitter = random.SystemRandom()  # the user's seed must neither govern it nor be disturbed by it


class Attempt:
    """Sets `progressed` if it gets further than those before it."""

    progressed = False


def refusal(message: str, reason: str, **details: Any) -> Refused:
    if reason != "wrong_run":
        return Refused(message, reason, **details)
    advice = "check the address, or to join the new run, make a new Client with an empty state_dir or none"
    return WrongRun(f"{message}; {advice}", reason, **details)


def _ingress_failure(address: str, status: int) -> Exception:
    if may_pass(status):
        return Interrupted(f"the ingress at {address} cannot reach the server: HTTP status {status}")
    return CannotConnect(f"the ingress at {address} refused the call with HTTP status {status}")


def _translate(error: Any, route: Route) -> Exception:
    reason = dict(error.trailing_metadata() or ()).get("fedagg-reason")
    details = "" if reason else error.details() or ""
    if status := _HTTP_STATUS.search(details):
        return _ingress_failure(route.address, int(status[1]))
    if _NOT_CONNECTED.search(details) and (fault := diagnose(route)):
        return fault
    if error.code() in _PASSING or (error.code() in _BROKEN_STREAM and not reason):
        return Interrupted(error.details())
    return refusal(error.details(), reason or error.code().name.lower())


@functools.cache
def _let_malloc_keep_buffers() -> None:
    """glibc gives freed memory back to the kernel beyond twice the largest block that it has seen freed. With
    only chunks to go by, it would do so all through a transfer, and gRPC's buffers would keep faulting in."""
    np.empty(2 * _WINDOW, np.uint8)


def _open_channel(route: Route) -> grpc.Channel:
    _let_malloc_keep_buffers()
    proxy = ("grpc.http_proxy", route.proxy.url) if route.proxy else ("grpc.enable_http_proxy", 0)
    options = [*_CHANNEL_OPTIONS, proxy]
    if route.tls:
        return grpc.secure_channel(route.address, route.tls.for_grpc(), options)
    return grpc.insecure_channel(route.address, options)


class Connection:
    """Any number of threads may call through it. `patience` is in seconds, or None for no end."""

    def __init__(self, route: Route, patience: float | None) -> None:
        self.address = route.address
        self._route = route
        self._withholds_token = route.withholds_token
        self._patience = float("inf") if patience is None else patience
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._channel: grpc.Channel | None = None
        self._calls = 0
        self._trusted_until = 0.0
        self._bytes = {"sent": 0, "received": 0}
        self._bytes_lock = threading.Lock()  # not `_lock`, since a signal handler may close() during a count

    def traffic(self) -> Traffic:
        with self._bytes_lock:
            return Traffic(**self._bytes)

    def _count(self, direction: str, message: bytes) -> bytes:
        with self._bytes_lock:
            self._bytes[direction] += _MESSAGE_PREFIX + len(message)
        return message

    def _counted(self, direction: str, messages: Iterable[bytes]) -> Iterator[bytes]:
        return map(functools.partial(self._count, direction), messages)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            closer = self._drop_channel()
        if closer:
            closer.join(_CLOSE_WAIT)

    @contextlib.contextmanager
    def call(
        self, method: str, request: bytes | Iterator[bytes], *, single: bool = False
    ) -> Iterator[Iterator[bytes]]:
        """One attempt, with messages as bytes. Leave the block once the answer has come, or by raising.

        `method` is one of the Aggregator's, or else is named with its service, as in "Admin/Publish".
        A call that is known to have a `single` response costs a third as much, since it needs no thread.
        """
        if self._withholds_token:
            self._release_token()
        with self._call(method, request, self._route.token, single=single) as responses:
            yield responses

    def _release_token(self) -> None:
        try:
            with self._call("GetStatus", b"", token="", single=True):
                self._withholds_token = False
        except Refused as refused:
            if refused.reason == "unauthenticated":
                raise token_refusal(self.address) from None
            raise

    @contextlib.contextmanager
    def _call(
        self, method: str, request: bytes | Iterator[bytes], token: str, *, single: bool
    ) -> Iterator[Iterator[bytes]]:
        metadata = [("authorization", f"Bearer {token}")] if token else None
        path = f"/fedagg.v1.{method}" if "/" in method else f"/{SERVICE}/{method}"
        call: Any = None
        trusted_for = 0.0
        channel: Any = self._take_channel()
        try:
            if isinstance(request, bytes):
                self._count("sent", request)
            else:
                request = self._counted("sent", request)
            if single:
                yield self._counted("received", [channel.unary_unary(path)(request, metadata=metadata)])
            else:
                method_of = channel.unary_stream if isinstance(request, bytes) else channel.stream_stream
                call = method_of(path)(request, metadata=metadata)
                yield self._counted("received", call)
                # Cancelling every answered call would look like a flood of resets.
                with contextlib.suppress(grpc.RpcError):
                    next(call, None)
            trusted_for = _LONGEST_IDLE
        except grpc.RpcError as error:
            raise _translate(error, self._route) from None
        finally:
            if call is not None:
                call.cancel()
            with self._lock:
                self._calls -= 1
                self._trusted_until = time.monotonic() + trusted_for

    def ask(self, method: str, request: Message, response_type: Any, *, single: bool = True) -> list[Message]:
        """All the responses to a call that has no need to resume."""

        def attempt(_: Attempt) -> list[Message]:
            with self.call(method, request.SerializeToString(), single=single) as responses:
                return [response_type.FromString(response) for response in responses]

        return self.persist(attempt)

    def persist(self, work: Callable[[Attempt], T]) -> T:
        """Calls `work` until it returns, fails for good, or has used up the patience."""
        since, backoff, warned = time.monotonic(), _FIRST_BACKOFF, False
        while True:
            attempt = Attempt()
            try:
                return work(attempt)
            except (Interrupted, Refused) as error:
                if isinstance(error, Refused) and error.retry_after is None:
                    raise
                trouble = error
            if attempt.progressed:
                since, backoff, warned = time.monotonic(), _FIRST_BACKOFF, False
            spent = time.monotonic() - since
            hint = getattr(trouble, "retry_after", 0.0)
            if spent + hint >= self._patience:
                raise self._give_up(trouble)
            if spent >= _QUIET_TROUBLE and not warned:
                log.warning("fedagg: still trying %s: %s", self.address, trouble)
                warned = True
            self._sleep(min(hint + backoff * _jitter.uniform(0.5, 1), self._patience - spent))
            backoff = min(2 * backoff, _LONGEST_BACKOFF)

    def pause(self, seconds: float) -> None:
        """Sleeps, unless the connection is closed meanwhile."""
        self._sleep(seconds)
        if self._closed.is_set():
            raise Closed

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._closed.is_set() and (left := end - time.monotonic()) > 0:
            self._closed.wait(min(left, _LONGEST_SLEEP))

    def _give_up(self, trouble: Exception) -> Error:
        if isinstance(trouble, Refused):
            return trouble
        return Unavailable(
            f"gave up on {self.address} after {self._patience:g} s without progress: {trouble}; check that "
            "`fedagg serve` has this address as its --listen, or give the Client more patience"
        )

    def _take_channel(self) -> grpc.Channel:
        with self._lock:
            if self._closed.is_set():
                raise Closed
            if self._calls == 0 and time.monotonic() >= self._trusted_until:
                self._drop_channel()
            if self._channel is None:
                self._channel = _open_channel(self._route)
            self._calls += 1
            return self._channel

    def _drop_channel(self) -> threading.Thread | None:
        """On a thread, since closing blocks for as long as a write is stuck on a dead link."""
        channel, self._channel = self._channel, None
        if channel is None:
            return None
        closer = threading.Thread(target=channel.close, name="fedagg-close", daemon=True)
        closer.start()
        return closer
