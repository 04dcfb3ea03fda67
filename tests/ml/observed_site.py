"""Watches a site's training from inside its process. As a program: observed_site.py FOLDER SCRIPT ARGUMENTS.

It seeds each task's training, so that two runs draw the same batches. It saves one tensor of every update in
FOLDER. And as a program it stops one upload for ever, so that a test can kill the site in mid-protocol.
"""

import contextlib
import runpy
import sys
import threading
import zlib
from pathlib import Path
from unittest import mock

import fedagg
import numpy as np
import torch
from fedagg._upload import _Feed

TENSOR = "conv2.weight"
STALLED_SITE, STALLED_ROUND = "site-4", 3


@contextlib.contextmanager
def observed(folder):
    load_into, push, before = fedagg.Task.load_into, fedagg.Task.push, {}

    def seeded_load_into(task, net):
        load_into(task, net)
        before[task.name] = net.state_dict()[TENSOR].numpy().copy()
        torch.manual_seed(zlib.crc32(f"{task.name} {task.round}".encode()))

    def saved_push(task, tensors, **options):
        np.savez(folder / f"{task.name}-{task.round}", before=before[task.name], after=tensors[TENSOR])
        return push(task, tensors, **options)

    folder.mkdir(exist_ok=True)
    torch.manual_seed(0)  # whichever site supplies version 0, it is the same
    with mock.patch.multiple(fedagg.Task, load_into=seeded_load_into, push=saved_push):
        yield


def stall_one_upload(marker):
    generate = _Feed._generate

    def stalling(feed):
        header, requests = feed._update.header, generate(feed)
        yield next(requests)
        is_chosen = getattr(header, "round", 0) == STALLED_ROUND and header.client == STALLED_SITE
        if is_chosen and not marker.exists():
            marker.touch()
            threading.Event().wait()
        yield from requests

    _Feed._generate = stalling


if __name__ == "__main__":
    updates = Path(sys.argv[1])
    sys.argv = sys.argv[2:]
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    stall_one_upload(updates.parent / "stalled")
    with observed(updates):
        runpy.run_path(sys.argv[0], run_name="__main__")
