"""Secure rounds together with the daemon's other features, and the options that are refused."""

import functools
import time
import types

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.harness import Daemon, eventually, failure_of, pb, pb_grpc, push_messages, refusal_of, run_cli
from tests.harness.secure import PHASES, SecureSite, outcomes, play

from .sites import MODEL, admin, assert_value, counted, sites_of


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"clients_per_round": 2}, "--clients-per-round of at least 3"),
        ({"min_clients": 2}, "--min-clients of at least 3"),
        ({"aggregator": "median"}, "combined with --aggregator median"),
        ({"aggregator": "scaffold"}, "combined with --aggregator scaffold"),
        ({"aggregator": "fednova"}, "combined with --aggregator fednova"),
        ({"aggregator": "external"}, "combined with --aggregator external"),
        ({"mode": "async"}, "combined with --mode async"),
        ({"reproducible": True}, "combined with --reproducible"),
        ({"cluster": "127.0.0.1:1"}, "--cluster cannot be combined with --secure-aggregation"),
        ({"secure_range": 0}, "--secure-range must be"),
        ({"clients_per_round": 20000}, "--secure-aggregation keeps a whole round"),
        ({"secure_aggregation": False, "secure_range": 4}, "no effect without --secure-aggregation"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, options, words):
    server = Daemon(tmp_path, MODEL, **{"clients_per_round": 3, "secure_aggregation": True} | options)
    result = run_cli(*server.arguments())
    assert result.returncode != 0
    assert words in result.stderr


def test_a_run_stays_secure_when_the_flag_is_left_out(secure):
    server = secure(secure_range=2)
    server.restart(secure_aggregation=None, secure_range=None)
    assert server.client.wait("a").task.secure == pb.SecureTerms(protocol=1, range=2)


def test_a_setting_that_changes_in_a_round_waits_for_the_next(secure):
    server = secure(set="lr=1")
    admin(server, "adjust", "--set", "lr=2")
    first = SecureSite(server, "a", 1)
    admin(server, "adjust", "--set", "lr=3")
    admin(server, "extend", "--rounds", 12)
    eventually(lambda: list((server.state_dir / "journal").glob("*.task")))
    server.kill()
    server.start()
    sites = [first, SecureSite(server, "b", 2), SecureSite(server, "c", 3)]
    assert [site.task.config["lr"].integer for site in sites] == [2, 2, 2]
    assert [site.task.rounds for site in sites] == [10, 10, 10]
    play(sites)
    assert_value(server, 1, 2)
    task = server.client.wait("a").task
    assert (task.config["lr"].integer, task.rounds) == (3, 12)
    assert "at least 3" in server.cli("adjust", "--min-clients", 2).stderr


@pytest.mark.threads
@pytest.mark.parametrize("is_paused", [False, True])
def test_closing_a_round_forms_its_last_group(secure, is_paused):
    server = secure(5)
    sites = sites_of(server)
    for site in sites[:2]:
        site.send("ready")
    assert "only 2 of the 3 sites" in server.cli("close").stderr
    sites[2].send("ready")
    if is_paused:
        admin(server, "pause")
    admin(server, "close")
    play(sites, last="share")
    server.restart()
    play(sites, "uploaded")
    assert_value(server, 1, 2)
    assert server.client.history().round[0].closed_by_admin
    assert server.client.status().paused == is_paused


def test_a_smaller_round_forms_its_group_at_once(secure):
    server = secure(5)
    sites = sites_of(server)
    for site in sites:
        site.send("ready")
    admin(server, "adjust", "--clients-per-round", 3)
    play(sites)
    assert_value(server, 1, 2)


@pytest.mark.threads
def test_a_private_round_cannot_shrink_below_its_groups(secure):
    server = secure(5, dp_noise=1, dp_epsilon=100, clip_norm=1)
    play(sites_of(server, "abcde"), last="share")
    smaller = ["--clients-per-round", 3, "--min-clients", 3]
    result = server.cli("adjust", *smaller, "--token-file", server.state_dir / "admin.token")
    assert "less than the 5 updates" in result.stderr


