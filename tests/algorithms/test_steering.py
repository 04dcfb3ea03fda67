"""--hold: an admin opens each round, with its cohort and its clients' config."""

from concurrent.futures import ThreadPoolExecutor

import fedagg
import numpy as np
import pytest

from tests.harness import f32, failure_of, pb, pb_grpc, refusal_of, run_cli

MODEL = {"w": f32(0)}


def release(server, round, **terms):
    stub = pb_grpc.AdminStub(server.client.channel)
    return stub.Release(pb.ReleaseRequest(round=round, **terms), timeout=60).repeated


def config(**numbers):
    return pb.Config(values={key: pb.Setting(number=value) for key, value in numbers.items()})


def train(address, names):
    seen = []
    with fedagg.Client(address, names=names) as client:
        for task in client.rounds():
            seen.append((task.round, task.name, task.config))
            task.push({"w": task.model["w"] + task.config["step"]}, weight=1)
    return sorted(seen, key=lambda row: row[:2])


@pytest.mark.threads
def test_an_admin_steers_each_round_across_a_restart(daemon):
    server = daemon(MODEL, hold=True, rounds=3, clients_per_round=3, min_clients=1, set=["step=1", "tag=x"])
    terms = [
        {},
        {
            "cohort": ["c", "a"],
            "config": {"step": np.float32(2)},
            "client_config": {"c": {"step": 4, "on": True}},
        },
        {"cohort": ["b"], "client_config": {"b": {"tag": "y"}}},
    ]
    values = []
    with ThreadPoolExecutor() as pool, fedagg.Admin(server.address, patience=20) as admin:
        training = pool.submit(train, server.address, ["a", "b", "c"])
        for turn in admin.rounds():
            assert (server.client.status().state, turn.config) == ("held", {"step": 1, "tag": "x"})
            if turn.round == 2:
                server.kill()
                server.start()
            values.append(turn.model["w"].item())
            turn.release(**terms[turn.round - 1])
        assert [*values, admin.pull()["w"].item()] == [0, 1, 4, 5]
        assert training.result() == [
            *((1, name, {"step": 1, "tag": "x"}) for name in "abc"),
            (2, "a", {"step": 2, "tag": "x"}),
            (2, "c", {"step": 4, "tag": "x", "on": True}),
            (3, "b", {"step": 1, "tag": "y"}),
        ]
    history = server.client.status().history
    assert [(row.selected, row.accepted, row.timed_out) for row in history] == [
        (0, 3, False),
        (2, 2, False),
        (1, 1, False),
    ]


def test_a_held_round_takes_nothing_and_its_release_is_durable_and_idempotent(daemon):
    server = daemon(MODEL, hold=True, clients_per_round=2, durability="round")
    refusal = refusal_of(server.client.push, "a", MODEL)
    assert (refusal.reason, refusal.open_round, refusal.retry_after_ms > 0) == ("paused", 1, True)
    assert server.client.wait("a", at_most_ms=20).HasField("heartbeat")
    assert not release(server, 1, cohort=["a", "b"], config=config(x=1, y=2))
    server.kill()
    server.start()
    assert server.client.status().state == "open"
    assert release(server, 1, cohort=["b", "a"], config=config(y=2, x=1))
    assert failure_of(release, server, 1, cohort=["a", "c"])[1] == "stale_round"
    assert failure_of(release, server, 2)[1] == "future_round"
    assert server.client.wait("b").task.config["y"].number == 2
    assert refusal_of(server.client.push, "c", MODEL).reason == "not_selected"
    server.client.push("a", MODEL)
    server.client.push("b", MODEL)
    server.client.pull(1)
    assert release(server, 1)
    assert server.client.status().state == "held"

    server.restart(hold=None, reset=["hold"])
    assert server.client.wait("c").task.config == {}
    assert failure_of(release, server, 2)[1] == "unsupported"


def test_a_damaged_release_is_noticed(daemon):
    server = daemon(MODEL, hold=True)
    release(server, 1, config=config(marker=1))
    server.stop()
    log = server.state_dir / "rounds/cohort.log"
    log.write_bytes(log.read_bytes().replace(b"marker", b"market"))
    for result in run_cli("verify", server.state_dir), run_cli(*server.arguments()):
        assert (result.returncode, "cohort.log" in result.stderr) == (1, True)


def test_bad_terms_leave_the_round_held(daemon):
    server = daemon(MODEL, hold=True, clients_per_round=2)
    with fedagg.Admin(server.address) as admin:
        turns = admin.rounds()
        turn = next(turns)
        for terms, error, message in [
            ({"cohort": ["a"]}, fedagg.Refused, "--min-clients is 2"),
            ({"cohort": ["a", "b", "a"]}, fedagg.Refused, "'a' twice"),
            ({"cohort": ["a", ""]}, fedagg.Refused, "client name"),
            ({"cohort": "ab"}, ValueError, "list of names"),
            ({"cohort": []}, ValueError, "list of names"),
            ({"config": {"lr": [1]}}, TypeError, "'lr'"),
            ({"config": dict.fromkeys(map(str, range(257)), 1)}, fedagg.Refused, "at most 256 keys"),
            ({"client_config": {"a": {"k": "x" * 1025}}}, fedagg.Refused, "'a'.*over 1024 bytes"),
            ({"cohort": [f"{number:0100}" for number in range(11_000)]}, ValueError, "1048576 bytes"),
        ]:
            with pytest.raises(error, match=message):
                turn.release(**terms)
        with pytest.raises(fedagg.Error, match="round 1 is still held"):
            next(turns)


def test_only_an_admin_may_steer_a_private_run(daemon):
    server = daemon(MODEL, hold=True, dp_noise=1, clip_norm=1, dp_epsilon=100)
    assert failure_of(release, server, 1)[1] == "unauthenticated"
    with fedagg.Admin(server.address) as admin, pytest.raises(fedagg.Refused, match="token"):
        next(admin.rounds())
    with fedagg.Admin(server.address, token_file=server.state_dir / "admin.token") as admin:
        next(admin.rounds()).release()
    assert server.client.status().state == "open"
