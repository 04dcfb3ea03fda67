"""Large updates from the C generator, which alternates the daemon's rounds with bare TCP."""

import json
from pathlib import Path
from typing import Any

from ..figures import Spread
from ..lab import Lab
from ..workloads import Workload


def generate(
    lab: Lab, title: str, of: Workload, *options: str, rounds: int | None = None, folder: Path | None = None
) -> dict[str, Any]:
    """The generator's report, once the mean that the daemon published has proved right."""
    work = [
        f"--model={lab.shapes_file(of)}",
        f"--clients={of.clients}",
        f"--rounds={rounds or lab.settings.repeats}",
    ]
    report: dict[str, Any] = json.loads(
        lab.run("fedagg-bench-ingest", "--json", f"--folder={folder or lab.scratch}", *work, *options)
    )
    lab.check(f"fedagg, {title}", report["mean_error_ulps"])
    return report


def _record_stages(lab: Lab, key: str, title: str, report: dict[str, Any]) -> None:
    for name, stage in report["stages"].items():
        what = f"{title}, {stage['what']}"
        lab.record(f"{key}.{name}", what, "GB/s", Spread(**stage["gb_per_second"]))
        lab.record(f"{key}.{name}.cpu", f"{what}, server CPU", "s/GB", Spread(**stage["cpu_seconds_per_gb"]))
    lab.record(f"{key}.memory", f"{title}, peak server memory", "MB", [report["peak_memory_bytes"] / 1e6])


def _record_delays(lab: Lab, key: str, title: str, report: dict[str, Any]) -> None:
    for name, delay in report["delays"].items():
        lab.record(f"{key}.{name}", f"{title}, {delay['what']}", "ms", Spread(**delay["milliseconds"]))


def ingest(lab: Lab) -> None:
    for durability in ("round", "update"):
        title = f"A ({durability})"
        report = generate(lab, title, lab.workload("A"), f"--durability={durability}")
        _record_stages(lab, f"A.{durability}", title, report)
        _record_delays(lab, f"A.{durability}", title, report)


def tls(lab: Lab) -> None:
    lab.note(
        "method",
        "Each client has its own certificate. The bare sink and its senders take their TLS settings from the "
        "transport, so both sides use the same cipher, and they read and write 256 KiB at a time.",
    )
    title = "A (round) over TLS"
    _record_stages(lab, "A.tls", title, generate(lab, title, lab.workload("A"), "--tls"))


def latency(lab: Lab) -> None:
    lab.note(
        "method",
        "To leave the sync out, the state directory is put in /dev/shm. A status request falls due every "
        "millisecond, and its time includes the asking thread's own wait for a core, as it does beside the "
        "bare sink.",
    )
    title = "A (round) with no sync"
    report = generate(lab, title, lab.workload("A"), "--", "--keep-versions=2", folder=lab.in_memory)
    _record_delays(lab, "unsynced", title, report)
    title = "A (round) with a probe"
    _record_delays(lab, "probed", title, generate(lab, title, lab.workload("A"), "--probe"))


def shapes(lab: Lab) -> None:
    lab.note(
        "B", "B is not run through Flower, whose arrays are NumPy's own types, among which there is no bf16."
    )
    many = lab.workload("E")
    for key, title, of in [("E", "E (round)", many), ("flat", "E in one tensor (round)", many.flattened())]:
        _record_stages(lab, key, title, generate(lab, title, of, rounds=2 * lab.settings.repeats + 1))
    _record_stages(lab, "B", "B (round)", generate(lab, "B (round)", lab.workload("B")))
