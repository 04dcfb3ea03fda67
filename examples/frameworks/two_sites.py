"""Starts a daemon on loopback, and two sites of one of the *_site.py examples."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import fedagg

HERE = Path(__file__).parent
ROUNDS = {"lightning": 30, "transformers": 8, "ddp": 10, "opacus": 10}
TEXTS = [str(HERE.parent / "lora/texts" / name) for name in ("bakery.txt", "harbour.txt")]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("example", choices=ROUNDS)
parser.add_argument("--rounds", type=int)
options = parser.parse_args()
example, rounds = options.example, options.rounds or ROUNDS[options.example]

program = [sys.executable, *(TORCHRUN if example == "ddp" else []), str(HERE / f"{example}_site.py")]
arguments = TEXTS if example == "transformers" else ["0", "1"]
with fedagg.Server(rounds=rounds, clients_per_round=2) as server, ThreadPoolExecutor() as pool:
    sites = [subprocess.Popen([*program, server.address, argument]) for argument in arguments]
    try:
        if any(status.result() for status in as_completed(pool.submit(site.wait) for site in sites)):
            sys.exit("A site has failed. Its output says why.")
    finally:
        for site in sites:
            site.terminate()  # or it would wait for the one that has failed
