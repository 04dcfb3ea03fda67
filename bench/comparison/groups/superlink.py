"""Flower's current way to deploy: a SuperLink that runs the ServerApp, and a SuperNode for each client."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from ..lab import Child, Lab, free_ports
from ..processes import Usage
from ..updates import Updates
from .rounds import follow_peer, repeat_peer

_IDLE_CPUS = 0.5  # more than the polling of idle SuperNodes takes
_CONFIG = """\
[superlink]
default = "bench"

[superlink.bench]
address = "127.0.0.1:{port}"
insecure = true
"""
_PROJECT = """\
[project]
name = "comparison"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedagg"

[tool.flwr.app.components]
serverapp = "entry:server_app"
clientapp = "entry:client_app"

[tool.flwr.app.config]
folder = '{folder}'
superlink = {pid}
"""
_ENTRY = """\
from comparison.roles import {app} as app

server_app = app.server_app
client_app = app.client_app
"""


def _await_idle(nodes: Sequence[Child]) -> None:
    """A SuperNode joins before its SuperExec has loaded, which should not count in the round."""
    used = 0.0
    while True:
        time.sleep(1)
        before, used = used, sum(Usage.of(node.process.pid).cpu for node in nodes if node.running())
        if before and used - before < _IDLE_CPUS:
            return


def _submit(lab: Lab, updates: Updates, link: Child, port: int, role: str) -> None:
    home = Path(os.environ["FLWR_HOME"])
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(_CONFIG.format(port=port))
    app = lab.folder() / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text(_PROJECT.format(folder=updates.folder, pid=link.process.pid))
    (app / "entry.py").write_text(_ENTRY.format(app=role))
    with lab.start("flwr run", "flwr", "run", app, "bench") as run:
        run.finish()


def run_round(lab: Lab, updates: Updates, app: str = "flower_app") -> None:
    """`app` is the module in `roles` that has the ServerApp and the ClientApp."""
    port, *node_ports = free_ports(1 + len(updates.clients))
    local = ["--insecure", "--host=127.0.0.1"]
    with contextlib.ExitStack() as stack:
        command = ["flower-superlink", *local, f"--port={port}", "--disable-runtime-dependency-installation"]
        link = stack.enter_context(lab.start("the SuperLink", *command))
        link.await_port(port)
        command = ["flower-supernode", *local, f"--superlink=127.0.0.1:{port}"]
        nodes = [
            stack.enter_context(
                lab.start("a SuperNode", *command, f"--port={own}", f"--node-config=client={client}")
            )
            for client, own in enumerate(node_ports)
        ]
        _await_idle(nodes)
        _submit(lab, updates, link, port, app)
        follow_peer(lab, updates, link, nodes)
        for child in (*nodes, link):
            child.process.kill()  # each would take seconds to stop in good order


def measure(lab: Lab) -> None:
    lab.note(
        "method",
        "FedAvg with no evaluation, the model packed in one array, state in memory, no TLS and no installing "
        "of dependencies, timed from when every SuperNode has joined. The server is the SuperLink, its "
        "SuperExec and the ServerApp, and its memory is the sum of their peaks. Flower's polling, every 3 s "
        "with no setting, and its new process for each ClientApp, are in the wall time.",
    )
    repeat_peer(lab, "flower.superlink", "Flower's SuperLink, A", run_round)
