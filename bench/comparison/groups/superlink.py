"""Flower's current way to deploy: a SuperLink that runs the ServerApp, and a SuperNode for each client."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from ..lab import Child, Failure, Lab, free_ports
from ..processes import Usage
from ..roles.logbook import Logbook
from ..updates import Updates
from .rounds import check_flower, record_rounds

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
from comparison.roles import flower_app

server_app = flower_app.server_app
client_app = flower_app.client_app
"""


def _submit(lab: Lab, updates: Updates, link: Child, port: int) -> None:
    home = Path(os.environ["FLWR_HOME"])
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(_CONFIG.format(port=port))
    app = lab.folder() / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text(_PROJECT.format(folder=updates.folder, pid=link.process.pid))
    (app / "entry.py").write_text(_ENTRY)
    with lab.start("flwr run", "flwr", "run", app, "bench") as run:
        run.finish()


def _follow(lab: Lab, logbook: Logbook, link: Child, nodes: Sequence[Child]) -> None:
    """Keeps a note of how far the round has come, which is a lower bound if the group is then stopped."""
    lab.note("progress", "The round had not begun: the SuperNodes or the ServerApp were still starting.")
    while not logbook.finished():
        link.pause(1)
        if not all(node.running() for node in nodes):
            raise Failure("a SuperNode exited early")
        if marks := logbook.marks():
            now = Usage.of(link.process.pid)
            lab.note(
                "progress",
                f"It had been in its rounds for {now.wall - marks[0].wall:.0f} s, and the server had used "
                f"{now.cpu - marks[0].cpu:.1f} s of CPU and {now.memory / 1e6:,.0f} MB.",
            )
    del lab.findings.notes["progress"]


def measure(lab: Lab) -> None:
    rounds = max(1, lab.settings.repeats // 3)
    lab.note(
        "method",
        f"Rounds timed: {rounds}, from when every SuperNode had joined. FedAvg with no evaluation, state in "
        "memory, no TLS and no installing of dependencies. The server is the SuperLink, its SuperExec and "
        "the ServerApp, and its memory is the sum of their peaks. Flower's polling, and its new process "
        "for each ClientApp, are in the wall time.",
    )
    title = "Flower's SuperLink, A"
    updates = Updates.create(lab.folder(), lab.workload("A"), rounds)
    logbook = Logbook(updates)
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
        _submit(lab, updates, link, port)
        _follow(lab, logbook, link, nodes)
        for child in (*nodes, link):
            child.process.kill()  # each would take seconds to stop in good order
    check_flower(lab, title, updates)
    record_rounds(lab, "flower.superlink", title, logbook.marks())
