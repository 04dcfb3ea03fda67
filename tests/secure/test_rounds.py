"""Secure rounds at the daemon: dropouts, failed groups, restarts and bad messages."""

import numpy as np
import pytest

from tests.harness import eventually, f32, failure_of, pb, refusal_of, run_cli
from tests.harness.secure import PHASES, SecureSite, outcomes, play

from .sites import MODEL, assert_value, counted, sites_of


def fate(server, name):
    return pb.Fate.State.Name(server.client.wait(name, pushed_round=1, fate_only=True).fate.state)


@pytest.mark.threads
def test_rounds_give_the_weighted_mean_and_leave_no_files(secure):
    server = secure(model=MODEL | {"fixed": f32(7)}, freeze="fixed", rounds=2, set=["lr=0.1", "n=-3", "s=x"])
    for version in (1, 2):
        sites = [SecureSite(server, name, delta, delta) for delta, name in enumerate("abc", 1)]
        play(sites)
        assert outcomes(sites) == ["COUNTED"] * 3
        assert {site.outcome.sites for site in sites} == {3}
        assert_value(server, version, version * 14 / 6)
    assert counted(server, 2) == ["a", "b", "c"]
    eventually(lambda: not list((server.state_dir / "journal").glob("[0-9]*")))


@pytest.mark.parametrize(
    ("phase", "says_so"), [*((phase, True) for phase in PHASES[1:]), ("uploaded", False), ("confirm", False)]
)
def test_a_dropout_counts_only_if_it_has_uploaded(secure, phase, says_so):
    server = secure(4)
    *others, last = sites = sites_of(server, "abcd")
    play(sites, last=PHASES[PHASES.index(phase) - 1])
    if says_so:
        last.leave()
    else:
        server.restart(secure_timeout="2s")
    play(others, first=phase)
    assert outcomes(others) == ["COUNTED"] * 3
    survives = phase in ("confirm", "unmask")
    assert_value(server, 1, 2.5 if survives else 2)
    assert counted(server) == list("abcd" if survives else "abc")
    assert fate(server, "d") == ("PUBLISHED" if survives else "DROPPED")


def test_a_failed_group_leaves_the_model_and_the_history_without_its_updates(secure):
    server = secure()
    a, b, c = sites = sites_of(server)
    play(sites, last="share")
    a.upload(metrics={"loss": 1})
    b.upload()
    c.leave()
    play([a, b], first="uploaded")
    assert outcomes([a, b]) == ["LEFT_OUT"] * 2
    assert "upload phase" in a.outcome.reason
    for _ in range(2):
        assert_value(server, 1, 0)
        (summary,) = server.client.history().round
        assert (summary.accepted, summary.weight, dict(summary.metrics)) == (0, 0, {})
        assert (counted(server), fate(server, "a")) == ([], "DROPPED")
        assert a.receive("uploaded").outcome.state == pb.Outcome.LEFT_OUT
        server.stop()
        assert run_cli("verify", server.state_dir).returncode == 0
        server.start()
    play(sites_of(server))
    assert_value(server, 2, 2)


def test_a_round_keeps_the_group_that_did_not_fail(secure):
    server = secure(130)
    sites = [SecureSite(server, f"s{number:03}", number / 100) for number in range(130)]
    play(sites, last="ready")
    first, second = ([site for site in sites if site.group == number] for number in (1, 2))
    assert len(first) == len(second) == 65
    for site in first[4:] + second[4:]:  # a group's threshold counts only the sites that advertise
        site.leave()
    first, second = first[:4], second[:4]
    play(first + second, "advert", "share")
    second[0].upload(check_error=1)
    play(first + second, "uploaded")
    assert outcomes(first + second) == ["COUNTED"] * 4 + ["LEFT_OUT"] * 4
    for _ in range(2):
        assert_value(server, 1, np.mean([site.delta for site in first]))
        assert counted(server) == [site.name for site in first]
        assert (fate(server, first[0].name), fate(server, second[0].name)) == ("PUBLISHED", "DROPPED")
        assert first[0].receive("unmask").outcome.sites == 4
        assert second[0].receive("unmask").outcome.state == pb.Outcome.LEFT_OUT
        server.restart()


def test_an_attempt_that_fails_before_upload_starts_again(secure):
    server = secure()
    a, b, c = sites = sites_of(server)
    play(sites, last="advert")
    earlier = a.attempt
    c.leave()
    play([a, b], "share", "share")
    assert outcomes([a, b]) == ["START_AGAIN"] * 2
    for site in sites:
        site.start_again()
    play(sites)
    assert a.attempt != earlier
    assert_value(server, 1, 2)


