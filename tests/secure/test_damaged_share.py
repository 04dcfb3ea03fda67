"""The daemon cannot check a sealed share, so a site that gets a damaged one must survive it."""

import fedagg
import pytest

from tests.harness import f32, save_model
from tests.harness.secure import play

from .sites import MODEL, assert_value, sites_of

UPDATE = MODEL | {"w": f32(5, 5)}


def python_site(server, _):
    with fedagg.Client(server.address, name="site") as client:
        tasks = client.rounds()
        with pytest.warns(fedagg.UpdateWarning, match="share from 'a' does not decrypt"):
            assert next(tasks).push(UPDATE, weight=1).reason == "left_out"
        assert next(tasks).round == 2


def c_site(server, folder):
    save_model(folder / "update.safetensors", UPDATE)
    result = server.cli("push", folder / "update.safetensors", "--name=site", "--weight=1")
    assert result.returncode == 3
    assert "share from 'a' is damaged" in result.stderr


@pytest.mark.parametrize("site", [python_site, c_site])
def test_a_damaged_share_costs_a_site_only_its_round(secure, together, tmp_path, site):
    server = secure(4, rounds=2)
    (ending,) = together(lambda _: site(server, tmp_path), [None])
    others = sites_of(server)
    play(others, last="advert")
    others[0].message("share").shares[-1].value = bytes(80)
    play(others, first="share")
    ending.result(60)
    assert_value(server, 1, 2)
