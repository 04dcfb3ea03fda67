"""The daemon cannot check a sealed share, so the sites that get a damaged one must survive it."""

import fedagg

from tests.harness import f32, save_model
from tests.harness.secure import SecureSite, play

from .sites import MODEL, assert_value, sites_of


def test_a_damaged_share_costs_only_its_round(secure, together, tmp_path, recwarn):
    server, update = secure(rounds=2), MODEL | {"w": f32(1, 1)}
    save_model(tmp_path / "update.safetensors", update)

    def take_part(language):
        if language == "c":
            return server.cli("push", tmp_path / "update.safetensors", "--name=c", "--weight=1")
        with fedagg.Client(server.address, name="python") as client:
            tasks = client.rounds()
            receipt = next(tasks).push(update, weight=1)
            return receipt.reason, next(tasks).round

    c, python = together(take_part, ["c", "python"])
    faulty = SecureSite(server, "faulty")
    play([faulty], last="advert")
    for share in faulty.message("share").shares:
        share.value = bytes(len(share.value))
    play([faulty], first="share", last="share")
    assert python.result(60) == ("left_out", 2)
    assert "share from 'faulty' does not decrypt" in str(recwarn.pop(fedagg.UpdateWarning).message)
    assert c.result(60).returncode == 3
    assert "share from 'faulty'" in c.result().stderr
    assert_value(server, 1, 0)

    play(sites_of(server))
    assert_value(server, 2, 2)