def test_an_abstainer_counts_and_joins_no_group(secure):
    server = secure(4)
    server.client.push("z", {}, 0)
    play(sites_of(server))
    assert_value(server, 1, 2)
    (summary,) = server.client.history().round
    assert (summary.accepted, summary.abstained, summary.timed_out) == (4, 1, False)


def test_too_few_ready_sites_close_the_round_unchanged(secure):
    server = secure()
    sites = sites_of(server, "ab")
    server.client.push("z", {}, 0)
    play(sites)
    assert outcomes(sites) == ["LEFT_OUT"] * 2
    assert_value(server, 1, 0)


def test_the_timeout_forms_the_last_group(secure):
    server = secure(5, min_clients=3, round_timeout="50ms")
    play(sites_of(server))
    assert_value(server, 1, 2)
    assert server.client.history().round[0].timed_out


# ---- Restarts


@pytest.mark.threads
def test_every_phase_survives_a_kill(secure):
    server = secure(4)
    sites = sites_of(server, "abcd")
    for phase in PHASES:
        if phase == "uploaded":
            gone = sites.pop()
        sites[0].send(phase)
        server.kill()
        server.start()
        for site in sites:
            if phase == "uploaded" and site is sites[0]:
                assert site.upload().repeated
            site.send(phase)
        if phase == "uploaded":
            gone.leave()
        answer = sites[0].receive(phase)
        server.kill()
        server.start()
        assert sites[0].receive(phase) == answer
        play(sites, phase, phase)
    assert outcomes(sites) == ["COUNTED"] * 3
    assert_value(server, 1, 2)


def test_under_round_durability_a_restart_forgets_the_groups(secure):
    server = secure(durability="round")
    sites = sites_of(server)
    play(sites, last="uploaded")
    server.kill()
    server.start()
    play(sites, "confirm")
    assert outcomes(sites) == ["START_AGAIN"] * 3
    for site in sites:
        server.client.push(site.name, {}, 0, round=1)
    assert_value(server, 1, 0)
    play(sites_of(server))
    assert_value(server, 2, 2)


def test_a_new_range_applies_at_once_unless_a_group_has_formed(secure):
    server = secure()
    early = SecureSite(server, "a")
    early.send("ready")
    server.restart(secure_range=16)
    assert failure_of(early.send, "ready")[1] == "wrong_base"
    sites = sites_of(server)
    assert sites[0].task.secure.range == 16
    play(sites, last="share")
    server.restart(secure_range=4)
    play(sites, "uploaded")
    assert_value(server, 1, 2)
    assert server.client.wait("a").task.secure.range == 4


def test_no_site_hears_of_a_group_that_is_not_on_disk(secure):
    server = secure()
    obstacle = server.state_dir / "journal" / "000001.group-1"
    obstacle.mkdir()
    sites = sites_of(server)
    for site in sites:
        site.send("ready")
    eventually(lambda: "groups cannot go on" in server.log)
    assert sites[0].send("ready").HasField("heartbeat")
    obstacle.rmdir()
    play(sites)
    assert_value(server, 1, 2)


@pytest.mark.parametrize("name", ["000001.group-1", "000001.task"])
def test_a_damaged_file_is_named_at_the_start(secure, name):
    server = secure()
    play(sites_of(server), last="share")
    server.stop()
    file = server.state_dir / "journal" / name
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    for arguments in (server.arguments(), ["verify", server.state_dir]):
        result = run_cli(*arguments)
        assert result.returncode != 0
        assert name in result.stderr


# ---- Bad messages


def shorten(message, field):
    setattr(message, field, getattr(message, field)[:-1])


def changed(site, phase, change):
    message = type(site.message(phase))()
    message.CopyFrom(site.message(phase))
    change(message)
    return {phase: message}


