"""A relay under each thing that its parent's admin can do, in rounds where its site sends nothing too."""

from tests.harness import run_cli

from .relays import MODEL, contributors, outcomes, reaches, relay, send, value_of

__all__ = ["relay"]


def test_a_round_with_no_update_at_the_site_is_recorded_as_absent(daemon, relay):
    root = daemon(MODEL)
    site = relay(root)
    send(site, "a", 1)
    assert value_of(site, 1) == 1
    for version in 2, 3:
        reaches(site, "collecting")
        send(root, "direct", version)
        assert value_of(site, version) == version
    send(site, "a", 4)
    assert value_of(site, 4) == 4
    site.restart()
    absent = [(2, "absent", 0, 0), (3, "absent", 0, 0)]
    assert outcomes(site) == [(1, "counted", 1, 0), *absent, (4, "counted", 1, 0)]
    assert contributors(site) == [(1, "a"), (4, "a")]
    site.stop()
    assert run_cli("verify", site.state_dir).returncode == 0
