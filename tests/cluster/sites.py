"""Clients that follow the protocol, at a replica drawn afresh for each call, and note all that they see."""

import collections
import random
import threading
import time
from typing import NamedTuple

import grpc
import numpy as np

from tests.harness import Client, Refused, Update, pb, pb_grpc, push_messages, sparse

TIMEOUT = 1.0  # after which a call goes to another replica
PASSING = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED}


def first_model(size):
    return {
        "mean.bulk": np.zeros(size, np.float32),
        "mean.sparse": np.zeros(20),
        "mean.count": np.zeros(5, np.int64),
        "stepped": np.zeros(10),
    }


def make_update(key, size):
    """The update of (seed, round, site, weight). Its values dwarf any rounding, so that each one shows."""
    rng = np.random.default_rng(key)
    tensors = {
        "mean.bulk": rng.standard_normal(size, np.float32),
        "mean.sparse": sparse(rng.permutation(20)[:6], rng.normal(size=6), (20,)),
        "mean.count": rng.integers(0, 10**6, 5),
        "stepped": rng.normal(size=10),
    }
    if rng.random() < 0.3:
        del tensors[rng.choice(["mean.bulk", "mean.sparse", "mean.count"])]
    return Update(tensors, key[-1], delta=bool(rng.random() < 0.5))


class Eager(Client):
    """It connects again as soon as it can."""

    def __init__(self, address):
        waits = [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "max")]
        self.address = address
        self.channel = grpc.insecure_channel(address, [*waits, ("grpc.use_local_subchannel_pool", 1)])
        self.stub = pb_grpc.AggregatorStub(self.channel)


class Acknowledged(NamedTuple):
    replica: str
    round: int
    site: int
    weight: int  # which tells a site's updates for one round apart
    repeated: bool


class Records:
    def __init__(self):
        self.sent = set()  # (round, site, weight)
        self.receipts = []
        self.pulls = collections.defaultdict(set)  # each version's payloads
        self.finals = {}
        self.resends = []
        self.tasks = collections.defaultdict(set)  # the sites that were given each round's task
        self.reported, self.counted_reports = set(), set()  # (version, site)
        self.closed, self.rollbacks = set(), {}  # by an admin: rounds, and each one's source
        self.released = set()  # rounds


class Sites:
    """They take no task for a round after `allowed`, so that the run outlasts its faults."""

    def __init__(self, schedule, addresses):
        self.schedule, self.records = schedule, Records()
        self.clients = [Eager(address) for address in addresses]
        self.allowed = 0
        self.pause = None  # something new for each time that the run is known to be paused
        self.over = threading.Event()

    def close(self):
        self.over.set()
        for client in self.clients:
            client.close()

    def take_part(self, site):
        rng = random.Random(f"{self.schedule.seed} {site}")
        last = 0
        while True:
            fields = {"after_round": last, "pushed_round": last, "at_most_ms": 500, "timeout": TIMEOUT}
            fields["evaluates"] = site < self.schedule.evaluators
            answer = self._persist(rng, lambda client, fields=fields: client.wait(str(site), **fields))
            match answer.WhichOneof("answer"):
                case "task":
                    last = self._note_task(site, answer.task)
                    self._train(rng, site, last)
                case "resend":
                    self.records.resends.append((answer.resend.round, site))
                    self._push(rng, site, self._note_task(site, answer.resend))
                case "evaluate":
                    self._report(rng, site, answer.evaluate.base_version)
                case "finished":
                    self.records.finals[site] = answer.finished.version
                    self._persist(rng, self._pull, answer.finished.version)
                    return

    def _note_task(self, site, task):
        self.records.tasks[task.round].add(site)
        if "hold" in self.schedule.options:
            assert task.config["released"].integer == task.round, "a task lacks its round's release"
        return task.round

    def _train(self, rng, site, number):
        while number > self.allowed:
            self._rest(0.01)
        self._persist(rng, self._pull, number - 1)
        self._rest(rng.uniform(0, 0.05))
        self._push(rng, site, number)
        if rng.random() < 0.3:  # as if the receipt had been lost; or by mistake, with other values
            self._push(rng, site, number, is_other=rng.random() < 0.5)

    def _report(self, rng, site, version):
        """Each site has a bit of its own, so a mean shows who is in it."""
        request = pb.ReportRequest(client=str(site), version=version, weight=1, metrics={"bit": 2**site})
        self.records.reported.add((version, site))
        if self._persist(rng, lambda client: client.stub.Report(request, timeout=TIMEOUT)).counted:
            self.records.counted_reports.add((version, site))

    def _pull(self, client, version):
        try:
            model = client.pull(version, timeout=TIMEOUT)
        except grpc.RpcError as error:
            # A replica that has caught up has skipped versions, and one with an empty disk has none yet.
            if dict(error.trailing_metadata() or ()).get("fedagg-reason") not in ("not_found", "no_model"):
                raise
        else:
            self.records.pulls[model.version].add(model.payload)

    def _push(self, rng, site, number, is_other=False):
        weight = 1 + site + 10 * is_other
        update = make_update((self.schedule.seed, number, site, weight), self.schedule.size)
        messages = push_messages(str(site), update.tensors, weight, delta=update.delta, round=number)
        self.records.sent.add((number, site, weight))

        def send(client):
            pause = self.pause
            receipt = client.send(messages, TIMEOUT)
            assert receipt.repeated or not pause or pause is not self.pause, "it counted during a pause"
            assert (receipt.round, receipt.client, receipt.weight) == (number, str(site), weight)
            self.records.receipts.append(Acknowledged(client.address, number, site, weight, receipt.repeated))

        try:
            self._persist(rng, send)
        except Refused as refused:
            excuses = ["stale_round", "run_finished", "already_counted"]
            if self.schedule.selection and not self.schedule.keeps_places:
                excuses.append("not_selected")
            if refused.refusal.reason not in excuses:
                raise

    def _persist(self, rng, call, *arguments):
        while True:
            try:
                return call(rng.choice(self.clients), *arguments)
            except Refused as refused:
                if not refused.refusal.retry_after_ms:
                    raise
            except grpc.RpcError as error:
                if error.code() not in PASSING:
                    raise
            self._rest(0.05)

    def _rest(self, seconds):
        time.sleep(seconds)
        assert not self.over.is_set(), "the run did not finish"
