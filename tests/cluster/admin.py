"""An admin whose orders race a schedule's faults."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.harness import pb, pb_grpc
from tests.harness.process import PATIENCE

from .sites import PASSING, TIMEOUT


def credentials(replica):
    return [("authorization", f"Bearer {(replica.state_dir / 'admin.token').read_text().strip()}")]


def reason_of(error):
    return dict(error.trailing_metadata() or ()).get("fedagg-reason")


class Admin:
    """Has a method for each of ORDERS, which returns how to undo it, if that is needed."""

    def __init__(self, sites, replicas):
        self.sites, self.records = sites, sites.records
        self.doors = list(zip(sites.clients, replicas, strict=True))
        self.rng = random.Random(f"{sites.schedule.seed} admin")

    @contextlib.contextmanager
    def meanwhile(self, order):
        with ThreadPoolExecutor(1) as pool:
            given = pool.submit(getattr(self, order) if order else lambda: None)
            time.sleep(self.rng.choice([0, 0.005, 0.02]))
            yield
        if undo := given.result():
            undo()

    def pause(self):
        def resume():
            self.sites.pause = None
            self._order(paused=False)

        self._order(paused=True)
        self.sites.pause = object()
        return resume

    def drain(self):
        door = self.rng.choice(self.doors)
        self._order(door, draining=True)
        return lambda: self._order(door, draining=False)

    def close(self):
        number = max((each.round for each in self.records.receipts), default=1)
        self.records.closed.add(number)
        self._order(close_round=number, excuses=("invalid", "stale_round"))  # it may be empty, or over

    def roll_back(self):
        source = max([1, *self.records.pulls]) - 1
        # A replica that has caught up may lack that version.
        if answer := self._order(roll_back=pb.Rollback(version=source, order_id=1), excuses=("not_found",)):
            self.records.rollbacks[answer.round] = source

    def steer(self):
        """Under --hold, releases each round at any replica, again and again until one answers."""
        schedule = self.sites.schedule
        rng = random.Random(f"{schedule.seed} steering")
        while not self.sites.over.is_set():
            client, replica = rng.choice(self.doors)
            stub = pb_grpc.AdminStub(client.channel)
            try:
                call = {"metadata": credentials(replica), "timeout": TIMEOUT}
                *_, turn = stub.AwaitTurn(pb.TurnRequest(), **call)
                if turn.HasField("finished"):
                    return
                number = turn.held.round
                assert number not in self.records.released, f"round {number} is held again"
                config = pb.Config(values={"released": pb.Setting(integer=number)})
                cohort = schedule.named_cohort(number)
                stub.Release(pb.ReleaseRequest(round=number, cohort=cohort, config=config), **call)
                self.records.released.add(number)
            except FileNotFoundError:  # it has been wiped
                time.sleep(0.05)
            except grpc.RpcError as error:
                if error.code() not in PASSING and reason_of(error) != "no_model":
                    raise
                time.sleep(0.05)

    def _order(self, door=None, excuses=(), **fields):
        """It waits for each answer, so that no order that it has given up on can take effect later."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            client, replica = door or self.rng.choice(self.doors)
            control = pb_grpc.AdminStub(client.channel).Control
            try:
                answer = control(pb.ControlRequest(**fields), metadata=credentials(replica), timeout=PATIENCE)
            except FileNotFoundError:  # it has been wiped
                time.sleep(0.05)
            except grpc.RpcError as error:
                reason = reason_of(error)
                if reason in excuses:
                    return None
                if error.code() != grpc.StatusCode.UNAVAILABLE and reason != "no_model":
                    raise
                time.sleep(0.05)
            else:
                print(f"{time.time():.3f} {answer.summary}")
                return answer
        raise AssertionError(f"no replica takes the order {fields}")
