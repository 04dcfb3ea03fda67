"""Plays a range of seeds on several processes. scripts/test-scenarios runs this."""

import argparse
import logging
import multiprocessing
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from pathlib import Path

from tests.harness import Etcd

from .story import play_seed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--shrink", type=float, default=300, help="seconds to spend on shrinking each failure"
    )
    arguments = parser.parse_args()

    # The stock sites' warnings of each restart would bury the results. They are not disabled, because a stock
    # site looks among them for a delta that it could not rebuild.
    silence = partial(logging.basicConfig, filename=os.devnull)
    failed, topologies, published, checked = [], Counter(), 0, 0
    with (
        tempfile.TemporaryDirectory(prefix="scenario-etcd-") as folder,
        Etcd(Path(folder)) as etcd,
        # grpcio does not survive a fork.
        ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), silence) as pool,
    ):
        seeds = range(arguments.first, arguments.last + 1)
        playing = [pool.submit(play_seed, seed, etcd.endpoints, arguments.shrink) for seed in seeds]
        for done, future in enumerate(as_completed(playing), 1):
            outcome = future.result()
            topologies[outcome.story.plan.topology] += 1
            published += outcome.published_versions
            checked += outcome.checked_versions
            if outcome.failure:
                failed.append(outcome.story.seed)
                print(f"\n{'=' * 100}\n{outcome.account}", flush=True)
            if done % 100 == 0:
                print(f"{done} of {len(seeds)} played, {len(failed)} failed", flush=True)

    print(f"Played {dict(topologies)}, and checked {checked} of {published} versions against the reference.")
    return f"These seeds failed: {sorted(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