def test_calls_that_wait_cannot_hold_up_a_group(secure):
    server = secure(memory_limit="128MiB", max_connections=16)
    sites = sites_of(server)
    waiting = [server.client.start_wait(f"idle-{number}", after_round=9) for number in range(9)]
    for call in waiting:
        assert next(call).HasField("heartbeat")
    assert failure_of(server.client.wait, "one-more")[1] == "busy"
    assert failure_of(sites[0].receive, "ready")[1] == "busy"
    assert server.client.status().secure.ready == 1

    def is_answered(site, phase):
        return not site.send(phase).HasField("heartbeat")

    for phase in PHASES:
        for site in sites:
            site.send(phase)
        for site in sites:
            eventually(functools.partial(is_answered, site, phase))
            site.receive(phase)
    assert_value(server, 1, 2)


def test_a_restart_does_not_close_a_paused_round(secure):
    server = secure(cohort=True)
    sites = sites_of(server)
    play(sites, last="confirm")
    admin(server, "pause")
    play(sites, "unmask")
    assert outcomes(sites) == ["COUNTED"] * 3
    server.restart()
    assert sites[0].receive("unmask").outcome.state == pb.Outcome.COUNTED  # so the version has been hashed
    admin(server, "block", "z")  # which waits for a round that is closing
    assert server.client.status().version == 0
    admin(server, "resume")
    assert_value(server, 1, 2)


def test_a_rollback_ends_the_groups(secure):
    server = secure()
    play(sites_of(server))
    sites = sites_of(server)
    play(sites, last="uploaded")
    admin(server, "rollback", "--to", 0)
    play(sites, "confirm")
    assert outcomes(sites) == ["LEFT_OUT"] * 3
    assert_value(server, 2, 0)
    play(sites_of(server))
    assert_value(server, 3, 2)


def test_a_blocked_site_drops_out(secure):
    server = secure(4)
    *others, blocked = sites = sites_of(server, "abcd")
    play(sites, last="share")
    admin(server, "block", "d")
    assert refusal_of(blocked.upload).reason == "not_selected"
    assert failure_of(blocked.send, "ready")[1] == "not_selected"
    play(others, "uploaded")
    assert_value(server, 1, 2)


def test_stopping_a_run_erases_its_groups(secure):
    server = secure()
    sites = sites_of(server)
    play(sites, last="uploaded")
    admin(server, "run", "stop")
    assert sites[0].receive("confirm").outcome.state == pb.Outcome.LEFT_OUT
    assert not list((server.state_dir / "journal").glob("[0-9]*"))


def test_only_the_cohort_can_be_ready(secure):
    server = secure(cohort=True, over_select=1.3)
    *sites, spare = sites_of(server, "abcd")
    assert failure_of(SecureSite(server, "e", task=spare.task).send, "ready")[1] == "not_selected"
    play(sites)
    play([spare])
    assert outcomes([*sites, spare]) == ["COUNTED"] * 3 + ["LEFT_OUT"]
    assert_value(server, 1, 2)
    (summary,) = server.client.history().round
    assert (summary.selected, summary.accepted, summary.abandoned) == (4, 3, 1)


def test_a_member_uploads_even_if_its_place_has_run_out(secure):
    server = secure(cohort=True, over_select=1, abandon_after="500ms")
    sites = sites_of(server)
    play(sites, last="share")
    eventually(lambda: server.client.status().outstanding == 0)
    for name in "xyz":
        server.client.wait(name)
    play(sites, "uploaded")
    assert counted(server) == ["a", "b", "c"]


def test_a_release_gives_all_sites_one_config(secure):
    server = secure(4, min_clients=3, hold=True)
    release = pb_grpc.AdminStub(server.client.channel).Release
    config = pb.Config(values={"fast": pb.Setting(flag=True)})
    assert failure_of(release, pb.ReleaseRequest(round=1, client_config={"a": config}))[1] == "invalid"
    release(pb.ReleaseRequest(round=1, config=config, cohort=["a", "b", "c"]))
    sites = sites_of(server)
    assert sites[0].task.config["fast"].flag
    play(sites)
    assert_value(server, 1, 2)


