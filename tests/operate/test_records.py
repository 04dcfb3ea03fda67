"""What an enrolled site learns of the others from the status and the history."""

import json

import pytest

from tests.harness import eventually, f32, run_cli

from .test_identity import fed

__all__ = ["fed"]

MODEL = {"w": f32(0)}
NAMES = ["other-1", "mine", "other-2"]


def enrolled(fed, **options):
    """Gives the admin's connection, the site's, and the site's token."""
    credentials = fed.enroll("mine", "--token")
    fed.serve(**options)
    return fed.connect(fed.admin), fed.connect(credentials), credentials["token"]


def as_admin(fed, *arguments):
    result = fed.server.cli(*arguments, "--credentials", fed.folder / "admin.credentials")
    assert result.returncode == 0, result.stderr


def metrics_of(name, weight):
    return ({"secret-a": 77, "secret": 77} if name == "other-1" else {}) | {"loss": 6 * weight}


def play(admin, version, names):
    for weight, name in enumerate(names, 1):
        assert admin.report(name, version, weight, **metrics_of(name, weight))
    for weight, name in enumerate(names, 1):
        admin.push(name, {"w": f32(weight)}, weight, metrics=metrics_of(name, weight))


def records(client):
    history = client.history(per_client=True)
    return [row.client for row in history.trained], [row.client for row in history.evaluated]


def test_a_site_sees_the_aggregates_and_its_own_records_by_every_route(fed):
    admin, site, token = enrolled(fed, clients_per_round=3, aggregator="krum", byzantine=0, clip_norm=9)
    admin.wait("other-late")
    as_admin(fed, "block", "other-blocked")
    play(admin, 0, NAMES)
    admin.pull(1)

    assert records(site) == (["mine"], ["mine"])
    status, history = site.status(), site.history()
    for summary in (status.history[0], status.evaluations[0], history.round[0], history.evaluation[0]):
        assert (summary.weight, dict(summary.metrics)) == (6, {"loss": 12})
    assert (status.others_hidden, status.awaited, status.awaited_count) == (True, ["mine"], 3)
    assert (history.round[0].missing_count, history.round[0].left_out_count) == (1, 2)
    assert dict(status.settings).items() >= {("aggregator", "krum"), ("clip-norm", "9"), ("dp-noise", "0")}

    as_site = ("--server", fed.server.address, "--credentials", fed.folder / "mine.credentials")
    commands = [
        ["status"],
        ["status", "--json"],
        *(["history", "--per-client", *form] for form in ([], ["--csv"])),
    ]
    printed = [run_cli(*command, *as_site) for command in commands]
    assert all(result.returncode == 0 and "mine" in result.stdout for result in printed)
    page = fed.get("/status", token).text
    assert json.loads(page)["others_hidden"]
    seen = [str(status), str(site.history(per_client=True)), page, *(result.stdout for result in printed)]
    assert not [text for text in seen if "other-" in text or "secret" in text]
    assert {fed.get(path, token).status for path in ("/", "/board", "/metrics")} == {401}

    assert records(admin) == (NAMES, NAMES)
    assert "other-late" in fed.get("/status", fed.admin["token"]).text
    assert admin.status().history[0].metrics["secret"] == 77


@pytest.mark.parametrize(("sender", "weight"), [("mine", 5), ("other-1", 0)])
def test_an_aggregate_of_one_site_is_that_sites_own(fed, sender, weight):
    admin, site, _ = enrolled(fed, clients_per_round=2)
    for name, given in [("other-2", 0), (sender, 5)]:
        admin.report(name, 0, given, loss=3)
        admin.push(name, MODEL, given, metrics={"loss": 3})
    admin.pull(1)
    eventually(lambda: admin.history().evaluation)
    status, history = site.status(), site.history()
    for summary in (status.history[0], status.evaluations[0], history.round[0], history.evaluation[0]):
        assert (summary.weight, dict(summary.metrics)) == (weight, {"loss": 3} if weight else {})
        assert "other-" not in str(summary)


def test_an_operator_can_share_every_record(fed):
    admin, site, token = enrolled(fed, clients_per_round=3, share_records=True)
    play(admin, 0, NAMES)
    admin.pull(1)
    assert records(site) == (NAMES, NAMES)
    assert not site.status().others_hidden
    assert "other-1" in fed.get("/status", token).text


def test_a_private_run_shows_a_site_only_its_own_records_even_if_told_to_share(fed):
    privacy = {"dp_noise": 1, "dp_epsilon": 100, "dp_delta": 1e-5, "clip_norm": 1}
    admin, site, _ = enrolled(fed, clients_per_round=3, share_records=True, **privacy)
    play(admin, 0, NAMES)
    admin.pull(1)
    assert records(site) == (["mine"], ["mine"])
    history = site.history()
    assert (history.round[0].weight, history.evaluation) == (0, [])
    assert site.status().settings["dp-noise"] == "1"
