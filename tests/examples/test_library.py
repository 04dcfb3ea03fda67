"""The parts of the C library that the command line does not reach, by way of library_user.c."""

import subprocess

import numpy as np
import pytest

from tests.harness import BUILD, assert_same, f32, pb, save_model


def take_part(server, tmp_path, delta, layout):
    save_model(tmp_path / "delta", {"w": delta})
    command = [BUILD / "library-user", server.address, tmp_path / "delta", str(pb.Layout.Value(layout))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return set(result.stdout.splitlines())


@pytest.mark.parametrize(
    ("layout", "size"), [("SPARSE", 3 * (8 + 4)), ("ROWS", 2 * (8 + 5 * 4)), ("BLOCKS", 4 * 4 + 50)]
)
def test_wide_indices_and_small_blocks(daemon, tmp_path, layout, size):
    base, delta = np.ones((10, 5), np.float32), np.zeros((10, 5), np.float32)
    delta[1, 0], delta[1, 4], delta[9, 4] = 127, -3, -254
    server = daemon({"w": base})
    assert f"sent {size}" in take_part(server, tmp_path, delta, layout)
    assert_same(server.client.pull(1), {"w": base + delta})


def test_a_task_has_the_config_and_an_outline_the_roles(daemon, tmp_path):
    server = daemon(
        {"w": f32(0), "embed": f32(1), "bn": f32(2)},
        freeze="embed",
        local="bn",
        set=["lr=0.5", "epochs=-3", "augment=true", "optimizer=sgd"],
    )
    assert take_part(server, tmp_path, f32(1), "SPARSE") >= {
        "lr number 0.5",
        "epochs integer -3 -3",
        "augment flag 1",
        "optimizer text sgd",
        "unset absent",
        "w frozen=0 local=0",
        "embed frozen=1 local=0",
        "bn frozen=0 local=1",
    }
