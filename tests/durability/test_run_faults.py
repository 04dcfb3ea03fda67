"""Starting, stopping and deleting runs, with each allocation and file operation failed in its turn."""

import contextlib
import os

import fedagg
import pytest

from tests.harness import f32

from .support import LONG, faulty
from .test_faults import Patient


@pytest.mark.skipif(not LONG, reason="for scripts/test-durability")
def test_every_failure_on_the_way_leaves_the_old_run_or_the_new(daemon, tmp_path):
    server = daemon({"w": f32(0, 0)})
    server.stop()
    patient = Patient(server, faulty(places=tmp_path / "places", depth=2, skip=0))
    patient.start()

    def reach(orders, states):
        def step(_):
            with fedagg.Admin(server.address, patience=0) as admin:
                for order in orders:
                    with contextlib.suppress(fedagg.Error):
                        order(admin)
                with contextlib.suppress(fedagg.Error):
                    runs = admin.list_runs()
                    return [(run.name, run.state) for run in runs] == states and runs

        return patient(step)

    start = [lambda admin: admin.stop_run("first"), lambda admin: admin.start_run("a", {"w": f32(5)})]
    reach(start, [("first", "stopped"), ("a", "running")])
    reach([lambda admin: admin.stop_run()], [("first", "stopped"), ("a", "stopped")])
    (kept,) = reach([lambda admin: admin.delete_run("first")], [("a", "stopped")])
    patient.stop()
    server.start()
    assert server.client.pull(run_id=kept.run_id)["w"].tolist() == [5]
    assert sorted(os.listdir(server.state_dir)) == [
        "audit.log",
        "fedagg.lock",
        "fedagg.reserve",
        "options.json",
        "runs",
        "runs.json",
    ]
