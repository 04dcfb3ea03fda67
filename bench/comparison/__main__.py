"""The command line."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from . import plot, report
from .figures import Results, save
from .groups import GROUPS
from .lab import Settings
from .processes import proc_bytes, proc_field
from .supervisor import supervise

_ROOT = Path(__file__).resolve().parents[2]
_REPEATS = 3
_ABOUT = """\
Measures fedagg beside Flower, NVIDIA FLARE and the hardware, and writes results.md,
results.json and results.png. A group that is measured again replaces its own results,
and leaves the rest. It needs a quiet machine with about 20 GB of memory, and exits
with 1 if a group fails."""


def _group_names(text: str) -> list[str]:
    names = text.split(",")
    if unknown := [name for name in names if name not in GROUPS]:
        raise argparse.ArgumentTypeError(f"there is no group {unknown[0]!r}; there are {', '.join(GROUPS)}")
    return names


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description=_ABOUT,
        epilog="groups:\n" + "\n".join(f"  {name:<12}{group.about}" for name, group in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--only", type=_group_names, default=list(GROUPS), metavar="GROUP,...", help="measure just these")
    add("--skip", type=_group_names, default=[], metavar="GROUP,...", help="leave these out")
    add("--report", action="store_true", help="measure nothing, and write the table and the plot again")
    add("--quick", action="store_true", help="a check that all works, on small workloads and in under 2 GB")
    add("--repeats", type=int, default=_REPEATS, metavar="N", help="samples of the longer measurements (3)")
    add("--time-limit", type=float, metavar="SECONDS", help="for each group, in place of its own")
    add("--torch", action="store_true", help="install PyTorch (gigabytes), with which FLARE folds in place")
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="also holds the daemon's state, so its disk is measured (build/compare, or build/compare-quick)",
    )
    options = parser.parse_args()
    if not 1 <= options.repeats <= 30:
        parser.error(f"--repeats: expected a number from 1 to 30, got {options.repeats}")
    options.output = (
        options.output or _ROOT / "build" / ("compare-quick" if options.quick else "compare")
    ).resolve()
    return options


def _setting(quick: bool) -> dict[str, str]:
    processor = proc_field("/proc/cpuinfo", "model name") or platform.machine()
    return {
        "Scale": "Scaled down by --quick, so the figures mean nothing" if quick else "Full workloads",
        "Processor": f"{processor}, {len(os.sched_getaffinity(0))} CPUs",
        "Memory": f"{proc_bytes('/proc/meminfo', 'MemTotal') / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}",
        "Python": platform.python_version(),
        **{package: version(package) for package in ("flwr", "nvflare", "numpy", "grpcio")},
    }


def _first_line(*command: str | Path) -> str:
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=30).partition(
            "\n"
        )[0]
    except (OSError, subprocess.SubprocessError):
        return "unknown"


def _provenance(settings: Settings) -> str:
    daemon = _first_line(settings.build / "fedagg", "--version")
    commit = _first_line("git", "-C", _ROOT, "describe", "--always", "--dirty")
    return (
        f"Measured on {time.strftime('%Y-%m-%d at %H:%M UTC', time.gmtime())} with {daemon} "
        f"(commit {commit}) and --repeats {settings.repeats}"
    )


def _measure(options: argparse.Namespace, results: Results, stored: Path) -> bool:
    build = Path(os.environ.get("FEDAGG_BUILD") or _ROOT / "build").resolve()
    settings = Settings(build, options.repeats, options.quick, options.torch)
    sound = True
    for name in (name for name in options.only if name not in options.skip):
        group = GROUPS[name]
        limit = options.time_limit or group.time_limit * max(1, options.repeats / _REPEATS)
        print(f"==> Measuring {name}, for at most {limit:.0f} s: {group.about}", file=sys.stderr)
        logs = options.output / "group-logs" / name
        findings = results.groups[name] = supervise(group.entry, settings, logs, limit)
        findings.provenance = _provenance(settings)
        save(results, stored)
        ending = f", and did not finish: {findings.failure}; see {logs}" if findings.failure else ""
        print(f"==> It took {findings.seconds:.0f} s{ending}", file=sys.stderr)
        sound &= not findings.failure or (group.slow and findings.seconds >= limit)
    return sound


def main() -> int:
    options = _parse()
    stored = options.output / "results.json"
    setting = _setting(options.quick)
    results = Results.load(stored) if stored.exists() else Results(setting)
    if options.report and not results.groups:
        sys.exit(f"compare: there are no results in {options.output}")
    if not options.report and (
        changed := [key for key in setting if results.setting.get(key) != setting[key]]
    ):
        sys.exit(
            f"compare: {stored} differs from this run in {', '.join(changed)}; remove it, or give --output"
        )

    options.output.mkdir(parents=True, exist_ok=True)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        status = 0 if options.report or _measure(options, results, stored) else 1
    except KeyboardInterrupt:
        status = 130
    (options.output / "results.md").write_text(report.markdown(results))
    plot.draw(results, options.output / "results.png")
    print(f"{report.summary(results)}\n\nThe whole report is {options.output / 'results.md'}")
    return status


if __name__ == "__main__":
    sys.exit(main())
