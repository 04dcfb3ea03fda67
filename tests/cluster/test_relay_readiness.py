"""A relay with no model is ready only if its clients may be the ones to supply it."""

import socket

from tests.harness import eventually

from .relays import MODEL, reaches, relay

__all__ = ["relay"]


def test_a_relay_that_has_not_heard_from_its_parent_is_not_ready(relay):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site = relay(f"127.0.0.1:{silent.getsockname()[1]}", joins=False)
        assert (site.get("/readyz").status, site.get("/healthz").status) == (503, 200)


def test_a_relay_whose_parent_awaits_a_model_is_ready_to_pass_one_on(daemon, relay):
    site = relay(daemon(None), joins=False)
    reaches(site, "awaiting_model")
    eventually(lambda: site.get("/readyz").status == 200)
    assert site.client.init("a", MODEL).supplied
    assert site.get("/readyz").status == 200
