"""A group that goes wrong keeps what it had found, and leaves nothing behind."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.harness import ROOT

# In a process of its own, since a supervisor ends every descendant of the process that it is in.
SUPERVISE = """
import dataclasses, json, pathlib, sys
from bench.comparison.supervisor import supervise
entry, folder, seconds, reserve = sys.argv[1:]
findings = supervise(entry, None, pathlib.Path(folder), float(seconds), int(reserve))
print(json.dumps(dataclasses.asdict(findings)))
"""


def run(group, folder, seconds=120, reserve=0):
    command = [
        sys.executable,
        "-c",
        SUPERVISE,
        f"{__name__}:{group.__name__}",
        folder,
        str(seconds),
        str(reserve),
    ]
    findings = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert all(path.is_file() for path in folder.iterdir())
    return findings


def leaves_an_orphan(lab):
    with lab.start("a shell", "sh", "-c", "setsid sleep 200 & echo $!") as shell:
        lab.note("orphan", shell.finish().strip())


def hangs(_lab):
    time.sleep(200)


def crashes(lab):
    lab.record("early", "before the trouble", "s", [1, 2, 6])
    os._exit(7)


def disagrees(lab):
    lab.check("a sum in f32", 3, f32_terms=2)
    lab.check("a sum in f64", 1.5)


def loses_a_child(lab):
    with lab.start("the server", "sh", "-c", "echo no room >&2; exit 3") as server:
        server.first_line()


def test_orphans_are_ended(tmp_path):
    findings = run(leaves_an_orphan, tmp_path)
    assert findings["failure"] is None
    assert not Path("/proc", findings["notes"]["orphan"]).exists()


def test_a_crash_keeps_the_earlier_figures(tmp_path):
    findings = run(crashes, tmp_path)
    assert findings["failure"] == "its process exited with 7"
    assert findings["figures"]["early"]["spread"] == {"median": 2, "least": 1, "most": 6}


@pytest.mark.parametrize(
    ("group", "limits", "failure"),
    [
        (hangs, {"seconds": 1}, "its limit of 1 s"),
        (hangs, {"reserve": 2**60}, "memory left"),
        (disagrees, {}, "a sum in f64 is off by 1.5 ulps"),
        (loses_a_child, {}, "the server exited with 3: no room"),
    ],
)
def test_the_failure_is_named(tmp_path, group, limits, failure):
    assert failure in run(group, tmp_path, **limits)["failure"]
