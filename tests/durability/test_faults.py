"""Each allocation and each file operation of the real daemon, failed in its turn. See faults.c."""

import time

import grpc
import numpy as np
import pytest

from tests.harness import (
    Client,
    Daemon,
    Refused,
    Update,
    assert_mean,
    assert_same,
    eventually,
    f32,
    pb,
    push_messages,
    refusal_of,
    rows,
    run_cli,
    sparse,
)

from .support import LONG, RETRYABLE, faulty, filled, is_hang, trained, try_push

ATTEMPTS = 2000
SIZE = 70_000  # too large to go into the journal
MODEL = {
    "w": np.zeros((SIZE, 1), np.float32),
    "b": f32(1, 2),
    "steps": np.array(0),
    "big": np.zeros(300_000, np.float32),
}
UPDATES = {
    "inline": Update({"b": f32(3, 5), "steps": np.array(4)}, 2),
    "file": Update({"w": np.full((SIZE, 1), 3, np.float32)}, 1, delta=True),
    "beyond memory": Update({"big": np.full(300_000, 7, np.float32)}),
    "unsorted": Update(
        {"big": sparse([9, 2], f32(1, 2), (300_000,)), "w": rows([1], f32(4).reshape(1, 1), (SIZE, 1))}
    ),
    "narrow": Update({"b": np.array([1, 8], np.float16)}, 3),
    "abstains": Update({}, 0),
}


class Patient:
    """Repeats each step until it succeeds, and starts the daemon again whenever it has given up."""

    def __init__(self, server, wrapper):
        self.server, self.wrapper = server, wrapper

    def start(self):
        for _ in range(ATTEMPTS):
            try:
                return self.server.start(self.wrapper, listen="127.0.0.1:0", http="127.0.0.1:0")
            except AssertionError as failure:
                if not str(failure).startswith("the daemon exited with status 1:"):
                    raise
        pytest.fail("it never starts")

    def stop(self):
        """A leak is reported only on the way out."""
        self.server.process.terminate()
        self.server.wait_for_exit(self.server.process.wait(60) and 1)

    def __call__(self, step):
        for _ in range(ATTEMPTS):
            if self.server.process.poll() is not None:
                self.server.wait_for_exit(1)
                self.start()
            try:
                if result := step(self.server.client):
                    return result
            except grpc.RpcError as error:
                if is_hang(error):
                    raise
                self.server.client.close()  # a new channel does not back off
                self.server.client = Client(self.server.address)
            except OSError:
                pass
            time.sleep(0.01)
        pytest.fail("it never succeeds")


def run_round(patient, number, base):
    patient(lambda client: client.wait("inline", after_round=number - 1).task.round == number)
    for position, (name, update) in enumerate(UPDATES.items(), 1):

        def push(client, name=name, update=update):
            options = {"delta": update.delta, "round": number, "metrics": {"loss": 1}}
            return try_push(client, name, update.tensors, update.weight, **options)

        assert patient(push).position == position
        if number == 2 and name == "narrow":
            patient.stop()
            patient.start()
            assert patient(lambda client: client.status()).accepted == position
        assert patient(push).repeated
    model = patient(lambda client: client.pull(number))
    assert_mean(model, base, list(UPDATES.values()))
    return model


def run_scenario(patient):
    patient.start()
    versions = [MODEL]
    for number in (1, 2):
        patient(
            lambda client, version=number - 1: (
                client.wait("judge", evaluates=True).evaluate.base_version == version
            )
        )
        patient(lambda client, version=number - 1: client.report("judge", version, score=version))
        versions.append(run_round(patient, number, versions[-1]))
    for version, model in enumerate(versions):
        assert_same(patient(lambda client, version=version: client.pull(version)), model)
    assert patient(trained) == [(number, name) for number in (1, 2) for name in UPDATES]
    for path in ("/status", "/metrics", "/readyz"):
        patient(lambda _, path=path: patient.server.get(path).status == 200)
    patient.stop()


def push_in_two_calls(client, tensors):
    def header():
        return push_messages("a", tensors, round=1, upload_id=b"one", resume=True)[0]

    payload = tensors["w"].tobytes()
    try:
        with client.upload(header()) as first:
            first.send(pb.PushRequest(chunk=payload[first.admission().offset : len(payload) // 2]))
            client.status()  # time for it to leave
        with client.upload(header()) as second:
            return second.finish(pb.PushRequest(chunk=payload[second.admission().offset :]))
    except Refused as refused:
        if refused.refusal.reason not in RETRYABLE:
            raise
        return None


def run_scenario_without_a_model(patient):
    patient.start()
    patient(lambda client: client.init("a", filled(0, SIZE)).run_id)
    update = {"w": np.arange(SIZE, dtype=np.float32)}
    patient(lambda client: push_in_two_calls(client, update))
    patient(lambda client: try_push(client, "b", update, round=1))
    assert_same(patient(lambda client: client.pull(1)), update)
    patient.stop()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("depth", "skip"), [(32, 0), (32, 1), (32, 2)] if LONG else [(3, 0)])
def test_every_call_that_can_fail_does(tmp_path, depth, skip):
    places = tmp_path / "places"
    options = {"memory_budget": "1MiB", "disk_budget": "2MiB", "threads": 2, "keep_best": "score:max"}
    # The places that have failed once do not fail again, so the paged runs add only those of paging.
    for pages, scenario, model, clients in [
        (0, run_scenario, MODEL, len(UPDATES)),
        (0, run_scenario_without_a_model, None, 2),
        (1, run_scenario, MODEL, len(UPDATES)),
        (1, run_scenario_without_a_model, None, 2),
    ]:
        folder = tmp_path / f"{scenario.__name__}-{pages}"
        with Daemon(folder, model, clients_per_round=clients, **options) as server:
            scenario(Patient(server, faulty(places=places, depth=depth, skip=skip, pages=pages)))
            assert "corrupt" not in server.log
            server.address = None  # the log is too long to print
        assert run_cli("verify", server.state_dir).returncode == 0
    failed = [line.split()[1] for line in places.read_text().splitlines()]
    print(f"{len(failed)} places failed")
    assert {"malloc", "calloc", "mmap", "open", "pread", "pwrite", "fsync", "fdatasync"} <= set(failed)
    assert "posix_fallocate" in failed
    assert "rename" in failed or skip > 0  # a process may rename only once in each place


@pytest.mark.parametrize("size", [10, SIZE])
def test_a_failed_sync_is_never_acknowledged(tmp_path, size):
    failing = tmp_path / "failing"
    with Daemon(tmp_path, filled(0, size), clients_per_round=3) as server:
        server.start(faulty(syncs=failing))
        server.client.push("a", filled(1, size))
        failing.touch()
        for _ in range(2):
            assert refusal_of(server.client.push, "b", filled(9, size)).reason == "storage_failed"
        failing.unlink()
        eventually(lambda: try_push(server.client, "b", filled(2, size)))
        server.kill()
        server.start()
        server.client.push("c", filled(3, size))
        assert_same(server.client.pull(1), filled(2, size))
