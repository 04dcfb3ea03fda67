"""What a running daemon uses, as the kernel sees it, and what it says of itself."""

import json
import os
import re
from pathlib import Path

from tests.harness import run_cli

from .sizes import MIB


def _proc(server, name):
    return Path(f"/proc/{server.process.pid}/{name}")


def memory(server, field="VmRSS"):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", _proc(server, "status").read_text())[1])


def peak_memory(server):
    return memory(server, "VmHWM")


def cpu_seconds(server):
    user, system = _proc(server, "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def descriptors(server):
    return len(os.listdir(_proc(server, "fd")))


def gauge(server, name):
    return int(re.search(rf"^fedagg_{name} (\d+)", server.get("/metrics").text, re.MULTILINE)[1])


def planned_memory(server):
    result = run_cli("plan", "--json", *server.arguments()[1:], timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["memory"]


def assert_within_plan(server, beyond=0):
    """`beyond` is for what the total leaves out, such as calls other than those of a round's clients."""
    peak, bound = peak_memory(server), planned_memory(server)["total"] + beyond
    print(
        f"figure: peak {peak / MIB:.0f} MiB of {bound / MIB:.0f} MiB planned, {cpu_seconds(server):.2f} CPU s"
    )
    assert peak <= bound
