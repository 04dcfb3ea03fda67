"""The page, in Chromium."""

import contextlib
import json

import numpy as np
import pytest

from tests.harness import f32, refusal_of
from tests.scale.crowd import Crowd

from .browser import Browser
from .test_identity import Federation
from .test_slow_run_change import stalled

MARKUP = "<img src=x onerror=\"document.title='run'\"></td><script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started


def visit(browser, server, **look):
    browser.open(f"http://{server.http_address}/", **look)


def test_it_follows_a_run_and_says_when_the_daemon_has_gone(daemon, browser):
    server = daemon({"w": f32(0, 0)}, clients_per_round=2, rounds=2)
    for name, loss in ("a", 1), ("b", 2):
        server.client.push(name, {"w": f32(3, 4)}, metrics={"loss": loss})
    server.client.pull(1)
    server.client.push("a", {"w": f32(3, 4)}, metrics={"loss": 0.25})
    visit(browser, server)
    assert browser.texts("#state, #round, #tally") == ["open", "Round 2 of 2", "1 of 2 updates"]
    assert browser.texts("#awaited bdi") == ["b"]
    assert browser.texts("figcaption > *") == ["loss", "1.5"]
    assert browser.texts("[data-key=b] td")[0] == "5"
    browser.click("[data-key=a] summary")
    browser.evaluate("document.querySelector('[data-key=a] summary').focus()")

    server.client.push("b", {"w": f32(3, 4)}, metrics={"loss": 0.75})
    browser.wait_for("#state", ["finished"])
    assert browser.texts("figcaption > *") == ["loss", "0.5"]
    assert browser.evaluate("document.activeElement.matches('[data-key=a] [open] summary')")
    assert browser.complaints() == []
    requests = [event["request"]["url"] for event in browser.reported("Network.requestWillBeSent")]
    assert {url.split("/")[2] for url in requests if not url.startswith("data:")} == {server.http_address}

    server.stop()
    browser.wait_for("#state", ["unreachable"])
    assert "does not answer" in browser.texts("[role=alert]")[0]
    server.start()
    browser.wait_for("#state, [role=alert]", ["finished"])


def test_it_says_when_the_run_is_being_changed(daemon, browser):
    server = daemon({"w": f32(0, 0)})
    visit(browser, server)
    with stalled(server, lambda admin: admin.stop_run()):
        browser.wait_for("#state", ["unavailable"])
        assert "changing its run" in browser.texts("[role=alert]")[0]
    browser.wait_for("#state, [role=alert]", ["finished"])


def test_a_replica_shows_the_whole_cluster(cluster, browser):
    leader, follower = cluster({"w": f32(0, 0)}, 2, clients_per_round=3).by_role()
    leader.push("near", {"w": f32(3, 4)})
    follower.push("far", {"w": f32(3, 4)})
    visit(browser, leader)
    browser.wait_for("#tally", ["2 of 3 updates"])
    browser.wait_for("#listed th", ["far", "near"])
    assert browser.texts("[data-key=far] td")[-1] == "at another replica"
    assert browser.texts(f"[data-key='{leader.address}'] td") == ["leader", "1"]
    follower.stop()
    browser.wait_for(f"[data-key='{follower.address}'] td", ["away", "1"])
    assert browser.complaints() == []


def test_names_that_are_html_are_text_and_fit_a_phone(daemon, browser):
    server = daemon({"w": f32(0, 0)}, clients_per_round=3)
    refusal_of(server.client.push, MARKUP, {MARKUP: f32(1)})
    for name, length in (MARKUP, 100), ("W" * 128, 1), ("__proto__", 1):
        server.client.push(name, {"w": f32(0, length)}, metrics={MARKUP: 1, "__proto__": 1e99})
    server.client.pull(1)
    visit(browser, server, width=360, scheme="dark")
    for place in "#awaited bdi", "#pinned th", "#refused bdi", "figcaption bdi", "#history th":
        assert MARKUP in browser.texts(place)
    assert f"{MARKUP}: 100" in browser.evaluate("document.querySelector('#norm-chart').textContent")
    assert browser.evaluate("document.querySelectorAll('main :is(img, script)').length") == 0
    assert browser.complaints() == []
    assert browser.evaluate("document.documentElement.scrollWidth") == 360
    assert (
        browser.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.name }")
        == "TypeError"
    )

    nodes = browser.call("Accessibility.getFullAXTree")["nodes"]
    roles = {"button", "checkbox", "searchbox", "link", "image", "progressbar", "DisclosureTriangle"}
    named = [
        node["name"]["value"] for node in nodes if not node["ignored"] and node["role"]["value"] in roles
    ]
    assert len(named) > 15
    assert all(named)


