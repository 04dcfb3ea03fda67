"""The robust rules, beside Flower's functions for them, in the CPU time of one thread."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from flwr.server.strategy.aggregate import aggregate_krum, aggregate_median, aggregate_trimmed_avg
from safetensors import safe_open
from safetensors.numpy import load_file

from ..lab import Lab
from ..updates import Array, Updates, error_in_ulps
from ..workloads import Workload

Results = list[tuple[list[Array], int]]

_CROWDS = {100: 250_000, 1000: 25_000}  # clients, and the values in their model
_FEWEST = 5  # that Krum accepts, which is more than --quick has
_PATIENCE = 3  # seconds, after which a function of Flower's is not timed again
_FLOWER: dict[str, tuple[str, Callable[[Results], list[Array]]]] = {
    "median": ("aggregate_median", aggregate_median),
    "trimmed-mean": ("aggregate_trimmed_avg", lambda results: aggregate_trimmed_avg(results, 0.2)),
    "krum": ("aggregate_krum", lambda results: aggregate_krum(results, num_malicious=1, to_keep=0)),
}


def _spread_apart(updates: Updates) -> list[Array]:
    """Each client's values have a spread of their own, or Krum's choice would hang on Flower's rounding."""
    spreads = np.random.default_rng(1).permutation(
        np.linspace(0.5, 1, len(updates.clients), dtype=np.float32)
    )
    return [1.5 + (updates.flat(1, client) - 1.5) * spreads[client] for client in updates.clients]


class _Round:
    def __init__(self, lab: Lab, key: str, title: str, workload: Workload, folder: Path) -> None:
        self._lab, self._key, self._title, self._folder = lab, key, title, folder
        self._updates = Updates.create(lab.folder(), workload, 1)
        self._gigabytes = workload.clients * workload.values * 4 / 1e9
        self._model = lab.shapes_file(workload)
        with safe_open(self._model, "numpy") as file:
            names = file.offset_keys()  # the order of a payload
        self._results: Results = []
        for number, flat in enumerate(_spread_apart(self._updates), start=1):
            tensors = self._updates.split(flat)
            self._results.append((list(tensors.values()), 1))
            with (folder / f"{number}.payload").open("wb") as payload:
                payload.writelines(tensors[name].data for name in names)

    def _record(self, rule: str, side: str, what: str, seconds: list[float]) -> None:
        rates = (self._gigabytes / taken for taken in seconds)
        self._lab.record(f"{rule}.{self._key}.{side}", f"{what}, {self._title}", "GB/s", rates)

    def ours(self, rule: str) -> Array:
        output = self._lab.run(
            *("fedagg-bench-rules", self._folder, self._lab.settings.repeats + 2, f"--model={self._model}"),
            *(f"--aggregator={rule}", f"--clients-per-round={len(self._results)}", "--threads=1"),
        )
        self._record(rule, "fedagg", f"fedagg's {rule}", list(map(float, output.split())))
        return self._updates.join(load_file(self._folder / "result.safetensors"))

    def flower(self, rule: str) -> Array:
        name, function = _FLOWER[rule]
        seconds: list[float] = []
        while len(seconds) < self._lab.settings.repeats and sum(seconds) < _PATIENCE:
            start = time.thread_time()
            result = function(self._results)
            seconds.append(time.thread_time() - start)
        self._record(rule, "flower", f"Flower's {name}", seconds)
        return self._updates.join(result)

    def compare(self) -> None:
        for rule in _FLOWER:
            ulps = error_in_ulps(self.flower(rule), self.ours(rule))
            terms = len(self._results) if rule == "trimmed-mean" else 0
            self._lab.check(f"Flower's {rule} against ours, {self._title}", ulps, f32_terms=terms)


def measure(lab: Lab) -> None:
    lab.note(
        "method",
        "Ours is the daemon's own close of a round: it reads the updates from their files, which are in the "
        "page cache, and writes the new model's values. Flower's functions get arrays in memory, and are "
        f"timed again only until they have had {_PATIENCE} s. Each pair of results must agree.",
    )
    large = lab.workload("A")
    rounds = {"A": ("A", replace(large, clients=max(large.clients, _FEWEST)))}
    for clients, values in _CROWDS.items():
        crowd = Workload(clients, {"values": (values,)})
        crowd = crowd.shrunk(clients // 10, 16) if lab.settings.quick else crowd
        rounds[str(clients)] = f"{crowd.clients:,} updates of {crowd.values:,} values", crowd
    for key, (title, workload) in rounds.items():
        with tempfile.TemporaryDirectory(dir=lab.scratch) as folder:
            _Round(lab, key, title, workload, Path(folder)).compare()
