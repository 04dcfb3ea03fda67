"""`fedagg adjust --server-lr` in a live run. tests/cluster/test_options.py does the same in a cluster."""

import math

import fedagg
import numpy as np
import pytest

from tests.algorithms.test_optimizers import Reference
from tests.harness import eventually, f32

from .test_control import admin_of, order

ZERO = {"w": f32(0)}
PLAIN_STEP = {"optimizer": "nesterov", "beta1": 0}  # so a version moves by --server-lr times the delta


def step_of(server):
    """How far a delta of 1 moves the model. The status must give the same rate."""
    number = server.client.status().version + 1
    before = server.client.pull(number - 1)["w"][0]
    server.client.push("a", {"w": f32(1)}, delta=True, round=number)
    step = server.client.pull(number)["w"][0] - before
    assert float(server.client.status().settings["server-lr"]) == pytest.approx(step)
    return pytest.approx(step)


@pytest.mark.threads
def test_the_open_round_gets_the_rate_and_a_rollback_restores_only_the_moments(daemon):
    server = daemon({"w": np.zeros(5)}, optimizer="nesterov", clients_per_round=2)
    deltas = np.random.default_rng(0).normal(size=(3, 5))

    def push(name, number, delta):
        server.client.push(name, {"w": delta}, delta=True, round=number)

    def check(number, *rates_and_deltas):
        reference = Reference(np.zeros(5), "nesterov")
        for reference.rate, delta in rates_and_deltas:
            reference.step(delta)
        np.testing.assert_allclose(server.client.pull(number)["w"], reference.x, rtol=0, atol=1e-12)

    for name in "ab":
        push(name, 1, deltas[0])
    push("a", 2, deltas[1])
    assert order(server, "adjust", "--server-lr", 0.4) == "Done: server-lr 0.7 -> 0.4, from round 2\n"
    assert "No change" in order(server, "adjust", "--server-lr", 0.4)
    server.kill()
    server.start()
    push("b", 2, deltas[1])
    check(2, (0.7, deltas[0]), (0.4, deltas[1]))

    order(server, "rollback", "--to", 1)
    for name in "ab":
        push(name, 4, deltas[2])
    check(4, (0.7, deltas[0]), (0.4, deltas[2]))
    with admin_of(server) as admin:
        first, second = admin.audit_log()
    assert (first.action, first.detail) == ("adjust", "server-lr 0.7 -> 0.4, from round 2")
    assert second.action == "rollback"


def test_the_rate_lasts_until_a_start_changes_or_resets_the_option(daemon):
    server = daemon(ZERO, **PLAIN_STEP)
    order(server, "adjust", "--server-lr", 0.25)
    server.restart(server_lr=0.7)  # the default, so nothing new
    assert "an admin's changes stand: server-lr 0.7 -> 0.25" in server.log
    assert step_of(server) == 0.25
    server.restart(server_lr=2)
    assert step_of(server) == 2
    server.restart(server_lr=0.7)
    assert step_of(server) == 0.7

    order(server, "adjust", "--server-lr", 0.5)
    order(server, "adjust", "--set", "lr=1")
    assert step_of(server) == 0.5
    server.restart(server_lr=None, reset="server-lr")
    server.restart(reset=None)
    assert step_of(server) == 0.7


def test_a_round_that_cannot_be_published_keeps_its_rate(daemon):
    server = daemon(ZERO, server_lr=1, **PLAIN_STEP)
    server.model_path(1).mkdir()
    server.client.push("a", {"w": f32(1)}, delta=True)
    eventually(lambda: "cannot publish version 1" in server.log)
    with fedagg.Admin(server.address, patience=0.2) as admin, pytest.raises(fedagg.Unavailable) as failure:
        admin.adjust(server_lr=0.5)
    assert "cannot publish version 1" in str(failure.value)
    server.kill()
    server.model_path(1).rmdir()
    server.start()
    with admin_of(server) as admin:
        assert admin.adjust(server_lr=0.5) == 2
    assert server.client.pull(1)["w"] == 1
    assert step_of(server) == 0.5


def test_a_round_that_awaits_an_external_result_gets_the_rate(daemon):
    server = daemon(ZERO, aggregator="external", **PLAIN_STEP)
    server.client.push("a", {"w": f32(1)})
    with admin_of(server) as admin:
        closed = next(admin.closed_rounds())
        assert admin.adjust(server_lr=0.5) == 1
        closed.publish({"w": f32(4)})
    assert server.client.pull(1)["w"] == 2


def test_senseless_rates_change_nothing(daemon):
    server = daemon(ZERO, **PLAIN_STEP)
    for text in ["0", "-1", "inf", "nan", "auto"]:
        result = server.cli("adjust", f"--server-lr={text}")
        assert (result.returncode, "expected a number above 0" in result.stderr) == (2, True), result.stderr
    with admin_of(server) as admin:
        for rate in [0, -1, math.inf, math.nan]:
            with pytest.raises(fedagg.Refused, match="--server-lr: expected a number above 0"):
                admin.adjust(server_lr=rate, clients_per_round=5)
    assert step_of(server) == 0.7
    assert "means nothing to --optimizer none" in daemon(ZERO).cli("adjust", "--server-lr", 1).stderr