def test_it_shows_what_admins_do(daemon, browser):
    server = daemon(None, hold=True)
    visit(browser, server)
    assert browser.texts("#state") == ["no model"]
    server.client.init("a", {"w": f32(0, 0)})
    browser.wait_for("#state", ["held"])
    for command in ["block", "b"], ["pause"]:
        assert server.cli(*command).returncode == 0
    browser.wait_for("#state, #outlook", ["paused", "An admin has paused the run. Blocked: b."])
    assert browser.complaints() == []


def test_a_private_run_shows_clients_only_to_an_admin(daemon, browser):
    privacy = {"dp_noise": 2, "dp_epsilon": 8, "dp_delta": 1e-5, "clip_norm": 1}
    server = daemon({"w": f32(0, 0)}, **privacy)
    refusal_of(server.client.push, "secret", {"w": f32(1)})
    server.client.push("secret", {"w": f32(3, 4)}, metrics={"loss": 1})
    server.client.pull(1)
    assert set(json.loads(server.get("/board").text)) == {"redacted", "rule"}
    visit(browser, server)
    assert "of 8 spent" in browser.texts("#epsilon")[0]
    assert "secret" not in browser.evaluate("document.body.textContent")
    assert browser.complaints() == []

    browser.type("#token", "wrong")
    browser.wait_for("#state", ["not let in"])
    browser.type("#token", (server.state_dir / "admin.token").read_text().strip())
    browser.wait_for("#listed th, #refused bdi", ["secret", "secret"])


def test_with_credentials_it_is_for_admins(daemon, browser, tmp_path):
    with contextlib.ExitStack() as cleanup:
        fed = Federation(tmp_path / "fed", daemon, cleanup)
        site = fed.enroll("site-a", "--token")
        server = fed.serve()
        fed.connect(site).push("site-a", {"w": f32(3)})
        assert [fed.get("/board", token).status for token in (None, site["token"])] == [401, 401]
        browser.call("Security.setIgnoreCertificateErrors", ignore=True)  # it lacks this test's authority
        browser.open(f"https://me:{fed.admin['token']}@{server.http_address}/")
        browser.wait_for("#listed th", ["site-a"])
        assert browser.complaints() == []


@pytest.mark.release
def test_ten_thousand_clients(daemon, browser):
    server = daemon({"w": f32(0, 0)}, clients_per_round=10_012, durability="round")
    Crowd(server, *({"w": f32(0, length)} for length in np.linspace(1, 1.5, 97))).run(10_000, 100)
    for number in range(12):
        server.client.push(f"wild-{number}", {"w": f32(0, 100 + number)})
    server.client.pull(1)
    assert len(server.get("/board").text) < 32 << 10
    visit(browser, server)
    worst = [f"wild-{number}" for number in range(11, 1, -1)]
    assert browser.texts("#paging, #pinned th") == [*worst, "10,012 clients, page 1 of 401"]
    assert browser.evaluate("document.querySelectorAll('*').length") < 2000

    browser.click("#next")
    browser.wait_for("#listed th", [f"site-{number}" for number in range(25, 50)])
    browser.type("#search", "site-9999")
    browser.wait_for("#clients tbody th", [*worst, "site-9999"])
    browser.type("#search", "-")
    browser.click("#only-outliers")
    browser.click("[data-sort='-norm']")
    browser.wait_for("#clients tbody th", [*worst, "wild-1", "wild-0"])
    assert browser.complaints() == []
