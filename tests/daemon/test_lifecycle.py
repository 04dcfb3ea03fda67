"""Starting and stopping."""

import signal

import grpc
import numpy as np
import pytest

from tests.harness import (
    Daemon,
    Model,
    assert_same,
    f32,
    failure_of,
    load_model,
    pb,
    push_messages,
    read_download,
    refusal_of,
    run_cli,
)

MODEL = {"w": f32(0, 0)}


@pytest.mark.threads
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_ends_open_calls_with_a_reason_to_try_again(daemon, how):
    server = daemon(MODEL)
    waits = [server.client.start_wait("a", after_round=1), server.client.start_pull(1)]
    assert all(next(call).HasField("heartbeat") for call in waits)
    with server.client.upload(*push_messages("b", MODEL, chunk=4)[:2]) as upload:
        upload.admission()
        server.process.send_signal(how)
        for call in [*waits, upload.call]:
            assert failure_of(list, call)[0] == grpc.StatusCode.UNAVAILABLE
    server.wait_for_exit()


@pytest.mark.threads
def test_a_download_that_nobody_reads_does_not_hold_up_a_stop(daemon):
    server = daemon({"w": np.zeros(8_000_000, np.float32)})
    pulling = server.client.start_pull()
    assert next(pulling).HasField("header")
    server.stop()


@pytest.mark.threads
def test_a_stop_while_a_round_is_being_published_loses_nothing(daemon):
    ones = {"w": np.ones(2_000_000, np.float32)}
    server = daemon(ones)
    server.client.push("a", ones, delta=True)
    server.restart()
    assert_same(server.client.pull(1), {"w": 2 * ones["w"]})


@pytest.mark.threads
def test_exit_when_done_first_serves_those_who_are_waiting(daemon):
    ones = {"w": np.ones(2_000_000, np.float32)}
    server = daemon({"w": 0 * ones["w"]}, rounds=1, exit_when_done=True)
    waiting, pulling = server.client.start_wait("a", after_round=1), server.client.start_pull(1)
    assert all(next(call).HasField("heartbeat") for call in (waiting, pulling))
    assert server.client.push("a", ones).round == 1
    assert list(waiting)[-1].finished.version == 1
    assert_same(Model(*read_download(pulling)), ones)
    server.client.close()
    server.wait_for_exit()
    assert_same(load_model(server.state_dir / "models/latest.safetensors"), ones)


def test_exit_when_done_lets_the_last_client_fetch_the_final_model(daemon):
    server = daemon(MODEL, rounds=1, exit_when_done=True)
    server.client.push("a", {"w": f32(1, 2)})
    assert server.client.pull(server.client.wait("a").finished.version)["w"].tolist() == [1, 2]
    next_run = server.client.stub.AwaitRun(pb.NextRunRequest())  # as a site in client.runs() waits
    assert next(next_run).HasField("heartbeat")
    server.wait_for_exit()
    assert run_cli(*server.arguments()).returncode == 0


def test_two_daemons_cannot_share_a_state_directory(daemon):
    server = daemon(MODEL)
    result = run_cli(*server.arguments(listen="127.0.0.1:0", http="127.0.0.1:0"))
    assert result.returncode == 1
    assert str(server.state_dir) in result.stderr
    assert server.client.push("a", MODEL).position == 1


def test_a_port_in_use_is_named(daemon, tmp_path):
    server = daemon(MODEL)
    result = run_cli(*server.arguments(state_dir=tmp_path / "other", http="127.0.0.1:0"))
    assert result.returncode == 1
    assert server.address in result.stderr


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: data.replace(b"[2]", b"[3]"),
    ],
    ids=["empty", "cut short", "huge header", "wrong shape"],
)
def test_a_bad_model_file_stops_the_start_and_begins_no_run(tmp_path, damage):
    with Daemon(tmp_path, MODEL) as server:
        path = server.options["model"]
        sound = path.read_bytes()
        path.write_bytes(damage(sound))
        result = run_cli(*server.arguments())
        assert (result.returncode, result.stdout) == (1, "")
        assert str(path) in result.stderr
        path.write_bytes(sound)
        server.start()
        assert_same(server.client.pull(), MODEL)


def test_a_refusal_is_logged_and_cannot_forge_a_line(daemon):
    server = daemon(MODEL)
    refusal_of(server.client.push, "site-a", {"w": f32(1)})
    refusal_of(server.client.push, "b\nforged", MODEL)
    refusal_of(server.client.push, "c", {"w\nforged": f32(1)})
    server.stop()
    assert any("site-a" in line and "shape_mismatch" in line for line in server.log.splitlines())
    assert "\nforged" not in server.log
