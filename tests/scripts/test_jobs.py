"""The background jobs of scripts/test, which must neither hide a failure nor outlive it."""

import signal
import subprocess

import pytest

from tests.harness import ROOT


def script(text):
    return ["bash", "-c", f"source scripts/lib.sh; source scripts/jobs.sh; allow_jobs; {text}"]


@pytest.mark.parametrize(
    ("body", "status", "output"),
    [
        ("echo out; echo err >&2", 0, "first\nout\nerr\n"),
        ("echo out; false; echo unreached", 1, "first\nout\n"),
        ("kill -KILL $BASHPID", 1, "first\n"),
    ],
)
def test_a_job_reports_in_its_turn(body, status, output):
    command = script(f"work() {{ {body}; }}; start_job one work; echo first; (finish_job one)")
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, output)


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_no_job_outlives_the_script(ending):
    command = script("exec 3>&1; work() { (echo began >&3; sleep 60) | cat; }; start_job one work; read -r")
    with subprocess.Popen(
        ["env", "--default-signal", *command], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"began\n"
        if ending:
            process.send_signal(ending)
        # The output ends only when every process of the job, each of which holds it open, has gone.
        assert process.communicate(timeout=30)[0] == b""
