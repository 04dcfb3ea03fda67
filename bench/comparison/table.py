"""The rows of the comparison. Each is a ratio of two figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from .figures import Figure, Spread


@dataclass(frozen=True)
class Row:
    """`top` and `bottom` are patterns for figures' keys. Where several match, the best one counts."""

    label: str
    top: str
    bottom: str
    target: float | None = None
    at_most: bool = False


@dataclass(frozen=True)
class Outcome:
    row: Row
    top: Figure | None
    bottom: Figure | None

    @property
    def ratio(self) -> Spread | None:
        if self.top is None or self.bottom is None or self.bottom.spread.least <= 0:
            return None
        return self.top.spread.over(self.bottom.spread)

    def reaches(self, value: float) -> bool:
        target = self.row.target
        return target is None or (value <= target if self.row.at_most else value >= target)

    @property
    def met(self) -> bool:
        return self.ratio is not None and self.reaches(self.ratio.median)

    @property
    def close(self) -> bool:
        """Whether the target lies within the spread."""
        return self.ratio is not None and self.reaches(self.ratio.least) != self.reaches(self.ratio.most)


def best(pattern: str, figures: Mapping[str, Figure]) -> Figure | None:
    matching = [figure for key, figure in figures.items() if fnmatchcase(key, pattern)]
    return max(matching, key=lambda figure: figure.merit, default=None)


def judge(row: Row, figures: Mapping[str, Figure]) -> Outcome:
    return Outcome(row, best(row.top, figures), best(row.bottom, figures))


# fmt: off
TARGETS = [
    Row("Dense f32 fold in the daemon's batches, to the memory read rate", "fold.daemon.input", "memory.read",
        0.8),
    Row("Fold and mean of A, to FLARE's helper", "mean.fedagg", "mean.flare.*", 2.5),
    Row("Fold and mean of A, to Flower's fastest", "mean.fedagg", "mean.flower.*", 5),
    *(Row(f"Dense {kind} fold's traffic, to the memory read rate", f"fold.{kind}.traffic", "memory.read", 0.6)
      for kind in ("f64", "f16", "bf16", "int8", "int4")),
    Row("Time of a reproducible fold, to the default's, on AVX2", "fold.avx2", "fold.reproducible", 3,
        at_most=True),
    Row("Sparse fold (D), to numpy.add.at", "scatter.fedagg", "scatter.numpy", 3),
    Row("Median of A, to Flower's", "median.A.fedagg", "median.A.flower", 25),
    Row("Trimmed mean of A, to Flower's", "trimmed-mean.A.fedagg", "trimmed-mean.A.flower", 25),
    Row("Krum of A, to Flower's aggregate_krum", "krum.A.fedagg", "krum.A.flower", 8),
    Row("Ingest of A (round), to a bare TCP sink", "A.round.push", "A.round.tcp_sink", 0.7),
    Row("Ingest of A (round) over TLS, to a bare OpenSSL sink", "A.tls.push", "A.tls.tls_sink", 0.7),
    Row("Ingest of B (round), to a bare TCP sink", "B.push", "B.tcp_sink", 0.6),
    Row("Server CPU for a round of F, to a bare TCP sink's", "F.round.cpu", "F.tcp_sink.cpu", 2.3,
        at_most=True),
    Row("Downloads of A, to a bare TCP source", "A.round.pull", "A.round.tcp_source", 0.8),
    Row("Flower's server CPU for A, to ours (round)", "flower.*.first.cpu",
        "python.round.first.cpu", 15),
    Row("Flower's server CPU for A, to ours (update)", "flower.*.first.cpu",
        "python.update.first.cpu", 18),
    Row("Flower's wall time for A, to ours (update)", "flower.*.first.wall",
        "python.update.first.wall", 8),
    Row("Flower's wall time for A, to ours (round)", "flower.*.first.wall", "python.round.first.wall", 12),
    Row("Flower's peak server memory on A, to ours in 128 MiB", "flower.*.first.memory",
        "python.limited.first.memory", 35),
    Row("Server CPU for A in 128 MiB, to the default's", "python.limited.first.cpu",
        "python.update.first.cpu", 2, at_most=True),
    Row("A round of a large model, to the disk's own time", "large.fedavg.wall", "large.disk", 1.5,
        at_most=True),
    Row("Flower's peak server memory on A, to ours (update)", "flower.*.first.memory",
        "python.update.first.memory", 8),
    Row("Updates a second on C (round), to grpcio discarding them", "C.round.rate", "C.discard.*.rate", 8),
    Row("Throughput on E, to the same bytes in one tensor", "E.round", "flat.round", 0.8),
    Row("Last update of A to the new model, to one memcpy", "unsynced.publish", "unsynced.memcpy", 5,
        at_most=True),
    Row("Cost accounting on A, to the server's CPU", "accounting.A", "costed.A.cpu", 0.02, at_most=True),
    Row("Cost accounting on C, to the server's CPU", "accounting.C", "costed.C.cpu", 0.02, at_most=True),
    *(Row(f"Server CPU, {which} secure round{case}, to a plain one's", f"secure.{key}.{which}.cpu",
          f"secure.plain.{which}.cpu", target, at_most=True)
      for key, case, target in [("whole", "", 2), ("dropouts", " (dropouts)", 3)]
      for which in ("first", "second")),
    Row("A site's bytes in a secure round, to 4 a value", "secure.sent", "secure.words", 1.01, at_most=True),
    Row("Wall time of Flower's SecAgg+, to our secure round's", "secaggplus.first.wall",
        "secure.small.first.wall", 5),
    *(Row(f"CPU of three replicas and etcd, to one daemon's ({kind})", f"cluster.{kind}.cpu",
          f"cluster.{kind}.alone", 1.5, at_most=True) for kind in ("update", "round", "all at once")),
]

