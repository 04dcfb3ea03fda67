"""How fast a round of --aggregator lora closes, beside NumPy's SVD of the full products.

The adapter has the shapes of a Llama model of 7B parameters. Ours is the daemon's own close of every pair,
from the updates' files to the new model's values, in the CPU time of one thread. NumPy gets arrays in memory
and all cores, and is timed by the clock on the first few pairs of each shape. The two results must agree.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

Adapter = dict[str, NDArray[np.float32]]
Shapes = dict[str, tuple[int, int]]  # each module's outputs and inputs

TARGET = 20
TOLERANCE = 1e-5  # the published factors are f32


def module_shapes(layers: int, width: int, is_all_linear: bool) -> Shapes:
    inner = width * 43 // 16
    layer = dict.fromkeys(["q_proj", "v_proj"], (width, width))
    if is_all_linear:
        layer |= dict.fromkeys(["k_proj", "o_proj"], (width, width))
        layer |= {"gate_proj": (inner, width), "up_proj": (inner, width), "down_proj": (width, inner)}
    return {f"layers.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}


def factor_names(module: str) -> tuple[str, str]:
    return f"{module}.lora_A.weight", f"{module}.lora_B.weight"


def draw_adapter(shapes: Shapes, rank: int, seed: int) -> Adapter:
    random, adapter = np.random.default_rng(seed), {}
    for module, (outputs, inputs) in shapes.items():
        a, b = factor_names(module)
        adapter[a] = random.random((rank, inputs), np.float32) - np.float32(0.5)
        adapter[b] = random.random((outputs, rank), np.float32) - np.float32(0.5)
    return adapter


def write_round(folder: Path, shapes: Shapes, sites: int, rank: int, kept: list[str]) -> list[Adapter]:
    """Returns each site's factors of the `kept` modules."""
    save_file(draw_adapter(shapes, rank, 0), folder / "model.safetensors")
    with safe_open(folder / "model.safetensors", "numpy") as file:
        order = file.offset_keys()
    updates = []
    for site in range(1, sites + 1):
        adapter = draw_adapter(shapes, rank, site)
        with (folder / f"{site}.payload").open("wb") as payload:
            payload.writelines(adapter[name].data for name in order)
        updates.append({name: adapter[name] for module in kept for name in factor_names(module)})
    return updates


def time_fedagg(folder: Path, sites: int) -> float:
    program = Path(os.environ["FEDAGG_BINARY"]).with_name("fedagg-bench-rules")
    options = [f"--model={folder}/model.safetensors", "--aggregator=lora", f"--clients-per-round={sites}"]
    return float(subprocess.check_output([program, folder, "1", *options, "--threads=1"]))


def time_numpy(updates: list[Adapter], module: str, published: Adapter) -> float:
    a, b = factor_names(module)
    rank = len(published[a])
    start = time.perf_counter()
    left, right = np.hstack([each[b] for each in updates]), np.vstack([each[a] for each in updates])
    u, values, vt = np.linalg.svd(left.astype(float) @ right / len(updates), full_matrices=False)
    seconds = time.perf_counter() - start
    best = u[:, :rank] * values[:rank] @ vt[:rank]
    error = np.linalg.norm(published[b] @ published[a] - best) / np.linalg.norm(best)
    if not error <= TOLERANCE:
        sys.exit(f"{module} differs from NumPy's result by {error:.2g} of its norm")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser("bench/run-lora", description=__doc__)
    parser.add_argument("--sites", type=int, default=16)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--width", type=int, default=4096, help="the model's hidden size")
    parser.add_argument("--timed", type=int, default=2, help="pairs of each shape that NumPy is timed on")
    parser.add_argument(
        "--all-linear", action="store_true", help="adapt all seven projections, not peft's default two"
    )
    chosen = parser.parse_args()

    shapes = module_shapes(chosen.layers, chosen.width, chosen.all_linear)
    alike = defaultdict(list)
    for module, shape in shapes.items():
        alike[shape].append(module)
    timed = [module for modules in alike.values() for module in modules[: chosen.timed]]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        updates = write_round(folder, shapes, chosen.sites, chosen.rank, timed)
        ours = time_fedagg(folder, chosen.sites)
        published = load_file(folder / "result.safetensors")

    print(f"{chosen.sites} sites, {len(shapes)} pairs of rank {chosen.rank}")
    print(f"fedagg: {ours:.3g} s for the round", flush=True)
    theirs = 0.0
    for (outputs, inputs), modules in alike.items():
        each = min(time_numpy(updates, module, published) for module in modules[: chosen.timed])
        theirs += each * len(modules)
        print(f"NumPy: {each:.3g} s at best for each of {len(modules)} products of {outputs} x {inputs}")
    print(f"fedagg is {theirs / ours:.1f} times as fast; the target is {TARGET}")


if __name__ == "__main__":
    main()
