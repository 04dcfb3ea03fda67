"""`Client.traffic` against the bytes that really cross a socket."""

import numpy as np
import pytest

from .relay import DOWN, UP


def test_the_traffic_of_a_round_is_what_crossed_the_socket(serve, connect, relay):
    model = {"w": np.zeros(500_000, np.float32)}
    link = relay(serve(model, rounds=2))
    client = connect(link, "a", compression="f16")
    before, crossed = client.traffic(), dict(link.bytes)
    assert (before.sent, before.received) == (0, 0)
    for task in client.rounds():
        task.push({"w": task.model["w"] + 1}, weight=1)
        moved, before = client.traffic() - before, client.traffic()
        assert moved.sent == pytest.approx(link.bytes[UP] - crossed[UP], rel=0.01)
        assert moved.received == pytest.approx(link.bytes[DOWN] - crossed[DOWN], rel=0.01)
        assert (round(moved.sent, -5), round(moved.received, -5)) == (1_000_000, 2_000_000)
        crossed = dict(link.bytes)
