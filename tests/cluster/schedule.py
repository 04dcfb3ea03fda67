"""A seed's cluster and its faults. The seed decides what is done, and the machine exactly when."""

import contextlib
import random
import time
from typing import NamedTuple

import grpc

from tests.harness import pb

ROUNDS_PER_STEP = 3
# How often each fault is drawn, against the others.
FAULTS = {
    "kill": 5,
    "stop": 1,
    "wipe": 1,
    "kill_all": 1,
    "pause": 4,
    "isolate": 2,
    "cut_from_etcd": 2,
    "cut_from_peers": 2,
    "cut_from_one_peer": 1,
    "kill_etcd": 1,
    "pause_etcd": 1,
    "split_etcd": 1,
}
# What an admin orders while a step's faults strike, in half of the schedules.
ORDERS = [None, "pause", "pause", "drain", "drain", "close", "roll_back"]


class Fault(NamedTuple):
    kind: str
    at_leader: bool
    index: int  # chooses among replicas or etcd's members


class Step(NamedTuple):
    """The faults come `delay` seconds after so many more receipts, and are undone after `duration`."""

    faults: list[Fault]
    receipts: int
    delay: float
    duration: float
    order: str | None = None


class Schedule:
    def __init__(self, seed, steps):
        rng = random.Random(seed)
        self.seed = seed
        self.replicas = rng.choice([2, 3, 3, 3, 4])
        self.etcd_members = rng.choice([1, 1, 3])
        self.size = rng.choice([50, 50, 50, 70_000])  # too large for the journal, which brings checkpoints
        self.clients = 7
        quota = rng.choice([5, 7])
        self.options = {
            "rounds": steps * ROUNDS_PER_STEP + 2,
            "clients_per_round": quota,
            "min_clients": rng.choice([quota, quota, 3]),
            "round_timeout": "400ms",
            "cluster_lease": "1s",
            "away_limit": rng.choice(["100ms", "500ms", "1m"]),
            "durability": rng.choice(["update", "update", "update", "round"]),
            "reproducible": rng.random() < 0.25,
            "optimizer": rng.choice(["none", "adam"]),
            "statistics": "mean.*",
            "disk_budget": "1MiB",
            "keep_versions": 0,
            "threads": 2,
        }
        # Two lost disks could take a published version with them, and with a long limit one stalls the run.
        self._may_wipe = self.options["away_limit"] != "1m"
        self.steps = [self._step(rng, quota) for _ in range(steps)]
        if rng.random() < 0.5:
            self._add_orders(rng)
        self.evaluators = rng.choice([0, 4])  # the first so many clients
        self.options["evaluate_timeout"] = "500ms"
        self._add_selection(rng)

    def _add_selection(self, rng):
        """Under a long --abandon-after no place is lost, so the test can tell who may have had one."""
        self.selection = rng.choice([None, None, "cohort", "cohort", "roster", "roster"])
        self.keeps_places = rng.random() < 0.5
        if self.selection:
            self.options |= {"over_select": 1, "abandon_after": "10m" if self.keeps_places else "300ms"}
            self.options |= {"cohort": True} if self.selection == "cohort" else {"seed": self.seed}
            self.options["clients_per_round"] = 5  # of 7, so that some have to wait
            self.options["min_clients"] = min(self.options["min_clients"], 5)
        if rng.random() < 0.33:
            self.options["hold"] = True

    def roster(self):
        """If places run out, two of its names never come."""
        return [str(site) for site in range(self.clients + (0 if self.keeps_places else 2))]

    def named_cohort(self, number):
        """Those to whom the admin releases that round, or None if it names nobody."""
        rng = random.Random(f"{self.seed} {number}")
        if "hold" not in self.options or rng.random() < 0.5:
            return None
        return rng.sample([str(site) for site in range(self.clients)], self.options["clients_per_round"])

    def _add_orders(self, rng):
        kinds = list(ORDERS)
        for index, step in enumerate(self.steps):
            self.steps[index] = step._replace(order=rng.choice(kinds))
            if self.steps[index].order == "roll_back":  # each uses up a round, and few are spare
                kinds.remove("roll_back")

    def _step(self, rng, quota):
        faults = [self._fault(rng) for _ in range(rng.choice([1, 1, 2]))]
        receipts = rng.choice([quota, rng.randrange(1, 2 * quota)])  # the first aims at a round's close
        return Step(faults, receipts, rng.uniform(0, 0.02), rng.choice([0.05, 0.5, 1.5, 2.5]))

    def _fault(self, rng):
        (kind,) = rng.choices(list(FAULTS), list(FAULTS.values()))
        if kind == "wipe":
            kind, self._may_wipe = "wipe" if self._may_wipe else "kill", False
        return Fault(kind, rng.random() < 0.5, rng.randrange(12))

    def may_lose_journals(self):
        wipes = any(fault.kind == "wipe" for step in self.steps for fault in step.faults)
        return wipes or self.options["durability"] == "round"


class Saboteur:
    """Has a method for each of FAULTS."""

    def __init__(self, network, etcd, replicas):
        self.network, self.etcd, self.replicas = network, etcd, replicas

    def leader(self):
        for replica in self.replicas:
            with contextlib.suppress(grpc.RpcError):
                members = replica.client.stub.GetStatus(pb.StatusRequest(), timeout=1).cluster.replicas
                named = {each.address for each in members if each.leader}
                if found := [each for each in self.replicas if each.address in named]:
                    return found[0]
        return None

    def strike(self, fault, leader):
        replica = leader if fault.at_leader and leader else self.replicas[fault.index % len(self.replicas)]
        member = self.etcd.members[fault.index % len(self.etcd.members)]
        victim = member if fault.kind in ("kill_etcd", "pause_etcd", "split_etcd") else replica
        print(f"{time.time():.3f} {fault.kind} {victim.address}{' (leader)' * (victim is leader)}")
        getattr(self, fault.kind)(victim)

    def mend(self):
        self.network.heal()
        self.etcd.resume()
        for each in [*self.etcd.members, *self.replicas]:
            if not each.process:
                each.start()
        for replica in self.replicas:
            replica.resume()
        print(f"{time.time():.3f} mended")

    def _peers(self, replica):
        return [each for each in self.replicas if each is not replica]

    def kill(self, victim):
        if victim.process:
            victim.kill()

    def pause(self, victim):
        if victim.process:
            victim.pause()

    kill_etcd, pause_etcd = kill, pause

    def stop(self, replica):
        if replica.process:
            replica.stop()

    def wipe(self, replica):
        replica.wipe()

    def kill_all(self, _):
        for replica in self.replicas:
            self.kill(replica)

    def isolate(self, replica):
        self.network.cut([replica], self._peers(replica) + self.etcd.members)

    def cut_from_etcd(self, replica):
        self.network.cut([replica], self.etcd.members)

    def cut_from_peers(self, replica):
        self.network.cut([replica], self._peers(replica))

    def cut_from_one_peer(self, replica):
        self.network.cut([replica], self._peers(replica)[:1])

    def split_etcd(self, member):
        """It is cut off from the other members, or if there are none, from the replicas."""
        others = [each for each in self.etcd.members if each is not member]
        self.network.cut([member], others or self.replicas)
