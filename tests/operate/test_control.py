"""An admin's orders to a live run."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import fedagg
import numpy as np
import pytest

from tests.harness import (
    assert_same,
    eventually,
    f32,
    failure_of,
    pb,
    pb_grpc,
    refusal_of,
    run_cli,
)

MODEL = {"w": f32(0, 0), "b": f32(1)}


def admin_of(server):
    token = server.state_dir / "admin.token"
    return fedagg.Admin(server.address, token_file=token if token.exists() else None, patience=20)


def order(server, *words):
    result = server.cli(*words)
    assert result.returncode == 0, result.stderr
    return result.stdout


def control(server, **fields):
    return pb_grpc.AdminStub(server.client.channel).Control(pb.ControlRequest(**fields), timeout=60)


def push(server, name, value, **fields):
    return server.client.push(name, {"w": f32(value, value)}, **fields)


def play(server, *values):
    """One round of one client for each value."""
    for value in values:
        server.client.pull(push(server, "a", value).round)


def crash(server, **changes):
    server.kill()
    server.restart(**changes)


def has_task(server, name):
    return any(answer.HasField("task") for answer in server.client.start_wait(name, no_wait=True))


# ---- Pausing


def test_a_pause_holds_clients_and_the_clock_and_survives_a_crash(daemon):
    server = daemon(MODEL, clients_per_round=3, min_clients=1, round_timeout="1h", idle_timeout="100ms")
    push(server, "a", 1)
    assert order(server, "pause").startswith("Done")
    assert order(server, "pause").startswith("No change")
    clock = server.client.status().round_seconds
    order(server, "adjust", "--round-timeout", "1ms", "--clients-per-round", 2, "--min-clients", 1)
    assert server.client.status().round_seconds == clock
    crash(server)
    with ThreadPoolExecutor() as pool, admin_of(server) as admin:
        admin.adjust(round_timeout=3600)
        with fedagg.Client(server.address, name="b", patience=0.1) as client:
            pushing = pool.submit(client.push, {"w": f32(3, 3)}, weight=1)
            time.sleep(0.4)  # past its patience, and the server's
            status = admin.status()
            assert (status.state, status.paused, status.accepted, status.version) == ("paused", True, 1, 0)
            assert not has_task(server, "c")
            assert not pushing.done()
            admin.resume()
            assert pushing.result().round == 1
    assert server.client.pull(1)["w"].tolist() == [2, 2]


def test_a_place_in_the_cohort_outlasts_a_pause(daemon):
    server = daemon(MODEL, cohort=True, over_select=1, abandon_after="100ms", hold=True)
    stub = pb_grpc.AdminStub(server.client.channel)
    control(server, paused=True)
    stub.Release(pb.ReleaseRequest(round=1, cohort=["a"]))
    time.sleep(0.3)
    status = server.client.status()
    assert (status.state, status.outstanding, status.abandoned) == ("paused", 1, 0)
    control(server, paused=False)
    eventually(lambda: server.client.status().abandoned == 1)


# ---- Closing, extending and adjusting


def test_a_round_is_closed_below_its_quorum_once(daemon):
    server = daemon(MODEL, clients_per_round=5)
    assert "no update yet" in server.cli("close").stderr
    push(server, "a", 1)
    push(server, "b", 3)
    order(server, "pause")
    assert "with 2 of 5" in order(server, "close")
    crash(server)
    assert server.client.pull(1)["w"].tolist() == [2, 2]
    order(server, "resume")
    push(server, "a", 5)
    assert control(server, close_round=1).repeated
    status = server.client.status()
    assert (status.version, status.accepted) == (1, 1)
    assert status.history[0].closed_by_admin
    assert not status.history[0].timed_out


def test_an_order_to_close_outlives_a_crash_but_not_the_end_of_the_run(daemon):
    server = daemon(MODEL, clients_per_round=2)
    push(server, "a", 1)
    for number, rounds in [(1, 10), (2, 1)]:
        server.model_path(number).mkdir()  # so that the version cannot appear
        control(server, close_round=number)
        server.kill()
        server.model_path(number).rmdir()
        server.restart(rounds=rounds)
        assert server.client.pull(1)["w"].tolist() == [1, 1]
        if number == 1:
            push(server, "a", 2)
    order(server, "extend", "--by", 1)
    assert (server.client.status().state, server.client.status().accepted) == ("open", 1)


def test_a_finished_run_is_extended_until_its_option_changes(daemon):
    server = daemon(MODEL, rounds=1, cohort=True)
    play(server, 1)
    assert "rounds 1 -> 3" in order(server, "extend", "--by", 2)
    assert has_task(server, "a")
    play(server, 2)
    assert "must be more than" in server.cli("extend", "--rounds", 2).stderr
    crash(server)
    assert server.client.status().rounds == 3
    server.restart(rounds=7)
    assert server.client.status().rounds == 7
    server.restart(rounds=1)
    assert server.client.status().state == "finished"


def test_an_extension_overrules_an_early_stop(daemon):
    server = daemon(MODEL, keep_best="loss:min", stop_after_stalled=1)
    for version in (0, 1):
        assert server.client.wait("a", evaluates=True).HasField("evaluate")
        server.client.report("a", version, loss=1)
        if version == 0:
            play(server, 1)
    assert server.client.status().stopped_early
    order(server, "extend", "--by", 2)
    for _ in range(2):
        status = server.client.status()
        assert (status.state, status.rounds, status.stopped_early) == ("open", 3, False)
        crash(server)


def test_adjustments_reach_the_open_round_and_stand_until_configured_otherwise(daemon):
    server = daemon(MODEL, clients_per_round=4, set=["lr=0.1", "epochs=1", "old=x"])

    def config():
        values = server.client.wait("z").task.config
        return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}

    push(server, "a", 1)
    push(server, "b", 3)
    with admin_of(server) as admin:
        admin.adjust(clients_per_round=2, config={"lr": 0.5, "epochs": 2, "tag": "7"}, unset=["old"])
    assert server.client.pull(1)["w"].tolist() == [2, 2]
    assert config() == {"lr": 0.5, "epochs": 2, "tag": "7"}
    assert "fedagg_round_size 2\n" in server.get("/metrics").text

    crash(server, set=["lr=0.2", "epochs=1", "old=x"])
    assert config() == {"lr": 0.2, "epochs": 2, "tag": "7"}
    push(server, "a", 1)
    order(server, "adjust", "--min-clients", 1, "--round-timeout", "1ms")
    assert server.client.pull(2)["w"].tolist() == [1, 1]

    server.restart(clients_per_round=6)
    status = server.client.status()
    assert (status.clients_per_round, status.min_clients, status.round_timeout_seconds) == (6, 6, 0.001)


def test_changes_pass_the_checks_of_a_start(daemon):
    model = {"w": np.zeros(1024, np.float32)}
    server = daemon(model, aggregator="krum", byzantine=1, clients_per_round=5, disk_budget="1MiB")
    server.client.push("a", model)
    for words, complaint in [
        (("adjust", "--clients-per-round", 4), "needs 5 updates"),
        (("adjust", "--min-clients", 6), "cannot be more than"),
        (("adjust", "--clients-per-round", 1000), "--disk-budget"),
        (("adjust", "--clients-per-round", 2**30), "--clients-per-round"),
        (("close",), "needs 5 updates"),
        (("rollback", "--to", 3), "no version 3"),
        (("block", "a\n"), "name"),
    ]:
        result = server.cli(*words)
        assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr
    assert failure_of(control, server)[1] == "malformed"
    assert server.cli("adjust").returncode == server.cli("extend").returncode == 2
    assert order(server, "audit") == ""
    assert server.client.status().state == "open"


# ---- Blocking


def test_a_blocked_client_is_kept_out_but_what_has_counted_stays(daemon):
    server = daemon(MODEL, clients_per_round=2)
    push(server, "b", 1, round=1)
    for name in "bca":
        order(server, "block", name)
    order(server, "unblock", "a")
    crash(server)
    assert push(server, "b", 1, round=1).repeated
    assert "blocked" in refusal_of(push, server, "c", 9).message
    push(server, "a", 3)
    assert server.client.pull(1)["w"].tolist() == [2, 2]
    status = server.client.status()
    assert (status.blocked, status.awaited) == (["b", "c"], ["a"])
    assert "Blocked   b, c\n" in order(server, "status")
    assert not has_task(server, "b")
    assert not server.client.report("b", 1, loss=0)
    waiting = server.client.start_wait("b")
    order(server, "unblock", "b")
    assert any(answer.HasField("task") for answer in waiting)


def test_the_draw_passes_over_blocked_names(daemon, tmp_path):
    (tmp_path / "roster").write_text("a\nb\nc\n")
    server = daemon(MODEL, roster=tmp_path / "roster", over_select=1)
    control(server, block="a")
    control(server, block="b")
    for number in (1, 2, 3):
        assert server.client.status().awaited == ["c"]
        push(server, "c", 1)
        server.client.pull(number)


# ---- Rolling back


def test_a_rollback_publishes_old_values_and_discards_the_open_round(daemon):
    server = daemon(MODEL, clients_per_round=2, keep_versions=2)
    for number in (1, 2):
        push(server, "a", number)
        push(server, "b", number)
        server.client.pull(number)
    eventually(lambda: server.kept_versions() == [1, 2])
    assert "no longer kept" in server.cli("rollback", "--to", 0).stderr
    push(server, "a", 100, round=3)
    rollback = pb.Rollback(version=1, order_id=7)
    assert control(server, roll_back=rollback).round == 3
    for _ in range(2):
        again = control(server, roll_back=rollback)
        assert (again.repeated, again.round) == (True, 3)
        changes = server.client.pull(3, since_version=2)
        assert {name: values.tolist() for name, values in changes.items()} == {"w": [1, 1], "b": [1]}
        assert refusal_of(push, server, "a", 100, round=3).reason == "stale_round"
        assert server.client.wait("a", after_round=3, pushed_round=3).task.round == 4
        last = server.client.status().history[-1]
        assert (last.restored_version, last.discarded, last.accepted) == (1, 1, 0)
        crash(server)
    push(server, "a", 1, delta=True)
    push(server, "b", 3, delta=True)
    assert server.client.pull(4)["w"].tolist() == [3, 3]
    with admin_of(server) as admin:
        assert {record.version for record in admin.history(per_client=True).clients} == {1, 2, 4}
        assert [summary.restored_version for summary in admin.history().rounds] == [None, None, 1, None]
    assert "(rolled back to version 1)" in order(server, "history")
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0


@pytest.mark.parametrize("back_to", [0, 1])
def test_after_a_rollback_the_optimiser_goes_on_as_if_the_later_rounds_had_never_been(daemon, back_to):
    model = {"w": np.array([0.5, -1], np.float16)}
    options = {"optimizer": "adam", "bias_correction": True}
    straight, detoured = daemon(model, **options), daemon(model, **options)
    play(straight, *[1][:back_to], 2, 3)
    play(detoured, 1, 50, -9)
    order(detoured, "rollback", "--to", back_to)
    play(detoured, 2)
    crash(detoured)
    play(detoured, 3)
    for ahead in (1, 2):
        assert_same(detoured.client.pull(4 + ahead), straight.client.pull(back_to + ahead))


def test_a_rollback_that_a_crash_cuts_short_leaves_the_round_whole(daemon):
    server = daemon(MODEL, clients_per_round=2, optimizer="momentum")
    push(server, "a", 1)
    obstacle = server.model_path(1)
    obstacle.mkdir()  # so that every step is taken but the version's rename
    rollback = pb.Rollback(version=0, order_id=7)
    assert failure_of(control, server, roll_back=rollback)[1] == "storage_failed"
    server.kill()
    obstacle.rmdir()
    server.restart()
    assert server.client.status().accepted == 1
    push(server, "b", 3)
    assert server.client.pull(1)["w"].tolist() == [2, 2]
    crash(server)
    answer = control(server, roll_back=rollback)
    assert (answer.repeated, answer.round) == (False, 2)


def test_no_stale_update_crosses_a_rollback(daemon):
    server = daemon(MODEL, mode="async")
    play(server, 1, 2)
    order(server, "rollback", "--to", 1)
    for _ in range(2):
        assert refusal_of(push, server, "late", 9, round=3).reason == "stale_round"
        crash(server)
    play(server, 4)
    assert push(server, "late", 9, round=4).staleness == 1


def test_a_rollback_under_hold_and_external_rules(daemon):
    server = daemon(MODEL, aggregator="external", hold=True, clients_per_round=2)
    stub = pb_grpc.AdminStub(server.client.channel)
    order(server, "rollback", "--to", 0)
    stub.Release(pb.ReleaseRequest(round=2))
    push(server, "a", 1)
    order(server, "rollback", "--to", 0)
    assert server.client.status().state == "held"
    stub.Release(pb.ReleaseRequest(round=3))
    push(server, "a", 1)
    order(server, "close")
    assert "awaits an admin" in server.cli("rollback", "--to", 0).stderr
    crash(server)
    eventually(lambda: server.client.status().state == "awaiting_admin")


def test_a_rollback_is_refused_where_clients_keep_a_part_of_the_state(daemon):
    assert "control variate" in daemon(MODEL, aggregator="scaffold").cli("rollback", "--to", 0).stderr


def test_a_private_run_takes_orders_only_from_admins_and_refunds_nothing(daemon):
    server = daemon(MODEL, dp_noise=2, clip_norm=1, dp_epsilon=3.5)
    for command in ("pause", "audit"):
        assert "admin" in server.cli(command).stderr
    with admin_of(server) as admin:
        affordable = admin.status().privacy.rounds_left
        play(server, 1)
        admin.roll_back(0)
        assert admin.status().rounds == affordable + 1
        play(server, *[1] * (affordable - 1))
        spent = admin.status().privacy
        final = admin.roll_back(affordable)
        with pytest.raises(fedagg.Refused, match="budget is spent"):
            admin.extend(20)
        crash(server)
        status = admin.status()
        assert (status.state, status.version, status.privacy) == ("finished", final, spent)
        assert {entry.who for entry in admin.audit_log()} == {"admin.token"}


@pytest.mark.threads
@pytest.mark.filterwarnings("ignore::fedagg.UpdateWarning")
def test_orders_amid_training_never_count_an_update_against_the_wrong_base(daemon):
    server = daemon({"w": f32(0)}, clients_per_round=2, rounds=0, keep_versions=0)

    def train(name):
        with fedagg.Client(server.address, name=name) as client:
            for task in client.rounds():
                task.push({"w": task.model["w"] + 1}, weight=1)

    with ThreadPoolExecutor() as pool, admin_of(server) as admin:
        clients = [pool.submit(train, name) for name in "abc"]
        try:
            for turn in range(6):
                server.client.pull(admin.roll_back(turn) + 1)
                admin.adjust(clients_per_round=1 + turn % 2, config={"turn": turn})
                (admin.unblock if turn % 2 else admin.block)("c")
        finally:
            admin.unblock("c")
            admin.pause()
            admin.extend(rounds=admin.status().version + 2)
            admin.resume()
        for client in clients:
            client.result()
    values = [0]
    for summary in server.client.history().round:
        is_rollback = summary.HasField("restored_version")
        values.append(values[summary.restored_version] if is_rollback else values[-1] + 1)
        assert server.client.pull(summary.round)["w"].tolist() == values[-1:]


# ---- The stored files


def test_the_audit_log_keeps_every_change_in_order_past_a_torn_tail(daemon):
    server = daemon(MODEL)
    order(server, "pause")
    server.kill()
    with (server.state_dir / "audit.log").open("ab") as log:
        log.write(b"FAr1torn")
    server.restart()
    names = [f"site-{number}" for number in range(101)]
    for name in names:
        control(server, block=name)
    entries = [json.loads(line) for line in order(server, "audit", "--json").splitlines()]
    assert [entry["action"] for entry in entries] == ["pause"] + ["block"] * len(names)
    assert {entry["run_id"] for entry in entries} == {server.client.status().run_id}
    with admin_of(server) as admin:
        assert [entry.detail for entry in admin.audit_log()[1:]] == [f"'{name}' is blocked" for name in names]


def test_an_order_that_cannot_be_recorded_is_not_obeyed_and_damage_is_noticed(daemon):
    server = daemon(MODEL)
    (server.state_dir / "audit.log").mkdir()
    assert failure_of(control, server, paused=True)[1] == "storage_failed"
    assert server.client.status().state == "open"
    (server.state_dir / "audit.log").rmdir()
    control(server, paused=True)
    server.stop()
    stored = server.state_dir / "run.controls"
    stored.write_bytes(stored.read_bytes()[:-1])
    assert "run.controls is corrupt" in run_cli(*server.arguments()).stderr
