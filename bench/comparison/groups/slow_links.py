"""Workload F: many sites that upload slowly, all at once, to a daemon with its default options."""

from ..figures import Spread
from ..lab import Lab
from .transfers import generate

MEGABITS_PER_SECOND = 40


def measure(lab: Lab) -> None:
    lab.note(
        "method",
        f"Each upload passes through a relay that forwards 16 KiB at a time, at {MEGABITS_PER_SECOND} "
        "Mbit/s. The bare sinks are behind the same relay, and read with epoll into one 256 KiB buffer. The "
        "plain sinks wake for whatever arrives. The batching sink sets SO_RCVLOWAT to 256 KiB.",
    )
    options = [f"--throttle={MEGABITS_PER_SECOND}", "--durability=update"]
    for key, title, tls in [("F", "F", []), ("F.tls", "F over TLS", ["--tls"])]:
        report = generate(lab, title, lab.workload("F"), *options, *tls, rounds=min(lab.settings.repeats, 3))
        for name, stage in report["stages"].items():
            if name == "round" or name.endswith("_sink"):
                what = f"{title}, {stage['what']}"
                lab.record(f"{key}.{name}", what, "GB/s", Spread(**stage["gb_per_second"]))
                cpu = Spread(**stage["cpu_seconds_per_gb"])
                lab.record(f"{key}.{name}.cpu", f"{what}, server CPU", "s/GB", cpu)
        lab.record(f"{key}.memory", f"{title}, peak server memory", "MB", [report["peak_memory_bytes"] / 1e6])
