"""The processes of one site, forked from a process that has imported PyTorch, so that they start at once."""

import multiprocessing
import os
import socket
import sys
from datetime import timedelta

import torch.distributed as dist

from .programs import PATIENCE

_CONTEXT = multiprocessing.get_context("forkserver")


def _rank(environment, folder, answer, function, arguments):
    os.environ |= environment
    os.chdir(folder)
    try:
        answer.send(function(*arguments))
    except Exception as error:
        answer.send(error)
    sys.stdout.flush()
    answer.recv()  # a rank that lives on must not keep the others waiting either


class Ranks:
    """Calls `function` in two processes, with the environment that torchrun gives."""

    def __init__(self, function, *arguments):
        _CONTEXT.set_forkserver_preload(["torch._dynamo", "fedagg.distributed", "pytest", "sklearn.datasets"])
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}
        self._answers, self._processes = [], []
        for rank in "01":
            ours, theirs = _CONTEXT.Pipe()
            environment = {**os.environ, **shared, "WORLD_SIZE": "2", "RANK": rank, "LOCAL_RANK": rank}
            process = _CONTEXT.Process(
                target=_rank, args=(environment, os.getcwd(), theirs, function, arguments)
            )
            process.start()
            theirs.close()
            self._answers.append(ours)
            self._processes.append(process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.join()

    def outcome(self, rank):
        """What the function returned or raised."""
        assert self._answers[rank].poll(PATIENCE / 4), f"rank {rank} hangs"
        return self._answers[rank].recv()

    def results(self):
        outcomes = [self.outcome(0), self.outcome(1)]
        assert not any(isinstance(outcome, Exception) for outcome in outcomes), outcomes
        return outcomes


def join():
    """Gives the rank."""
    dist.init_process_group("gloo", timeout=timedelta(seconds=PATIENCE))
    return dist.get_rank()
