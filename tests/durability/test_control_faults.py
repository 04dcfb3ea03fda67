"""Each allocation and file operation of an admin's orders, failed in its turn. See faults.c."""

import pytest

from tests.harness import Daemon, assert_same, f32, pb, pb_grpc, run_cli

from .support import LONG, faulty, try_push
from .test_faults import Patient


@pytest.mark.skipif(not LONG, reason="scripts/test-durability runs it")
@pytest.mark.timeout(600)
def test_no_order_is_lost_or_obeyed_twice(tmp_path):
    options = {"optimizer": "momentum", "beta1": 0.5, "clients_per_round": 2}
    with Daemon(tmp_path, {"w": f32(0)}, **options) as server:
        patient = Patient(server, faulty(places=tmp_path / "places", depth=4, skip=0))

        def order(**fields):
            request = pb.ControlRequest(**fields)
            return patient(lambda client: pb_grpc.AdminStub(client.channel).Control(request, timeout=20))

        def push(number, delta):
            patient(lambda client: try_push(client, "a", {"w": f32(delta)}, delta=True, round=number))

        def expect(version, value):
            assert_same(patient(lambda client: client.pull(version)), {"w": f32(value)})

        patient.start()
        for number, value in [(1, 1), (2, 2.5)]:
            push(number, 1)
            order(close_round=number)
            expect(number, value)
        push(3, 100)
        order(block="b")
        assert order(roll_back=pb.Rollback(version=1, order_id=1)).round == 3
        order(adjust=pb.Adjustment(clients_per_round=1, set=["lr=1"]))
        expect(3, 1)
        patient.stop()
        patient.start()
        push(4, 1)
        expect(4, 2.5)
        status = patient(lambda client: client.status())
        assert (status.version, status.blocked) == (4, ["b"])
        patient.stop()
        server.address = None  # the log is too long to print
    assert run_cli("verify", server.state_dir).returncode == 0
