"""The daemon while a change of run is waiting for the disk."""

import contextlib
import fcntl
import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import fedagg
import grpc
import pytest

from tests.harness import eventually, f32, failure_of

pytestmark = pytest.mark.threads

CHANGING = "the server is changing its run"
HTTP_PATIENCE = 15  # seconds; it must be well under the 45 after which the kernel breaks a lease


@contextlib.contextmanager
def stalled(server, command):
    """Runs an admin's command, and keeps the daemon inside it until the block ends.

    Each change reads the old run's run.json once its calls have gone. While the test has a lease on that
    file, the kernel makes the daemon's open() wait, and tells the test that it is waiting.
    """
    with (
        fedagg.Admin(server.address, patience=0) as admin,
        ThreadPoolExecutor() as pool,
        (server.state_dir / "run.json").open() as leased,
    ):
        fcntl.fcntl(leased, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end this process
        fcntl.fcntl(leased, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        outcome = pool.submit(command, admin)
        eventually(lambda: fcntl.fcntl(leased, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        yield outcome


def get(server, path):
    connection = http.client.HTTPConnection(server.http_address, timeout=HTTP_PATIENCE)
    with contextlib.closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


@pytest.fixture
def finished(daemon):
    server = daemon({"w": f32(0, 0)}, rounds=1)
    server.client.push("a", {"w": f32(1, 1)})
    server.client.pull(1)
    return server


def start_second(admin):
    return admin.start_run("second", {"w": f32(5, 5)}, rounds=3)


def test_the_http_port_answers_during_a_change(finished):
    with stalled(finished, start_second) as outcome:
        assert get(finished, "/healthz") == (200, "ok\n")
        for path in ["/readyz", "/status", "/board"]:
            assert get(finished, path) == (503, CHANGING + "\n")
        assert get(finished, "/")[0] == 200
        status, metrics = get(finished, "/metrics")
        assert status == 200
        assert "\nfedagg_connections " in metrics
        assert "fedagg_model_version" not in metrics

        for call in [finished.client.status, lambda: finished.client.push("a", {"w": f32(2, 2)})]:
            assert failure_of(call) == (grpc.StatusCode.UNAVAILABLE, "unavailable")
        assert not outcome.done()

    outcome.result()
    assert get(finished, "/readyz") == (200, "ready\n")
    assert json.loads(get(finished, "/status")[1])["rounds"] == 3
    assert "\nfedagg_model_version 0\n" in get(finished, "/metrics")[1]


def test_a_daemon_that_is_told_to_stop_completes_the_change_first(finished):
    with stalled(finished, start_second):
        finished.process.send_signal(signal.SIGTERM)
        eventually(lambda: "stopping on SIGTERM" in finished.log, HTTP_PATIENCE)
        assert finished.process.poll() is None
    finished.wait_for_exit()
    finished.start()
    assert finished.client.pull()["w"].tolist() == [5, 5]


def test_the_http_port_and_the_round_timer_run_beside_many_changes(daemon):
    server = daemon(None, clients_per_round=2, min_clients=1, round_timeout="1ms")

    def change_runs():
        with fedagg.Admin(server.address, patience=30) as admin:
            for number in range(10):
                admin.start_run(f"run-{number}", {"w": f32(0)})
                server.client.push("a", {"w": f32(1)})
                admin.stop_run()
                admin.delete_run(f"run-{number}")

    with ThreadPoolExecutor() as pool:
        changes = pool.submit(change_runs)
        while not changes.done():
            assert get(server, "/metrics")[0] == 200
            for path in ["/readyz", "/status", "/board"]:
                status, text = get(server, path)
                assert status == 200 or (status, text) == (503, CHANGING + "\n")
        changes.result()
