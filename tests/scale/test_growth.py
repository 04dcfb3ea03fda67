"""Very large models, and how the daemon's work grows."""

import concurrent.futures
import math
import time

import numpy as np
import pytest

from tests.harness import DTYPES, pb

from . import gauges
from .models import assert_published, crowd_for, patterned, write_zeros
from .sizes import MIB, full_only, size

pytestmark = pytest.mark.release

PERIOD = 251  # a prime, so that a wrapped offset lands on other values


class Ramp:
    """An endless payload of whole numbers, which is never all in memory."""

    def __init__(self, dtype, shift):
        period = (np.arange(PERIOD) - PERIOD // 2 + shift).astype(dtype).tobytes()
        self._period, self._bytes = len(period), period * (MIB // len(period) + 2)

    def at(self, offset, length):
        return self._bytes[offset % self._period :][:length]


def ramp_messages(name, tensors, ramp, payload_bytes):
    yield pb.PushRequest(header=pb.PushHeader(client=name, weight=1, tensors=tensors))
    for offset in range(0, payload_bytes, MIB):
        yield pb.PushRequest(chunk=ramp.at(offset, min(MIB, payload_bytes - offset)))


def slowest_answer_until(server, done):
    """The longest that /healthz, /status or GetStatus took, in seconds."""
    slowest = 0
    while not done():
        for path in "/healthz", "/status":
            started = time.monotonic()
            assert server.get(path).status == 200
            slowest = max(slowest, time.monotonic() - started)
        started = time.monotonic()
        server.client.status()
        slowest = max(slowest, time.monotonic() - started)
        time.sleep(0.02)
    return slowest


def play_ramps(server, dtype, elements):
    tensors = [pb.Tensor(name=name, dtype=dtype, shape=[count]) for name, count in elements.items()]
    payload_bytes = DTYPES[dtype].itemsize * sum(elements.values())
    for shift in -1, 1:
        server.client.send(
            ramp_messages(f"{shift}", tensors, Ramp(DTYPES[dtype], shift), payload_bytes), timeout=1200
        )
    mean, offset = Ramp(DTYPES[dtype], 0), 0
    for response in server.client.start_pull(1, timeout=1200):
        chunk = response.chunk
        same = chunk == mean.at(offset, len(chunk))  # too long for pytest to explain
        assert same, f"wrong within the chunk at byte {offset}"
        offset += len(chunk)
    assert offset == payload_bytes


def available_memory():
    with open("/proc/meminfo") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith("MemAvailable"))


@pytest.mark.parametrize(
    ("dtype", "elements", "options"),
    [
        ("F64", {"a": size(2**22, 2**28) + 1, "b": size(2**22, 2**28), "c": 1000}, {}),
        # Sums in f64 would take 16 GiB. These whole numbers are exact in f32 too.
        pytest.param("F16", {"a": 2**31 + 8, "b": 1000}, {"accumulate": "f32"}, marks=full_only),
    ],
    ids=["default settings", "over 2^31 elements"],
)
def test_a_huge_model_makes_the_round_trip_while_status_answers(daemon, tmp_path, dtype, elements, options):
    """At full size each model is over 4 GiB, with a tensor of over 2 GiB."""
    needed = sum(elements.values()) * {"F64": 16, "F16": 6}[dtype] + 1024 * MIB
    if available_memory() < needed:
        pytest.skip(f"needs {needed // MIB} MiB of free memory")
    model = write_zeros(tmp_path / "model.safetensors", dtype, elements)
    server = daemon(model, clients_per_round=2, **options)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        played = pool.submit(play_ramps, server, dtype, elements)
        slowest = slowest_answer_until(server, played.done)
        played.result()
    print(f"figure: the slowest answer about health or status took {slowest * 1000:.0f} ms")
    gauges.assert_within_plan(server)


def cost_of(daemon, clients, tensors, values):
    server = daemon(patterned(values, 0, tensors), clients_per_round=clients, durability="round")
    idle = gauges.cpu_seconds(server)
    crowd_for(server, values, tensors, per_header=500).run(clients, at_once=16)
    assert_published(server, values, tensors)
    cost = gauges.cpu_seconds(server) - idle, gauges.peak_memory(server)
    server.stop()
    return cost


@full_only
@pytest.mark.parametrize(
    ("what", "usual"),
    [
        ("clients", {"clients": 100, "tensors": 160, "values": 1_000_000}),
        ("tensors", {"clients": 64, "tensors": 5000, "values": 200_000}),
        ("values", {"clients": 16, "tensors": 160, "values": 10_000_000}),
    ],
    ids=["clients", "tensors", "values"],
)
def test_ten_times_the_work_costs_no_more_than_linearly(daemon, what, usual):
    cpu, peak = cost_of(daemon, **usual)
    more_cpu, higher_peak = cost_of(daemon, **usual | {what: 10 * usual[what]})
    print(f"figure: 10 times the {what} take {more_cpu / cpu:.1f} times the CPU, {more_cpu:.2f} s")
    print(f"figure: 10 times the {what} take {higher_peak / peak:.1f} times the memory")
    assert higher_peak <= 10 * peak
    assert math.log10(more_cpu / cpu) < 1.5  # nearer to linear than to quadratic; caches blur anything finer
