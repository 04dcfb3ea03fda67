"""Arithmetic alone, on updates that are already in memory, timed in the CPU time of one thread."""

import importlib
import json
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.server.strategy.aggregate import aggregate, aggregate_inplace
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from ..lab import Lab
from ..updates import Array, Updates, error_in_ulps, weight
from ..workloads import SPARSITY

T = TypeVar("T")

_DENSE = {
    "f32": "FedAvg(f32, f64, dense)",
    "f64": "FedAvg(f64, f64, dense)",
    "f16": "FedAvg(f16, f64, dense)",
    "bf16": "FedAvg(bf16, f64, dense)",
    "int8": "FedAvg(i8, f32, f64, blocks)",
    "int4": "FedAvg(i4, f32, f64, blocks)",
}
_RIVALS = {
    "f32 into f64": _DENSE["f32"],
    "f32 into f32": "FedAvg(f32, f32, dense)",
    "f64 into f64": _DENSE["f64"],
}
_SPARSE = "FedAvg(f32, i32, f64, sparse)"
_MEAN = "Mean(f64, f32, dense)"
_BINNED = "FedAvg(f32, binned, dense)"
_COLLAPSE = "Collapse(binned, f64, dense)"
_INT4_BLOCK = 128  # as the clients send it
_DAEMON_BATCH = 4  # the updates of A that fit in the default --memory-budget


def _title(kernel: dict[str, Any]) -> str:
    return f"{kernel['name']} on {kernel['backend']} ({kernel['isa']})"


def _seconds(kernel: dict[str, Any]) -> list[float]:
    gigabytes = kernel["seconds"] * kernel["input_gb_per_second"]
    return [gigabytes / rate for rate in kernel["input_tries"]]


def _run_kernels(lab: Lab, updates: Updates, names: set[str], *options: str) -> Any:
    values, clients = updates.workload.values, updates.workload.clients
    work = [f"--values={values}", f"--updates={clients}", f"--sparsity={SPARSITY}"]
    wanted = ["--skip-reference", f"--filter={'|'.join(names)}"]
    return json.loads(lab.run("fedagg-bench-kernels", "--json", *work, *wanted, *options))


def _kernels(lab: Lab, updates: Updates) -> None:
    lab.run("fedagg", "kernels", "--self-test")
    names = {*_DENSE.values(), *_RIVALS.values(), _MEAN, _BINNED, _COLLAPSE}
    repeats = f"--repeats={lab.settings.repeats + 2}"
    report = _run_kernels(lab, updates, names - {_DENSE["int4"]}, repeats)
    int4 = _run_kernels(lab, updates, {_DENSE["int4"]}, repeats, f"--block={_INT4_BLOCK}")
    chosen = {kernel["name"]: kernel for kernel in report["kernels"] + int4["kernels"] if kernel["auto"]}

    lab.record(
        "memory.read", "reading memory, in the fastest of ten ways", "GB/s", report["memory_read_tries"]
    )
    for kind, name in _DENSE.items():
        kernel = chosen[name]
        traffic = [
            rate * kernel["traffic_to_read"] / kernel["input_to_read"] for rate in kernel["input_tries"]
        ]
        lab.record(f"fold.{kind}.input", f"{_title(kernel)}, updates only", "GB/s", kernel["input_tries"])
        lab.record(f"fold.{kind}.traffic", f"{_title(kernel)}, with the sum's traffic", "GB/s", traffic)
    for kind, name in _RIVALS.items():
        for kernel in (kernel for kernel in report["kernels"] if kernel["name"] == name):
            lab.record(
                f"backend.{kind}.{kernel['backend']}.{kernel['isa']}",
                _title(kernel),
                "GB/s",
                kernel["input_tries"],
            )

    def rates(kernels: dict[str, Any], *steps: str) -> list[float]:
        tries = zip(*(_seconds(kernels[step]) for step in steps), strict=False)
        return [_gigabytes(updates) / sum(seconds) for seconds in tries]

    # The peers' functions divide as well as add, so ours is charged for that too.
    lab.record("mean.fedagg", "fedagg's FedAvg and Mean kernels", "GB/s", rates(chosen, _DENSE["f32"], _MEAN))

    avx2 = {kernel["name"]: kernel for kernel in report["kernels"] if _is_simd_on_avx2(kernel)}
    if avx2:
        lab.record("fold.avx2", _title(avx2[_DENSE["f32"]]), "GB/s", rates(avx2, _DENSE["f32"]))
        binned = rates(avx2, _BINNED, _COLLAPSE)
        lab.record("fold.reproducible", f"{_title(avx2[_BINNED])}, and Collapse", "GB/s", binned)


def _is_simd_on_avx2(kernel: dict[str, Any]) -> bool:
    return (kernel["backend"], kernel["isa"]) == ("simd", "avx2")


def _daemon_batch(lab: Lab, updates: Updates) -> None:
    options = [f"--repeats={lab.settings.repeats + 2}", f"--batch={_DAEMON_BATCH}"]
    report = _run_kernels(lab, updates, {_DENSE["f32"]}, *options)
    (kernel,) = (kernel for kernel in report["kernels"] if kernel["auto"])
    what = f"{_title(kernel)}, {_DAEMON_BATCH} updates a pass, updates only"
    lab.record("fold.daemon.input", what, "GB/s", kernel["input_tries"])


def _gigabytes(updates: Updates) -> float:
    return updates.workload.clients * updates.workload.values * 4 / 1e9


