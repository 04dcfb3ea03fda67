"""Thousands of clients in one thread, each on a connection of its own.

A gRPC library would spend the test's time and memory on itself, so this writes the few HTTP/2 frames that a
push needs. Like a real client, it comes back when a refusal says that it may, or if its connection is closed.
"""

import asyncio
import collections
import random
import resource
import socket
import struct

import hpack

from tests.harness import Refused, pb, push_messages
from tests.transport.peer import PUSH, Answer, framed

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 4, 5
STREAM = 1
PATIENCE = 1200  # seconds for a whole crowd


def _frame(kind, flags, stream, body=b""):
    return len(body).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + body


_REQUEST = {
    ":method": "POST",
    ":scheme": "http",
    ":path": PUSH,
    ":authority": "crowd",
    "te": "trailers",
    "content-type": "application/grpc",
}
_OPENING = (
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    + _frame(SETTINGS, 0, 0)
    + _frame(HEADERS, END_HEADERS, STREAM, hpack.Encoder().encode(_REQUEST))
)


class Push:
    """One call on its own connection. Each method raises ConnectionError if the server closes that."""

    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer
        self._windows = {0: 65535, STREAM: 65535}
        self._largest_frame = 16384
        self._answer = Answer()
        writer.write(_OPENING)

    def _apply(self, settings):
        for key, value in struct.iter_unpack(">HI", settings):
            if key == INITIAL_WINDOW_SIZE:
                self._windows[STREAM] += value - 65535
            elif key == MAX_FRAME_SIZE:
                self._largest_frame = value
        self._writer.write(_frame(SETTINGS, ACK, 0))

    async def _receive(self):
        try:
            head = await self._reader.readexactly(9)
            body = await self._reader.readexactly(int.from_bytes(head[:3], "big"))
        except asyncio.IncompleteReadError as cut:
            raise ConnectionError from cut
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        if kind == DATA:
            self._answer.body += body
        elif kind == WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(body, "big")
        elif kind == SETTINGS and not flags & ACK:
            self._apply(body)
        elif kind == PING and not flags & ACK:
            self._writer.write(_frame(PING, ACK, 0, body))
        elif kind == RST_STREAM or (kind == HEADERS and flags & END_STREAM):
            self._answer.ended = True

    async def send(self, data):
        """Stops if the server answers."""
        data = memoryview(data)
        while data and not self._answer.over:
            room = min(*self._windows.values(), self._largest_frame, len(data))
            if room <= 0:
                await self._receive()
                continue
            self._writer.write(_frame(DATA, 0, STREAM, data[:room]))
            self._windows = {stream: window - room for stream, window in self._windows.items()}
            data = data[room:]
            await self._writer.drain()

    async def first_answer(self):
        while not self._answer.body and not self._answer.over:
            await self._receive()

    async def finish(self):
        """The last pb.PushResponse, which is empty if the call failed without one."""
        if not self._answer.over:
            self._writer.write(_frame(DATA, END_STREAM, STREAM))
        while not self._answer.over:
            await self._receive()
        return [pb.PushResponse(), *self._answer.messages(pb.PushResponse)][-1]


class Crowd:
    """Clients `site-0`, `site-1` and so on, which take turns at sending each of `updates`.

    `setbacks` counts their retries by reason.
    """

    def __init__(self, server, *updates, **options):
        self.address = server.address.rsplit(":", 1)
        self.setbacks = collections.Counter()
        self._random = random.Random(0)
        self._streams = []
        for update in updates:
            first, *rest = push_messages("", update, **options)
            self._streams.append((first, framed(*rest)))
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    async def _attempt(self, number, on_admission):
        first, rest = self._streams[number % len(self._streams)]
        reader, writer = await asyncio.open_connection(*self.address)
        # Closing will be a reset, so that 100,000 connections leave no ports in TIME_WAIT.
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        try:
            push = Push(reader, writer)
            first.header.client = f"site-{number}"
            await push.send(framed(first))
            if on_admission:
                await push.first_answer()
                await on_admission()
            await push.send(rest)
            return await push.finish()
        finally:
            writer.transport.abort()

    async def push(self, number, on_admission=None):
        while True:
            try:
                response = await self._attempt(number, on_admission)
            except ConnectionError:
                response = pb.PushResponse()
            if response.HasField("receipt"):
                return response.receipt
            if response.HasField("refusal") and not response.refusal.retry_after_ms:
                raise Refused(response.refusal)
            self.setbacks[response.refusal.reason or "dropped"] += 1
            on_admission = None
            await asyncio.sleep((response.refusal.retry_after_ms or 200) / 1000 * (1 + self._random.random()))

    def run(self, clients, at_once=None):
        """Pushes for each client, and checks that each got a place of its own."""
        numbers = iter(range(clients))

        async def lane():
            return [(await self.push(number)).position for number in numbers]

        lanes = _gather(lane() for _ in range(at_once or clients))
        assert sorted(position for lane in lanes for position in lane) == list(range(1, clients + 1))

    def run_together(self, clients, meanwhile=lambda: None):
        """As run(), but no payload is sent until all have been admitted, and `meanwhile` has been called."""
        waiting, everyone = set(range(clients)), asyncio.Event()

        async def client(number):
            async def on_admission():
                waiting.remove(number)
                if not waiting:
                    meanwhile()
                    everyone.set()
                await everyone.wait()

            return (await self.push(number, on_admission)).position

        assert sorted(_gather(map(client, range(clients)))) == list(range(1, clients + 1))


def _gather(coroutines):
    async def main():
        return await asyncio.wait_for(asyncio.gather(*coroutines), PATIENCE)

    return asyncio.run(main())
