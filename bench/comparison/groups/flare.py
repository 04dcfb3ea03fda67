"""First rounds of A through NVIDIA FLARE, whose simulator runs its server and a process for each client."""

import json
import sys
from pathlib import Path

from ..lab import Lab
from ..updates import Updates
from .rounds import follow_peer, repeat_peer

_ROLES = "comparison.roles.flare_job"


def _write_job(job: Path, updates: Updates) -> None:
    arguments = {"folder": str(updates.folder)}
    controller = {"id": "fedavg", "path": f"{_ROLES}.MarkedFedAvg", "args": arguments}
    executor = {"tasks": ["*"], "executor": {"path": f"{_ROLES}.Site", "args": arguments}}
    files = {
        "meta.json": {
            "name": "compare",
            "min_clients": len(updates.clients),
            "deploy_map": {"app": ["@ALL"]},
        },
        "app/config/config_fed_server.json": {"format_version": 2, "workflows": [controller]},
        "app/config/config_fed_client.json": {"format_version": 2, "executors": [executor]},
    }
    (job / "app/config").mkdir(parents=True)
    (job / "app/custom").mkdir()
    for name, content in files.items():
        (job / name).write_text(json.dumps(content))


def _round(lab: Lab, updates: Updates) -> None:
    job, clients = lab.folder(), len(updates.clients)
    _write_job(job, updates)
    simulator = [sys.executable, "-m", "nvflare.private.fed.app.simulator.simulator"]
    with lab.start("FLARE", *simulator, job, "-w", lab.folder(), "-n", clients, "-t", clients) as server:
        follow_peer(lab, updates, server, [])
        server.process.kill()


def measure(lab: Lab) -> None:
    lab.note(
        "method",
        "FLARE's FedAvg controller, which adds each update as it arrives, on NumPy arrays. It is timed "
        "from when every client has answered an empty task. Its clients ask for work every two seconds. It "
        "saves no model, and its offload of PyTorch tensors to disk is not used.",
    )
    repeat_peer(lab, "flare", "NVIDIA FLARE, A", _round)