BAD_MESSAGES = {
    "ready": [
        ("malformed", lambda ready: shorten(ready, "round_context")),
        ("wrong_base", lambda ready: setattr(ready, "round_context", bytes(32))),
    ],
    "advert": [
        ("bad_name", lambda advert: setattr(advert, "client", "b")),
        ("malformed", lambda advert: shorten(advert, "mask_key")),
        ("malformed", lambda advert: shorten(advert, "signature")),
        ("malformed", lambda advert: setattr(advert, "signing_key", bytes(65))),
        ("malformed", lambda advert: setattr(advert, "weight", 2)),
        ("bad_weight", lambda advert: setattr(advert, "weight", float("nan"))),
    ],
    "share": [
        ("malformed", lambda sealed: sealed.shares.pop()),
        ("malformed", lambda sealed: sealed.shares.reverse()),
        ("malformed", lambda sealed: shorten(sealed.shares[0], "value")),
        ("malformed", lambda sealed: setattr(sealed.shares[0], "index", 0)),
        ("malformed", lambda sealed: setattr(sealed.shares[1], "index", 258)),
    ],
    "unmask": [
        ("malformed", lambda revealed: revealed.seeds.pop()),
        ("malformed", lambda revealed: revealed.mask_keys.append(revealed.seeds[0])),
        ("malformed", lambda revealed: revealed.mask_keys.append(revealed.seeds.pop())),
    ],
}


def test_a_bad_message_costs_only_that_message(secure):
    server = secure()
    a, b, _ = sites = sites_of(server)
    assert failure_of(a.call)[1] == "malformed"
    assert failure_of(a.call, round=0, leave="")[1] == "malformed"
    assert failure_of(a.call, round=2, leave="")[1] == "future_round"
    assert a.call(attempt=5, uploaded=True).outcome.state == pb.Outcome.START_AGAIN
    for phase in PHASES:
        for reason, change in BAD_MESSAGES.get(phase, []):
            assert failure_of(a.call, **changed(a, phase, change))[1] == reason
        if phase == "advert":
            assert failure_of(a.call, confirm=b"early")[1] == "malformed"
        elif phase == "uploaded":
            assert failure_of(a.call, uploaded=True)[1] == "incomplete"
            assert refusal_of(a.upload, weight=2).reason == "bad_weight"
            assert refusal_of(a.upload, masked=pb.MaskedUpdate(attempt=5)).reason == "not_selected"
            assert refusal_of(a.upload, masked=pb.MaskedUpdate()).reason == "malformed"
        elif phase == "confirm":
            assert failure_of(a.call, confirm=b.message("confirm"))[1] == "malformed"
        play(sites, phase, phase)
    assert_value(server, 1, 2)


def test_two_sites_cannot_advertise_one_key(secure):
    server = secure(4)
    a, *_, d = sites = sites_of(server, "abcd")
    play(sites, last="ready")
    a.send("advert")
    d.mask_key = a.share_key
    assert failure_of(d.send, "advert")[1] == "malformed"


@pytest.mark.parametrize("fault", ["seed", "mask key", "check word"])
def test_a_group_whose_secrets_are_wrong_is_discarded(secure, fault):
    server = secure(4)
    *sites, dropout = everyone = sites_of(server, "abcd")
    play(everyone, last="share")
    dropout.leave()
    sites[0].upload(check_error=fault == "check word")
    play(sites, "uploaded", "confirm")
    revealed = sites[1].message("unmask")
    if fault != "check word":
        (revealed.seeds if fault == "seed" else revealed.mask_keys)[0].value = bytes(32)
    play(sites, "unmask")
    assert outcomes(sites) == ["LEFT_OUT"] * 3
    assert "masks cannot be removed" in sites[0].outcome.reason
    eventually(lambda: {"check word": "do not cancel"}.get(fault, f"{fault} of '") in server.log)
    assert_value(server, 1, 0)


def test_plain_and_masked_updates_each_need_their_kind_of_run(secure, daemon):
    refusal = refusal_of(secure().client.push, "a", {"w": MODEL["w"]})
    assert (refusal.reason, "--secure-aggregation" in refusal.message) == ("incomplete", True)
    plain = daemon(MODEL)
    assert not plain.client.wait("a").task.HasField("secure")
    assert failure_of(SecureSite(plain, "a").send, "ready")[1] == "unsupported"
    words = {name: np.zeros(values.shape, np.uint32) for name, values in MODEL.items()}
    refusal_of(plain.client.push, "a", words, masked=pb.MaskedUpdate(attempt=1))
    assert plain.client.status().accepted == 0


def test_sites_keep_a_task_that_the_daemon_had_not_stored_when_it_died(secure):
    server = secure(rounds=2, set=["lr=0.1"])
    sites = sites_of(server)
    server.kill()
    for stored in server.state_dir.rglob("*.task"):
        stored.unlink()
    server.start()
    play(sites)
    assert_value(server, 1, 2)
