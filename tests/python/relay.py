"""A loopback relay between a client and the daemon, which counts bytes and breaks connections on cue."""

import contextlib
import socket
import threading

UP, DOWN = "up", "down"


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Relay(contextlib.AbstractContextManager):
    def __init__(self, target):
        self.aim_at(target)
        self.bytes = {UP: 0, DOWN: 0}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._links = []
        self._swallowed = set()
        self._cues = []
        self._pumps = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __exit__(self, *_):
        _shut(self._listener)
        self._acceptor.join()
        self.cut()
        for pump in self._pumps:
            pump.join()
        for each in [self._listener, *(end for link in self._links for end in link)]:
            each.close()

    @property
    def connections(self):
        return len(self._links)

    @property
    def has_cues_left(self):
        return bool(self._cues)

    def aim_at(self, target):
        host, port = target.rsplit(":", 1)
        self._target = host, int(port)

    def cut(self):
        for link in self._links:
            _shut(*link)

    def swallow(self):
        """The present connections stay open but pass nothing, as when a NAT forgets them."""
        self._swallowed.update(self._links)

    def cut_after(self, direction, count, first=lambda: None):
        """Calls `first` and cuts the connection, when that many more bytes have gone that way."""
        limit = self.bytes[direction] + count
        self._cues.append((direction, lambda data: self.bytes[direction] + len(data) > limit, first))

    def cut_at(self, direction, marker, first=lambda: None):
        """The same, in place of passing on `marker`."""
        self._cues.append((direction, lambda data: marker in data, first))

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.socket()
                far.connect_ex(self._target)  # if it fails, the pumps close both ends
                for end in near, far:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._links.append((near, far))
                for direction in UP, DOWN:
                    self._pumps.append(threading.Thread(target=self._pump, args=((near, far), direction)))
                    self._pumps[-1].start()

    def _pump(self, link, direction):
        source, sink = link if direction == UP else reversed(link)
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self._is_cue(direction, data):
                if link not in self._swallowed:
                    self.bytes[direction] += len(data)
                    sink.sendall(data)
        _shut(*link)

    def _is_cue(self, direction, data):
        if not self._cues or self._cues[0][0] != direction or not self._cues[0][1](data):
            return False
        self._cues.pop(0)[2]()
        return True
