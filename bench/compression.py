"""Trains the Fashion-MNIST CNN with dense updates and with compressed ones, and compares bytes and accuracy.

Other options, such as --seed and --rounds, go to the example. The status is 1 if top-1% misses a target.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/pytorch_cnn/cnn.py"
TOP = "top-1%"
LEAST_SAVING = 30  # times fewer bytes
MOST_LOSS = 1.5  # points of accuracy


class Result(NamedTuple):
    uploaded: int
    accuracy: float


def train(example_options: list[str], out: Path, kind: str) -> Result:
    compression = [] if kind == "dense" else ["--compression", kind]
    command = [sys.executable, str(EXAMPLE), *example_options, *compression, "--out", str(out / kind)]
    if subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode != 0:
        sys.exit(f"the {kind} run failed")
    history = json.loads((out / kind / "history.json").read_text())
    uploaded = sum(summary["payload_bytes"] for summary in history["rounds"])
    return Result(uploaded, 100 * history["evaluations"][-1]["metrics"]["accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--also", nargs="+", default=[], choices=["f16", "bf16", "int8", "int4"], help="more to compare"
    )
    parser.add_argument("--out", type=Path, default=Path("example-runs/compression"), help="(%(default)s)")
    options, example_options = parser.parse_known_args()
    kinds = ["dense", *options.also, TOP]
    run = functools.partial(train, example_options, options.out)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = dict(zip(kinds, pool.map(run, kinds), strict=True))

    dense = results["dense"]
    print("| Updates | Uploaded (MB) | Times fewer | Final accuracy (%) | Against dense |")
    print("|---|---|---|---|---|")
    for kind, (uploaded, accuracy) in results.items():
        print(
            f"| {kind} | {uploaded / 1e6:.1f} | {dense.uploaded / uploaded:.1f} "
            f"| {accuracy:.2f} | {accuracy - dense.accuracy:+.2f} |"
        )
    top = results[TOP]
    met = dense.uploaded >= LEAST_SAVING * top.uploaded and dense.accuracy - top.accuracy <= MOST_LOSS
    print(
        f"\nTarget for {TOP}: {LEAST_SAVING} times fewer bytes, within {MOST_LOSS} points:",
        "met" if met else "missed",
    )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
