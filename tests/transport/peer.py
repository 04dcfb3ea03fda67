"""A client that speaks HTTP/2 frame by frame, and so can do what no gRPC library would."""

import collections
import contextlib
import dataclasses
import socket
import struct
import urllib.parse

import grpc
import h2.config
import h2.connection
import h2.events
import h2.settings

from tests.harness import pb

PUSH = "/fedagg.v1.Aggregator/Push"
PULL = "/fedagg.v1.Aggregator/Pull"
WAIT = "/fedagg.v1.Aggregator/Wait"
STATUS = "/fedagg.v1.Aggregator/GetStatus"
REFLECT = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def connect(address):
    host, port = address.rsplit(":", 1)
    connection = socket.create_connection((host, int(port)), timeout=60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_to_end(connection):
    data = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while more := connection.recv(1 << 20):
            data += more
    return bytes(data)


def prefix(length, flag=0):
    return struct.pack(">BI", flag, length)


def framed(*messages):
    """Each is a protobuf message, or its bytes."""
    bodies = (m if isinstance(m, bytes) else m.SerializeToString() for m in messages)
    return b"".join(prefix(len(body)) + body for body in bodies)


@dataclasses.dataclass
class Answer:
    headers: dict = dataclasses.field(default_factory=dict)  # with the trailers
    body: bytearray = dataclasses.field(default_factory=bytearray)
    ended: bool = False
    reset: int | None = None

    @property
    def over(self):
        return self.ended or self.reset is not None

    @property
    def status(self):
        return _CODES[int(self.headers["grpc-status"])], self.headers.get("fedagg-reason")

    @property
    def message(self):
        return urllib.parse.unquote(self.headers["grpc-message"])

    def messages(self, kind):
        found, at = [], 0
        while at < len(self.body):
            end = at + 5 + int.from_bytes(self.body[at + 1 : at + 5], "big")
            found.append(kind.FromString(bytes(self.body[at + 5 : end])))
            at = end
        return found

    @property
    def receipt(self):
        assert self.status == (grpc.StatusCode.OK, None)
        last = self.messages(pb.PushResponse)[-1]
        assert last.HasField("receipt"), last
        return last.receipt


class Peer(contextlib.AbstractContextManager):
    """One connection. Unless `takes` is set it never opens a window beyond the first."""

    def __init__(self, address, *, window=65535, takes=True, greet=True):
        self.socket = connect(address)
        self.takes = takes
        self.answers = collections.defaultdict(Answer)
        self.goaways, self.pongs, self.settled, self.closed = [], 0, False, False
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
        self.h2.initiate_connection()
        self.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.h2.increment_flow_control_window(1 << 30)
        self.flush()
        if greet:
            self.until(lambda: self.settled)

    def __exit__(self, *_):
        self.socket.close()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def receive(self):
        assert not self.closed
        try:
            data = self.socket.recv(1 << 20)
        except ConnectionResetError:
            data = b""
        self.closed = not data
        self.feed(data)

    def feed(self, data):
        for event in self.h2.receive_data(data):
            self._note(event)
        with contextlib.suppress(ConnectionError):
            self.flush()

    def _note(self, event):
        match event:
            case h2.events.ResponseReceived() | h2.events.TrailersReceived():
                self.answers[event.stream_id].headers |= dict(event.headers)
            case h2.events.DataReceived():
                self.answers[event.stream_id].body += event.data
                if self.takes:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case h2.events.StreamEnded():
                self.answers[event.stream_id].ended = True
            case h2.events.StreamReset():
                self.answers[event.stream_id].reset = event.error_code
            case h2.events.ConnectionTerminated():
                self.goaways.append(event.error_code)
            case h2.events.PingAckReceived():
                self.pongs += 1
            case h2.events.RemoteSettingsChanged():
                self.settled = True

    def until(self, condition):
        while not condition():
            self.receive()

    def sync(self):
        """Returns once the server has read all that was sent, and has said what it had to say about it."""
        for _ in range(2):
            wanted = self.pongs + 1
            self.h2.ping(bytes(8))
            self.flush()
            while self.pongs < wanted:
                self.receive()

    def open(self, path, changes=None):
        """Starts a request. A header that `changes` maps to None is left out."""
        headers = {
            ":method": "POST",
            ":scheme": "http",
            ":path": path,
            ":authority": "test",
            "te": "trailers",
            "content-type": "application/grpc",
        } | (changes or {})
        stream = self.h2.get_next_available_stream_id()
        self.h2.send_headers(stream, [pair for pair in headers.items() if pair[1] is not None])
        self.flush()
        return stream

    def send_some(self, stream, data, frame=16384, padding=None):
        """Sends what the window allows, and gives the rest."""
        overhead = 0 if padding is None else padding + 1
        data = memoryview(data)
        while data and (room := self.h2.local_flow_control_window(stream) - overhead) > 0:
            size = min(room, frame)
            self.h2.send_data(stream, bytes(data[:size]), pad_length=padding)
            self.flush()
            data = data[size:]
        return data

    def send(self, stream, data, end=False, **options):
        """Waits for the window as needed, and stops if the server answers."""
        while not self.answers[stream].over and (data := self.send_some(stream, data, **options)):
            self.receive()
        if end and not self.answers[stream].over:
            self.h2.end_stream(stream)
            self.flush()

    def answer(self, stream):
        self.until(lambda: self.answers[stream].over)
        return self.answers[stream]

    def call(self, path, data=b"", changes=None, **options):
        stream = self.open(path, changes)
        self.send(stream, data, end=True, **options)
        return self.answer(stream)

    def is_served(self):
        return self.call(STATUS, framed(b"")).status == (grpc.StatusCode.OK, None)
