"""What people see of a secure round's groups: the status, the history, the metrics, the log and the page."""

import json
import types

import fedagg
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.harness import eventually
from tests.harness.secure import SecureSite, play
from tests.observe.metrics import Metrics
from tests.operate.test_page import MARKUP, browser, visit

from .sites import MODEL, admin, sites_of

__all__ = ["browser"]

SHORTFALL = "only 2 of its 4 sites were left in the upload phase, and it needs 3"


def drop_the_last(sites):
    """Leaves the group in Upload, with one upload and one dropout."""
    play(sites, last="share")
    sites[0].upload()
    sites[-1].leave()


def fail(server, sites):
    sites[-2].leave()
    server.client.pull(sites[0].task.round)


def gauges(server):
    metrics = Metrics(server)
    phases = {sample.labels["phase"]: sample.value for sample in metrics.samples("secure_groups")}
    assert list(phases) == ["advertise", "share", "upload", "confirm", "unmask", "summed", "failed"]
    names = "ready_sites", "dropouts", "last_dropouts", "last_failed_groups"
    values = {name: metrics.total(f"secure_{name}") for name in names} | phases
    return {name: value for name, value in values.items() if value}


def test_a_group_is_shown_as_it_goes_and_is_kept_in_the_history(secure):
    server = secure(4, log_format="json")
    sites = sites_of(server, "abcd")
    sites[0].send("ready")
    assert "Ready     1 site waits for a group\n" in admin(server, "status")
    assert gauges(server) == {"ready_sites": 1}

    drop_the_last(sites)
    line = "group 1 is in the upload phase: 1 of 4 sites have answered, and it needs 3; dropped out: d"
    assert f"Secure    {line}\n" in admin(server, "status")
    assert gauges(server) == {"dropouts": 1, "upload": 1}
    with fedagg.Client(server.address) as client:
        assert client.status().groups == [fedagg.GroupSummary(1, "upload", 1, 4, 3, 1, 1, ["d"], "")]
    play(sites[:3], "uploaded")
    server.client.pull(1)
    assert gauges(server) == {"last_dropouts": 1}

    sites = sites_of(server, "abcd")
    drop_the_last(sites)
    fail(server, sites)
    eventually(lambda: "the model is unchanged, since no group has a sum" in server.log)
    logged = [line for line in map(json.loads, server.log.splitlines()) if line.get("event") == "group"]
    assert [(line["level"], line["phase"], line["dropouts"], line["message"]) for line in logged] == [
        ("warning", "summed", 1, "round 1: group 1 has the sum of 3 of its 4 sites; dropped out: d"),
        ("warning", "failed", 2, f"round 2: group 1 has failed: {SHORTFALL}; dropped out: c, d"),
    ]

    server.restart()
    assert gauges(server) == {"last_dropouts": 2, "last_failed_groups": 1}
    history = admin(server, "history")
    assert "(group 1 summed 3 of 4 sites; dropped out: d)\n" in history
    assert f"(group 1 failed: {SHORTFALL}; dropped out: c, d)\n" in history
    with fedagg.Client(server.address) as client:
        assert [summary.groups for summary in client.history().rounds] == [
            [fedagg.GroupSummary(1, "summed", 1, 4, 3, 3, 1, ["d"], "")],
            [fedagg.GroupSummary(1, "failed", 1, 4, 3, 0, 2, ["c", "d"], SHORTFALL)],
        ]


def test_a_plain_run_shows_no_groups(daemon):
    server = daemon(MODEL)
    assert not server.client.status().HasField("secure")
    assert "secure" not in server.get("/metrics").text


def test_a_site_sees_only_its_own_name_among_the_dropouts(fed):
    held = {name: fed.enroll(name) for name in ("site-a", "site-b", "site-c", "site-d")}
    fed.serve(clients_per_round=4, secure_aggregation=True)
    clients = [fed.connect(credentials) for credentials in held.values()]
    keys = [load_pem_private_key(credentials["key"].encode(), None) for credentials in held.values()]
    sites = [
        SecureSite(types.SimpleNamespace(client=client), name, signer=key)
        for name, client, key in zip(held, clients, keys, strict=True)
    ]
    viewers = [clients[0], clients[3], fed.connect(fed.admin)]
    drop_the_last(sites)
    groups = [viewer.status().secure.groups[0] for viewer in viewers]
    assert [(group.dropouts, group.dropped) for group in groups] == [
        (1, []),
        (1, ["site-d"]),
        (1, ["site-d"]),
    ]

    fail(sites[0].server, sites)
    for viewer, names in zip(viewers, [[], ["site-d"], ["site-c", "site-d"]], strict=True):
        for summary in viewer.status().history[0], viewer.history().round[0]:
            assert (summary.groups[0].dropouts, summary.groups[0].dropped) == (2, names)


def test_a_private_run_shows_its_groups_only_to_admins(secure):
    server = secure(4, dp_noise=1, dp_epsilon=100, clip_norm=1)
    sites = sites_of(server, "abcd")
    play(sites, last="share")
    sites[-1].leave()
    shown = server.client.status().secure
    assert (shown.terms.is_private, shown.groups) == (True, [])
    assert "secure" not in server.get("/metrics").text
    assert "dropped out: d" in admin(server, "status", "--token-file", server.state_dir / "admin.token")
    fail(server, sites)
    assert server.client.history().round[0].groups == server.client.status().history[0].groups == []


def test_the_page_follows_a_group(secure, browser):
    server = secure(4)
    sites = sites_of(server, ["a", "b", "c", MARKUP])
    visit(browser, server)
    assert browser.texts("#outlook, #ready") == ["No site is ready yet.", "0 ready sites without a group"]
    drop_the_last(sites)
    browser.wait_for("#groups tr > *", ["1", "upload", "4", "1", "3", MARKUP])
    fail(server, sites)
    (notes,) = eventually(lambda: browser.texts("#history-rows .text"))
    assert notes.startswith(f"group 1 failed: {SHORTFALL}; {MARKUP}, c dropped out")
    assert browser.complaints() == []