def _million_entries(updates: Updates) -> float:
    return updates.workload.clients * (updates.workload.values // SPARSITY) / 1e6


def _timed(lab: Lab, work: Callable[[], T]) -> tuple[T, list[float]]:
    result, seconds = work(), []  # the first run warms the allocator up
    for _ in range(lab.settings.repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, seconds


def _scatter(lab: Lab, updates: Updates, *, shuffled: bool) -> None:
    """Both sides get indices in the same kind of order, and an f64 sum that is already in memory."""
    key, order = ("scatter.shuffled", "shuffled") if shuffled else ("scatter", "ascending")
    options = [f"--repeats={lab.settings.repeats}", *([] if shuffled else ["--ascending"])]
    (kernel,) = _run_kernels(lab, updates, {_SPARSE}, *options)["kernels"]
    rates = (_million_entries(updates) / taken for taken in _seconds(kernel))
    lab.record(f"{key}.fedagg", f"{_title(kernel)}, {order} indices", "M entries/s", rates)

    places = np.arange(updates.workload.values // SPARSITY)
    if shuffled:
        np.random.default_rng(1).shuffle(places)
    sent = [[part[places] for part in updates.sparse(1, client)] for client in updates.clients]
    total = np.zeros(updates.workload.values)

    def scatter() -> None:
        for client, (positions, deltas) in enumerate(sent):
            np.add.at(total, positions, np.multiply(deltas, weight(client), dtype=np.float64))

    _, seconds = _timed(lab, scatter)
    mean = total / (updates.total_weight * (1 + len(seconds)))
    lab.check(f"numpy.add.at, D, {order}", error_in_ulps(mean, updates.mean_delta(1)))
    rates = (_million_entries(updates) / taken for taken in seconds)
    lab.record(f"{key}.numpy", f"numpy.add.at into f64, {order} native indices", "M entries/s", rates)


class _Peers:
    """Each of their functions gets the updates in the form that it wants, made before the clock starts."""

    def __init__(self, lab: Lab, updates: Updates) -> None:
        self._lab, self._updates = lab, updates
        self._expected = updates.mean(1)
        # Copies, since windows that overlap would find each other in the cache.
        self._sent = [
            (updates.split(updates.flat(1, client).copy()), weight(client)) for client in updates.clients
        ]

    def _time(
        self, key: str, what: str, work: Callable[[], T], unpack: Callable[[T], Any] = lambda result: result
    ) -> None:
        result, seconds = _timed(self._lab, work)
        ulps = error_in_ulps(self._updates.join(unpack(result)), self._expected)
        self._lab.check(f"{what}, A", ulps, f32_terms=len(self._sent) + 1)
        self._lab.record(
            f"mean.{key}", what, "GB/s", (_gigabytes(self._updates) / taken for taken in seconds)
        )

    def flare(self, key: str, what: str, convert: Callable[[Array], Any]) -> None:
        module = importlib.import_module("nvflare.app_common.aggregators.weighted_aggregation_helper")
        sent = [
            ({name: convert(array) for name, array in arrays.items()}, count) for arrays, count in self._sent
        ]

        def fold() -> Any:
            helper = module.WeightedAggregationHelper()
            for client, (tensors, count) in enumerate(sent):
                helper.add(tensors, count, f"client-{client}", 1)
            return helper.get_result()

        self._time(f"flare.{key}", f"FLARE's WeightedAggregationHelper on {what}", fold)

    def flower_lists(self) -> None:
        results = [(list(arrays.values()), count) for arrays, count in self._sent]
        self._time("flower.aggregate", "Flower's aggregate", lambda: aggregate(results))

    def flower_in_place(self) -> None:
        results: list[Any] = [
            (None, FitRes(Status(Code.OK, ""), ndarrays_to_parameters(list(arrays.values())), count, {}))
            for arrays, count in self._sent
        ]
        self._time("flower.inplace", "Flower's aggregate_inplace", lambda: aggregate_inplace(results))

    def flower_records(self) -> None:
        records = [
            RecordDict(
                {
                    "arrays": ArrayRecord({name: FlowerArray(array) for name, array in arrays.items()}),
                    "metrics": MetricRecord({"weight": count}),
                }
            )
            for arrays, count in self._sent
        ]
        what = "Flower's aggregate_arrayrecords"
        self._time(
            "flower.records",
            what,
            lambda: aggregate_arrayrecords(records, "weight"),
            ArrayRecord.to_numpy_ndarrays,
        )


def measure(lab: Lab) -> None:
    lab.note(
        "method",
        "All are in one thread's CPU time. The kernels pass `fedagg kernels --self-test`, and fold A's "
        "values as one tensor, into an f64 sum that is already in memory. The peers sum in f32, tensor by "
        "tensor, and allocate their results. Flower's `aggregate_inplace` and `aggregate_arrayrecords` "
        "also decode what they are given. The sparse row has D's indices as D sends them, ascending; "
        "the same entries shuffled are measured too.",
    )
    updates = Updates.create(lab.folder(), lab.workload("A"), 1)
    _kernels(lab, updates)
    _daemon_batch(lab, updates)
    _scatter(lab, updates, shuffled=False)
    _scatter(lab, updates, shuffled=True)
    peers = _Peers(lab, updates)
    peers.flower_lists()
    peers.flower_in_place()
    peers.flower_records()
    peers.flare("numpy", "NumPy arrays", np.asarray)
    if lab.settings.torch:
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        peers.flare("torch", f"PyTorch {torch.__version__} tensors", torch.from_numpy)
    else:
        lab.note(
            "torch", "FLARE adds PyTorch tensors in place, which can be faster. `--torch` measures that too."
        )
