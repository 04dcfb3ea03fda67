"""How fast the Python client pushes, beside bare grpcio streaming the same bytes to the same daemon.

The ways take turns, so that a change in the machine's load falls on all alike. Each push is a round of its
own, and the next is not timed until that round is published.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import fedagg
import grpc
import numpy as np
from fedagg._wire import CHUNK_BYTES, SERVICE, pb
from numpy.typing import NDArray

Update: TypeAlias = dict[str, NDArray[np.float32]]

BASELINE = "bare grpcio"


def make_update(megabytes: float, tensors: int) -> Update:
    """Sizes spread over three orders of magnitude, as a convolutional network's are."""
    random = np.random.default_rng(0)
    shares = random.permutation(np.geomspace(1, 1000, tensors))
    sizes = shares / shares.sum() * megabytes * 1e6 / 4
    return {f"layer{i}.weight": random.random(int(size), np.float32) for i, size in enumerate(sizes)}


class Bare:
    """What a user of generated stubs would write, given the payload as one `bytes`. It sends no digest."""

    def __init__(self, address: str, update: Update) -> None:
        self._push: grpc.StreamStreamMultiCallable[bytes, bytes]
        self._push = grpc.insecure_channel(address).stream_stream(f"/{SERVICE}/Push")
        self._tensors = [pb.Tensor(name=name, dtype=pb.F32, shape=of.shape) for name, of in update.items()]
        self._payload = b"".join(array.tobytes() for array in update.values())

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, len(self._payload), CHUNK_BYTES):
            yield pb.PushRequest(chunk=self._payload[start : start + CHUNK_BYTES]).SerializeToString()

    def push(self, round: int, chunks: Iterable[bytes]) -> None:
        def requests() -> Iterator[bytes]:
            header = pb.PushHeader(client="bare", round=round, weight=1, tensors=self._tensors)
            yield pb.PushRequest(header=header).SerializeToString()
            yield from chunks

        *_, answer = map(pb.PushResponse.FromString, self._push(requests()))
        if answer.receipt.payload_bytes != len(self._payload):
            raise RuntimeError(f"the bare push failed: {answer}")


def measure(address: str, update: Update, repeats: int) -> dict[str, list[float]]:
    """The seconds that each way took, after one turn to warm up."""
    bare = Bare(address, update)
    serialized = list(bare.chunks())
    with fedagg.Client(address, "python", progress=False) as client:
        ways: dict[str, Callable[[fedagg.Task], object]] = {
            BASELINE: lambda task: bare.push(task.round, bare.chunks()),
            "bare grpcio, serialized beforehand": lambda task: bare.push(task.round, serialized),
            "client.push": lambda task: client.push(update, weight=1, round=task.round),
            "task.push": lambda task: task.push(update, weight=1),
        }
        seconds: dict[str, list[float]] = {name: [] for name in ways}
        tasks, loaded = client.rounds(), {name: np.empty_like(array) for name, array in update.items()}
        for name in [*ways] * (1 + repeats):
            task = next(tasks)
            task.load_into(loaded)
            for array in update.values():  # as training would; the client looks for a model that is unchanged
                array[0] += 1
            began = time.perf_counter()
            ways[name](task)
            seconds[name].append(time.perf_counter() - began)
    return {name: times[1:] for name, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--megabytes", type=float, default=102, help="the size of an update")
    parser.add_argument("--tensors", type=int, default=161, help="the tensors in it")
    parser.add_argument("--repeats", type=int, default=9, help="timed pushes for each way")
    parser.add_argument("--durability", default="round", help="the daemon's; `update` times its disk too")
    options = parser.parse_args()

    update = make_update(options.megabytes, options.tensors)
    size = sum(array.nbytes for array in update.values())
    with fedagg.Server(update, durability=options.durability, keep_versions=1) as server:
        seconds = measure(server.address, update, options.repeats)

    print(f"{size / 1e6:.0f} MB in {len(update)} tensors, --durability {options.durability}")
    print(f"{'':36}{'median GB/s':>12}{'best GB/s':>12}{'of bare':>10}")
    for name, times in seconds.items():
        median = statistics.median(times)
        ratio = statistics.median(seconds[BASELINE]) / median
        print(f"{name:36}{size / median / 1e9:12.2f}{size / min(times) / 1e9:12.2f}{ratio:10.2f}")


if __name__ == "__main__":
    main()
