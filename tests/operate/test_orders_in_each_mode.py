"""Each admin command in each mode does what control.md says, with or without a crash after it."""

import fedagg
import numpy as np
import pytest

from tests.harness import Refused, eventually, f32, pb, pb_grpc, run_cli

SITES = "abcde"
ROUNDS, SIZE = 3, 3
EARLY_STOP = {"keep_best": "loss:min", "stop_after_stalled": 1}
MODES = {
    "sync": {},
    "async": {"mode": "async"},
    "cohort": {"cohort": True, "over_select": 1},
    "hold": {"hold": True},
    "private": {"dp_noise": 1e-9, "dp_epsilon": 1e30, "clip_norm": 100},
    "scaffold": {"aggregator": "scaffold", "population": 5},
    "median": {"aggregator": "median"},
    "external": {"aggregator": "external"},
    "awaiting_admin": {"aggregator": "external"},
    "evaluating": {"keep_best": "loss:min"},
    "paused": {},
    "finished": {"rounds": 1},
    "stopped_early": EARLY_STOP,
    "stopped": {},
}
ENDED = ("finished", "stopped_early", "stopped")
ORDERS = {
    "pause": lambda admin: admin.pause(),
    "close": lambda admin: admin.close_round(2),
    "extend": lambda admin: admin.extend(rounds=4),
    "shrink": lambda admin: admin.adjust(clients_per_round=2, config={"lr": 1}),
    "grow": lambda admin: admin.adjust(clients_per_round=4),
    "block": lambda admin: admin.block("c"),
    "rollback": lambda admin: admin.roll_back(0),
    "stop": lambda admin: admin.stop_run(),
}
REFUSED = {
    ("scaffold", "rollback"),
    ("awaiting_admin", "rollback"),
    *((mode, "close") for mode in ENDED),
    *(("stopped", order) for order in ORDERS if order != "stop"),
}


class Story:
    """Every site sends r in round r, so under every rule version r is r."""

    def __init__(self, server, admin, mode):
        self.server, self.admin, self.mode = server, admin, mode

    def push(self, name, round):
        tensors = {"w": f32(round)} | ({"fedagg.control.w": f32(0)} if self.mode == "scaffold" else {})
        self.server.client.push(name, tensors, round=round)

    def offer(self, name, round):
        try:
            self.push(name, round)
        except Refused as refused:
            if refused.refusal.reason not in ("not_selected", "already_counted"):
                raise

    def release(self, round):
        if self.mode == "hold":
            pb_grpc.AdminStub(self.server.client.channel).Release(pb.ReleaseRequest(round=round))

    def settled(self):
        return eventually(lambda: (status := self.admin.status()).state != "publishing" and status)

    def play_round(self):
        round = self.settled().version + 1
        self.release(round)
        for name in SITES:
            status = self.settled()
            if (status.version + 1, status.state) == (round, "open"):
                self.offer(name, round)
        if self.settled().state == "awaiting_admin":
            next(self.admin.closed_rounds()).publish({"w": f32(round)})
        self.server.client.pull(round)

    def evaluate(self, version):
        if "keep_best" in MODES[self.mode]:
            for name in SITES[:SIZE]:
                assert self.server.client.wait(name, evaluates=True).HasField("evaluate")
            for name in SITES[: 1 if (self.mode, version) == ("evaluating", 1) else SIZE]:
                self.server.client.report(name, version, loss=1)

    def reach_mode(self):
        """Leaves the run at version 1, with two updates in round 2 unless it has ended."""
        self.evaluate(0)
        self.play_round()
        self.evaluate(1)
        if self.mode not in ("finished", "stopped_early"):
            self.release(2)
            for name in "abc" if self.mode == "awaiting_admin" else "ab":
                self.push(name, 2)
        self.settled()
        if self.mode == "paused":
            self.admin.pause()
        if self.mode == "stopped":
            self.admin.stop_run()

    def standing(self):
        status = self.settled()
        fields = [
            "state",
            "version",
            "rounds",
            "accepted",
            "clients_per_round",
            "paused",
            "blocked",
            "stopped_early",
        ]
        return {field: getattr(status, field) for field in fields}


def last_version(mode, order):
    if (mode, order) in REFUSED:
        return 1 if mode in ENDED else ROUNDS
    if order == "extend":
        return 4
    if mode in ENDED:
        return 2 if order == "rollback" else 1
    return 1 if order == "stop" else ROUNDS


@pytest.mark.release  # too many starts for a sanitized build
@pytest.mark.parametrize("crashes", [False, True], ids=["", "crash"])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("mode", MODES)
def test_an_order(daemon, mode, order, crashes):
    options = {"rounds": ROUNDS, "clients_per_round": SIZE} | MODES[mode]
    server = daemon({"w": f32(0)}, http="off", threads=1, **options)
    token = server.state_dir / "admin.token"
    with fedagg.Admin(server.address, token_file=token if token.exists() else None, patience=20) as admin:
        story = Story(server, admin, mode)
        story.reach_mode()
        if (mode, order) in REFUSED:
            with pytest.raises(fedagg.Refused):
                ORDERS[order](admin)
        else:
            ORDERS[order](admin)
        if crashes:
            before = story.standing()
            server.kill()
            server.start(model=None, **dict.fromkeys(options))
            assert story.standing() == before
        if story.settled().state != "finished":
            admin.resume()
        while story.settled().state != "finished":
            story.play_round()
        versions = [server.client.pull(number)["w"][0] for number in range(admin.status().version + 1)]

    expected = list(range(last_version(mode, order) + 1))
    if order == "rollback" and (mode, order) not in REFUSED:
        expected[2] = 0
    if (mode, order) == ("private", "close"):
        expected[2] = 1 + 2 / SIZE  # the sum is always divided by the round's size
    np.testing.assert_allclose(versions, expected, atol=1e-4)
    server.stop()
    assert run_cli("verify", server.state_dir).returncode == 0
