"""What the tests of this folder share."""

import threading

import grpc

from tests.harness import Refused, assert_same, eventually, f32, load_model, run_cli

ZERO = {"w": f32(0)}


def w(value):
    return {"w": f32(value)}


def outcome(replica, *arguments, **options):
    """The receipt of a push, or the reason for which it was finally refused."""
    try:
        return replica.push(*arguments, **options)
    except Refused as refused:
        return refused.refusal.reason


def assert_everywhere(replicas, version, model):
    """Each serves that version, and has it on its own disk."""
    for replica in replicas:
        assert_same(replica.pull(version), model)
        assert_same(load_model(replica.model_path(version)), model)


def assert_not_published(replica, version, patience=1.0):
    """A pull waits in vain, or is told that the replica is unavailable, and there is no such file."""
    try:
        replica.client.pull(version, timeout=patience)
    except grpc.RpcError as error:
        code = error.code()
    else:
        code = grpc.StatusCode.OK
    assert code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
    assert version not in replica.kept_versions()


def assert_unavailable(replica, name, tensors, **options):
    """The first answer to a new update is a refusal that invites another try."""
    try:
        answer = replica.client.push(name, tensors, **options)
    except Refused as refused:
        answer = refused.refusal
    assert getattr(answer, "reason", None) == "unavailable", answer
    assert answer.retry_after_ms > 0


def await_resend(replica, name, number):
    def is_asked():
        answer = replica.wait(name, after_round=number, pushed_round=number, at_most_ms=500)
        return answer.WhichOneof("answer") == "resend" and answer.resend

    assert eventually(is_asked).round == number


def is_left_alone(replica, name, number):
    """Whether Wait has nothing for a client that has a receipt for the open round."""
    answer = replica.wait(name, after_round=number, pushed_round=number, no_wait=True)
    return answer.WhichOneof("answer") == "heartbeat"


def discards(replica, number):
    eventually(lambda: replica.status().version >= number)
    summary = replica.history().round[number - 1]
    return [(each.replica, each.updates, each.reason) for each in summary.discarded_sums]


def train_until(client, version, model):
    """Starts a stock loop that sends `model(round)`, until the run ends at that version."""

    def take_part():
        for run in client.runs():
            for task in run.rounds():
                task.push(model(task.round), weight=1)
            if client.status().version >= version:
                return

    loop = threading.Thread(target=take_part, daemon=True)
    loop.start()
    return loop


def assert_verified(replica):
    if replica.process:
        replica.stop()
    result = run_cli("verify", replica.state_dir)
    assert result.returncode == 0, result.stdout + result.stderr
