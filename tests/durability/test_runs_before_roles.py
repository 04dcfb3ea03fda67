"""Runs that could not begin today still open and finish.

The archive has two state directories, from a fedagg that recorded no roles. `positional` has tensors named by
position, a NaN, an optimiser, and an update in its journal that includes a local tensor. `private` adds
noise to a running variance.
"""

from pathlib import Path

import numpy as np

from tests.harness import assert_same, blocks, f32

from .stored_run import extract

ARCHIVE = Path(__file__).with_name("before-roles.tar.xz")


def test_a_run_with_positional_names_and_a_nan_finishes(daemon, tmp_path):
    extract(ARCHIVE, tmp_path)
    options = {"optimizer": "momentum", "clients_per_round": 2, "rounds": 1}
    server = daemon(None, state_dir=tmp_path / "positional", **options)
    assert server.client.push("a", {"2": f32(9), "0": f32(2, 2)}, round=1).repeated
    server.client.push("b", {"0": blocks([2], [2, 3], 16)})
    assert_same(server.client.pull(1), {"0": f32(3, 4), "1": f32(np.nan), "2": f32(5)})


def test_a_private_run_with_statistics_finishes(daemon, tmp_path):
    extract(ARCHIVE, tmp_path)
    server = daemon(None, state_dir=tmp_path / "private", dp_noise=1, dp_epsilon=100, clip_norm=1, rounds=1)
    server.client.push("a", {"w": f32(1)})
    assert server.client.wait("a").finished.version == 1
