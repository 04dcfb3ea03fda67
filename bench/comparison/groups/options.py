"""The daemon against itself, with different options, under --durability round."""

from collections.abc import Mapping, Sequence

from ..figures import Spread
from ..lab import Lab
from .small import Race
from .transfers import generate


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


def accounting(lab: Lab) -> None:
    lab.note(
        "method",
        "Even the cheapest options keep each request's op stack, whose cost is therefore on both sides.",
    )
    _compare(lab, {"costed": [], "uncosted": ["--cost-accessors=none", "--cost-measurements=queue"]})


def threads(lab: Lab) -> None:
    lab.note(
        "method", "The generator needs cores too, so a machine with few has little left for a second thread."
    )
    _compare(lab, {"threads1": ["--threads=1"], "threads2": ["--threads=2"]})
