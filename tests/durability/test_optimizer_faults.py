"""Each allocation and file operation of a run with an optimiser, failed in its turn. See faults.c."""

import pytest

from tests.harness import Daemon, assert_same, f32, run_cli

from .support import LONG, faulty, try_push
from .test_faults import Patient


@pytest.mark.skipif(not LONG, reason="scripts/test-durability runs it")
@pytest.mark.timeout(600)
def test_no_step_is_lost_or_taken_twice(tmp_path):
    with Daemon(tmp_path, {"w": f32(0)}, optimizer="momentum", beta1=0.5, keep_versions=1) as server:
        patient = Patient(server, faulty(places=tmp_path / "places", depth=4, skip=0))
        for number, expected in enumerate([1, 2.5, 4.25], 1):
            patient.start()
            patient(lambda client, n=number: try_push(client, "a", {"w": f32(1)}, delta=True, round=n))
            assert_same(patient(lambda client, n=number: client.pull(n)), {"w": f32(expected)})
            patient.stop()
        assert "000001.optimizer" in server.log
        server.address = None  # the log is too long to print
    assert run_cli("verify", server.state_dir).returncode == 0
