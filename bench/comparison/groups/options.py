"""What the daemon's accounting costs and its threads gain, under --durability round."""

import math
from collections.abc import Mapping, Sequence

from ..figures import Spread
from ..lab import Lab
from .small import Race
from .transfers import generate

_SMALLEST_FRAME = 16 << 10


def _compare(lab: Lab, variants: Mapping[str, Sequence[str]]) -> None:
    titles = {key: " ".join(options) or "the defaults" for key, options in variants.items()}
    with Race(lab, 3 * lab.settings.repeats) as race:
        for key, options in variants.items():
            race.add_daemon(f"{key}.C", f"C with {titles[key]}", ["--durability=round", *options])
        race.run()
    for key, options in variants.items():
        title = f"A with {titles[key]}"
        stage = generate(lab, title, lab.workload("A"), "--", *options)["stages"]["round"]
        lab.record(f"{key}.A.round", f"{title}, {stage['what']}", "GB/s", Spread(**stage["gb_per_second"]))
        lab.record(f"{key}.A.cpu", f"{title}, server CPU", "s/GB", Spread(**stage["cpu_seconds_per_gb"]))


def _replay(lab: Lab, payload_bytes: int) -> float:
    """CPU microseconds for the accounting calls of one push."""
    pieces = math.ceil(payload_bytes / _SMALLEST_FRAME)
    pushes = max(100, 100_000 // pieces)
    return float(lab.run("fedagg-bench-accounting", f"--pieces={pieces}", f"--pushes={pushes}"))


def accounting(lab: Lab) -> None:
    lab.note(
        "method",
        "Two daemons' CPU times differ by more than 2% for no reason, so the accounting calls of a push are "
        "timed alone, in a loop, and set against all the CPU that the daemon uses for a push. A payload is "
        "taken to come in HTTP/2's smallest frames, which overstates the cost. The loop has warm caches and "
        "no other thread to contend with, which understates it.",
    )
    large, small = lab.workload("A"), lab.workload("C")
    with Race(lab, 2 * lab.settings.repeats) as race:
        race.add_daemon("costed.C", "C (round)", ["--durability=round"])
        race.run()
    samples = [_replay(lab, 4 * small.values) for _ in range(2 * lab.settings.repeats)]
    lab.record("accounting.C", "the accounting calls of a push of C", "µs/update", samples)

    stage = generate(lab, "A (round)", large)["stages"]["round"]
    lab.record("costed.A.cpu", "A (round), server CPU", "s/GB", Spread(**stage["cpu_seconds_per_gb"]))
    size = 4 * large.values
    samples = [_replay(lab, size) * 1e3 / size for _ in range(2 * lab.settings.repeats)]
    lab.record("accounting.A", "the accounting calls of a push of A", "s/GB", samples)


def threads(lab: Lab) -> None:
    lab.note(
        "method", "The generator needs cores too, so a machine with few has little left for a second thread."
    )
    _compare(lab, {"threads1": ["--threads=1"], "threads2": ["--threads=2"]})