def test_an_optimiser_and_evaluations_work_as_in_a_plain_run(secure, daemon):
    options = {"optimizer": "adam", "server_lr": 0.1, "model": {"w": MODEL["w"]}}
    server, plain = secure(**options), daemon(clients_per_round=3, **options)
    play(sites_of(server))
    for delta, name in enumerate("abc", 1):
        plain.client.push(name, {"w": MODEL["w"] + delta})
    assert_value(server, 1, plain.client.pull(1)["w"][0])
    assert server.client.wait("a", evaluates=True).evaluate.HasField("secure")


@pytest.mark.threads
def test_a_relay_sends_the_sum_of_its_secure_round(daemon, relay):
    root = daemon(MODEL, set="lr=1")
    server = relay(root, clients_per_round=4, secure_aggregation=True)
    *sites, dropout = everyone = sites_of(server, "abcd")
    play(everyone, last="share")
    dropout.leave()
    play(sites, "uploaded")
    assert_value(root, 1, 2)
    assert root.client.history().round[0].relayed == 3

    sites = sites_of(server, "abcd")
    play(sites, last="share")
    sites[0].upload(check_error=1)
    play(sites, "uploaded")
    assert_value(root, 2, 2)
    assert counted(server, 2) == []


def test_a_relay_that_is_killed_after_its_round_has_the_same_sum(daemon, relay):
    root = daemon(MODEL, clients_per_round=2)
    server = relay(root, clients_per_round=3, secure_aggregation=True)
    play(sites_of(server))
    eventually(lambda: root.client.status().accepted)
    server.kill()
    server.start()
    root.client.push("z", MODEL)
    assert_value(server, 1, 1.5)
    assert counted(server) == ["a", "b", "c"]


def test_a_secure_relay_cannot_join_a_reproducible_run(daemon, relay):
    root = daemon(MODEL, reproducible=True)
    server = relay(root, joins=False, clients_per_round=3, secure_aggregation=True)
    eventually(lambda: "the parent runs with --reproducible" in server.log)


def test_a_later_run_can_be_secure(daemon):
    server = daemon(MODEL)
    admin(server, "run", "stop")
    options = ["--secure-aggregation", "--clients-per-round", 3, "--model", server.options["model"]]
    admin(server, "run", "start", "second", *options)
    play(sites_of(server))
    assert_value(server, 1, 2)


def test_a_secure_run_takes_no_partial_sums(secure):
    server = secure()
    assert "--secure-aggregation" in server.client.status().sum_terms.refusal
    messages = push_messages("a", {}, partial_sum=pb.PartialSum(clients=3))
    assert refusal_of(server.client.send, messages).reason == "incomplete"


def test_an_enrolled_site_signs_with_the_key_of_its_certificate(fed):
    credentials = {name: fed.enroll(name) for name in "abc"}
    fed.serve(clients_per_round=3, secure_aggregation=True)
    sites = [
        SecureSite(types.SimpleNamespace(client=fed.connect(held)), name)
        for name, held in credentials.items()
    ]
    play(sites, last="ready")
    assert failure_of(sites[0].send, "advert")[1] == "malformed"
    assert failure_of(sites[0].call, client="b", leave="")[1] == "bad_name"
    for site in sites:
        site.signer = load_pem_private_key(credentials[site.name]["key"].encode(), None)
        site.messages.clear()
    play(sites, "advert")
    assert outcomes(sites) == ["COUNTED"] * 3


@pytest.mark.release
def test_an_upload_that_keeps_moving_outlasts_the_timeout(secure):
    server = secure(model={"w": np.zeros(1 << 20, np.float32)}, secure_timeout="2s")
    slow, *others = sites = sites_of(server)
    play(sites, last="share")
    for site in others:
        site.upload()
    with server.client.upload() as upload:
        for message in slow.upload_messages(chunk=1 << 18):
            upload.send(message)
            time.sleep(0.25)
        slow.receipt = upload.finish()
    play(sites, "uploaded")
    assert outcomes(sites) == ["COUNTED"] * 3
