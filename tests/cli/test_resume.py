"""Transfers through a relay that cuts them, and that counts what it carries."""

import contextlib
import itertools
import select
import signal
import socket
import socketserver
import subprocess
import threading

import numpy as np
import pytest

from tests.harness import BINARY, assert_same, eventually, load_model, run_cli, save_model

from .results import json_of, output_of

MIB = 1 << 20
SIZE = 12 * MIB
ZEROS = {"w": np.zeros(SIZE // 4, np.float32)}
VALUES = {"w": np.arange(SIZE // 4, dtype=np.float32)}


class Link(socketserver.BaseRequestHandler):
    """Ends once it has carried the relay's `allowance` one way. The daemon reads all that was carried."""

    def handle(self):
        relay = self.server
        with socket.create_connection(relay.target) as upstream, contextlib.suppress(ConnectionError):
            other = {self.request: upstream, upstream: self.request}
            carried = dict.fromkeys(other, 0)
            while max(carried.values()) < relay.allowance:
                source = select.select(other, [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                other[source].sendall(data)
                carried[source] += len(data)
                relay.carried += len(data)
            upstream.shutdown(socket.SHUT_WR)
            while carried[upstream] < relay.allowance and upstream.recv(1 << 16):
                pass
            relay.cuts += 1
            relay.on_cut()


class Relay(socketserver.TCPServer):
    """Carries one connection at a time."""

    def __init__(self, server, allowance):
        super().__init__(("127.0.0.1", 0), Link)
        self.target = tuple(server.address.split(":"))
        self.allowance, self.carried, self.cuts = allowance, 0, 0
        self.on_cut = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def cli(self, *arguments):
        return run_cli(*arguments, "--server", f"127.0.0.1:{self.server_address[1]}")


@pytest.fixture
def push_command(tmp_path):
    save_model(tmp_path / "update", VALUES)
    return ["push", tmp_path / "update", "--name", "a", "--weight", 1, "--round", 1, "--json"]


@pytest.mark.parametrize("budget", ["512MiB", "4MiB"], ids=["in memory", "on disk"])
def test_a_push_goes_on_from_each_cut(daemon, push_command, budget):
    server = daemon(ZEROS, memory_budget=budget)
    with Relay(server, 5 * MIB) as relay:
        assert json_of(relay.cli(*push_command))["payload_bytes"] == SIZE
    assert relay.cuts == 2
    assert_same(server.client.pull(1), VALUES)


def test_a_second_command_goes_on_from_the_first_and_a_third_sends_nothing(daemon, push_command):
    server = daemon(ZEROS)
    with Relay(server, 8 * MIB) as relay:
        relay.on_cut = lambda: setattr(relay, "allowance", 0)
        output_of(relay.cli(*push_command, "--patience", "1s"), 1)
    for repeated, most in [(False, 6 * MIB), (True, 10_000)]:
        with Relay(server, 2 * SIZE) as relay:
            assert json_of(relay.cli(*push_command))["repeated"] == repeated
        assert relay.carried < most
    assert_same(server.client.pull(1), VALUES)


def test_a_push_starts_again_if_a_restart_lost_its_beginning(daemon, push_command):
    server = daemon(ZEROS)

    def restart():
        server.kill()
        server.restart()
        relay.allowance = 2 * SIZE

    with Relay(server, 5 * MIB) as relay:
        relay.on_cut = restart
        output_of(relay.cli(*push_command))
    assert relay.cuts == 1
    assert_same(server.client.pull(1), VALUES)


@pytest.mark.parametrize("options", [[], ["--tensor", "w"]])
def test_a_pull_goes_on_from_each_cut(daemon, tmp_path, options):
    with Relay(daemon(VALUES), 5 * MIB) as relay:
        output_of(relay.cli("pull", tmp_path / "out", *options))
    assert relay.cuts == 2
    assert relay.carried < SIZE + MIB
    assert_same(load_model(tmp_path / "out"), VALUES)


@pytest.mark.parametrize("ending", ["signal", "no progress", "wrong digest"])
def test_a_pull_that_fails_midway_leaves_only_the_old_file(daemon, tmp_path, ending):
    server = daemon(VALUES)
    out = tmp_path / "pulled" / "out"
    out.parent.mkdir()
    out.write_text("old")
    if ending == "wrong digest":
        with server.model_path(0).open("r+b") as file:
            file.seek(-1, 2)
            file.write(b"\0")
        assert "does not match its digest" in server.cli("pull", out).stderr
    else:
        with Relay(server, 5 * MIB) as relay:
            relay.on_cut = lambda: setattr(relay, "allowance", 0)
            address = f"127.0.0.1:{relay.server_address[1]}"
            patience = "30s" if ending == "signal" else "1s"
            with subprocess.Popen([BINARY, "pull", out, "--server", address, "--patience", patience]) as pull:
                if ending == "signal":
                    eventually(lambda: len(list(out.parent.iterdir())) == 2)
                    pull.terminate()
            assert pull.returncode == (-signal.SIGTERM if ending == "signal" else 1)
    assert list(out.parent.iterdir()) == [out]
    assert out.read_text() == "old"


def test_a_pull_of_changes_outlasts_a_new_version(daemon, tmp_path):
    other = {"a": np.ones(1000, np.float32)}
    server = daemon(other | ZEROS)
    server.client.push("a", VALUES)
    server.client.pull(1)
    versions = itertools.count(2)

    def change_the_other_tensor():
        server.client.push("a", {"a": 2 * other["a"]})
        server.client.pull(next(versions), tensors=["a"])

    with Relay(server, 5 * MIB) as relay:
        relay.on_cut = change_the_other_tensor
        result = relay.cli("pull", tmp_path / "out", "--since", server.model_path(0))
    assert "Saved version 1" in output_of(result)
    assert "whole version" not in result.stderr
    assert_same(load_model(tmp_path / "out"), other | VALUES)
