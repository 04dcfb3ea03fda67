"""fedagg's Python clients, of whom the last few may drop out. Usage: FOLDER ADDRESS DROPOUTS GO

They print a line when they have loaded, and connect once the file GO exists. After each push, a client that
stays adds a line to GO.sent, with the bytes that it has sent in that round.
"""

import contextlib
import os
import socket
import stat
import struct
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import fedagg
from fedagg._secure.attempt import Attempt

from ..updates import Updates, weight
from .crowd import await_file, run_crowd

_BYTES_ACKED = struct.Struct("=120xQ")  # within Linux's struct tcp_info


def _bytes_sent() -> int:
    """On this process's open TCP connections, so with all of gRPC's and HTTP/2's framing."""
    total = 0
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # it has closed, or is not TCP
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
                    info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
                    total += _BYTES_ACKED.unpack(info)[0]
    return total


def _take_part(updates: Updates, address: str, survivors: int, report: Path, number: int) -> None:
    if number >= survivors:
        # It leaves once its shares are out and before its upload, which costs the server the most.
        mock.patch.object(Attempt, "masks", side_effect=fedagg.Refused("it drops out", "left_out")).start()
    sent = 0
    with fedagg.Client(address, f"client-{number}", patience=30) as client:
        for task in client.rounds():
            assert len(list(task.model.values())) == len(updates.workload.shapes)
            task.push(updates.dense(task.round, number), weight=weight(number))
            before, sent = sent, _bytes_sent()
            if number < survivors:
                with report.open("a") as file:
                    print(sent - before, file=file)


def main(folder: str, address: str, dropouts: str, go: str) -> None:
    updates = Updates(Path(folder))
    print("loaded", flush=True)
    await_file(Path(go))
    survivors = len(updates.clients) - int(dropouts)
    run_crowd(partial(_take_part, updates, address, survivors, Path(f"{go}.sent")), updates.clients)


if __name__ == "__main__":
    main(*sys.argv[1:])