OTHERS = [
    Row("Dense f32 fold in batches of eight, to the memory read rate", "fold.f32.input", "memory.read"),
    *(Row(f"SIMD to BLAS, {kind}", f"backend.{kind}.simd.*", f"backend.{kind}.blas.*")
      for kind in ("f32 into f64", "f32 into f32", "f64 into f64")),
    *(Row(f"{rule} of {clients:,} small updates, to Flower's", f"{rule}.{clients}.fedagg",
          f"{rule}.{clients}.flower")
      for clients in (100, 1000) for rule in ("median", "trimmed-mean", "krum")),
    Row("Ingest, fold and publication of A (round), to a bare TCP sink", "A.round.round", "A.round.tcp_sink"),
    Row("Ingest, fold and publication over TLS, to a bare OpenSSL sink", "A.tls.round", "A.tls.tls_sink"),
    Row("Ingest of A (update), to a plain write and sync", "A.update.push", "A.update.disk"),
    Row("Server CPU for a round of F over TLS, to a bare OpenSSL sink's", "F.tls.round.cpu",
        "F.tls.tls_sink.cpu"),
    Row("Downloads of B, to a bare TCP source", "B.pull", "B.tcp_source"),
    Row("Downloads of E, to the same bytes in one tensor", "E.pull", "flat.pull"),
    Row("Updates a second on C (update), to grpcio discarding them", "C.update.rate", "C.discard.*.rate"),
    Row("Wall time of a round of A, to one of D (round)", "python.round.wall", "python.sparse.wall"),
    *(Row(f"FLARE's {what} for A, to ours (update)", f"flare.first.{key}", f"python.update.first.{key}")
      for key, what in [("wall", "wall time"), ("cpu", "server CPU"), ("memory", "peak server memory")]),
    Row("Flower's peak server memory on A, to ours (round)", "flower.*.first.memory",
        "python.round.first.memory"),
    Row("Last update of A to the synced model, to one memcpy", "A.round.publish", "A.round.memcpy"),
    Row("A small request's p99 under A, to that beside a bare sink", "probed.status_p99",
        "probed.status_p99_beside_sink"),
    Row("Wall time of a secure round of A, to a plain one's", "secure.whole.first.wall",
        "secure.plain.first.wall"),
    Row("Server CPU of Flower's SecAgg+, to our secure round's", "secaggplus.first.cpu",
        "secure.small.first.cpu"),
    Row("Throughput on A, two threads to one", "threads2.A.round", "threads1.A.round"),
    Row("Updates a second on C, two threads to one", "threads2.C.rate", "threads1.C.rate"),
]
# fmt: on
