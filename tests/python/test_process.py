"""The package within a process: its child daemon, signals, the terminal, and what it imports."""

import os
import signal
import socket
import subprocess
import time
from importlib import resources

import fedagg
import pytest
from google.protobuf import descriptor_pb2

from tests.harness import BINARY, eventually, f32, pb

from .relay import UP


def is_listening(address):
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_a_server_leaves_nothing_behind():
    with fedagg.Server({"w": f32(0)}) as server:
        assert is_listening(server.http_address)
        assert (server.state_dir / "models" / "000000.safetensors").exists()
    assert not is_listening(server.address)
    assert not server.state_dir.parent.exists()
    assert "stopping" in server.log


def test_a_server_continues_the_run_in_a_given_directory(serve, connect, tmp_path):
    with serve({"w": f32(0)}, state_dir=tmp_path) as server:
        connect(server, "a").push({"w": f32(1)}, weight=1)
    assert connect(serve(state_dir=tmp_path)).pull(1)["w"].tolist() == [1]


def test_a_server_that_cannot_start_says_why(serve, tmp_path):
    with pytest.raises(fedagg.ServerError, match="--round"):
        serve({"w": f32(0)}, round=3)
    with pytest.raises(fedagg.ServerError, match="FEDAGG_BINARY"):
        fedagg.Server(binary=tmp_path / "nothing")


def test_a_server_ends_when_its_python_is_killed(python):
    source = """
        import concurrent.futures, sys, fedagg
        with concurrent.futures.ThreadPoolExecutor() as pool:  # it must outlive the thread that starts it
            server = pool.submit(fedagg.Server, {"w": [0.0]}, binary=sys.argv[1]).result()
        print(server.address, server.state_dir.parent)
        sys.stdin.read()
    """
    child = python(source, BINARY, stdin=subprocess.PIPE)
    address, folder = child.stdout.readline().split()
    assert is_listening(address)
    child.kill()
    eventually(lambda: not os.path.exists(folder))
    assert not is_listening(address)


def test_ctrl_c_ends_a_wait_and_a_stuck_push(daemon, relay, python):
    source = """
        import signal, sys, fedagg, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with fedagg.Client(sys.argv[1], "a") as client:
            for call in client.final_model, lambda: client.push({"w": np.ones(10**7)}, weight=1, round=1):
                try:
                    call()
                except KeyboardInterrupt:
                    print("interrupted")
    """
    link = relay(daemon({"w": f32(0).repeat(10**7)}))
    child = python(source, link.address)
    eventually(lambda: link.bytes[UP] > 200)

    def stop_reading_and_interrupt():
        time.sleep(0.5)  # for the sockets to fill
        child.send_signal(signal.SIGINT)
        child.wait(60)

    link.cut_after(UP, 100_000, stop_reading_and_interrupt)
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=60)[0] == "interrupted\n" * 2
    assert child.returncode == 0


def test_closing_a_client_ends_its_calls(serve, connect):
    client = connect(serve({"w": f32(0)}), "a")
    task = next(client.rounds())
    client.close()
    with pytest.raises(fedagg.Error, match="this Client is closed"):
        task.push({"w": f32(0)}, weight=1)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(serve, connect, relay, capsys, monkeypatch, terminal):
    link = relay(serve({"w": f32(0).repeat(10**6)}))
    link.cut_after(UP, 100_000, lambda: time.sleep(0.6))
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    connect(link, "a").push({"w": f32(1).repeat(10**6)}, weight=1)
    shown = capsys.readouterr().err
    assert ("pushing round 1: " in shown and "% of 4.0 MB" in shown) if terminal else shown == ""


def test_importing_the_package_imports_no_framework(python):
    child = python("import sys, fedagg; print(sorted({'torch', 'flwr'} & set(sys.modules)))")
    assert child.communicate()[0] == "[]\n"


def test_the_installed_messages_are_those_of_the_proto_file():
    serialized = resources.files("fedagg").joinpath("service.binpb").read_bytes()
    (installed,) = descriptor_pb2.FileDescriptorSet.FromString(serialized).file
    current = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)

    def fields(file):
        return {(of.name, field.name, field.number) for of in file.message_type for field in of.field}

    assert fields(installed) == fields(current), "install the package again, to rebuild them"
