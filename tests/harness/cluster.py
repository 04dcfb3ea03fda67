"""Replicas of one run, on a real etcd.

    def test_updates_meet(cluster):
        a, b, c = cluster({"w": f32(0)}, clients_per_round=2)
        a.push("x", {"w": f32(1)})
        b.push("y", {"w": f32(3)})
        assert c.pull(1)["w"].tolist() == [2]

A replica's `client` hides no answer. Its own push(), pull() and wait() try again while it is unavailable, as
any client must, since a busy machine can make a short lease lapse.
"""

import contextlib
import itertools
import os
import signal
import tempfile
import uuid

import grpc

from .client import Client, Refused, push_messages
from .process import Daemon, eventually


def patiently(call, *args, **kwargs):
    """What the call gives, once it is no longer unavailable."""

    def attempt():
        try:
            return [call(*args, **kwargs)]
        except Refused as refused:
            if refused.refusal.reason != "unavailable":
                raise
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
        return None

    return eventually(attempt)[0]


class Replica(Daemon):
    """A Daemon that always starts within `wrapper`, and whose `client` is `connect(address)`."""

    def __init__(self, folder, model, wrapper=(), connect=Client, **options):
        super().__init__(folder, model, **options)
        self.wrapper, self.connect = wrapper, connect

    def start(self, **changes):
        super().start(self.wrapper, **changes)
        self.client.close()
        self.client = self.connect(self.address)

    def stop(self, how=signal.SIGTERM):
        self.resume()
        super().stop(how)

    def wipe(self):
        """Kills it if it runs, and moves its state directory aside, to `lost-...` in its folder."""
        if self.process:
            self.kill()
        self.state_dir.rename(tempfile.mkdtemp(prefix="lost-", dir=self.folder))

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def push(self, name, tensors, weight=1.0, **options):
        return patiently(self.client.send, push_messages(name, tensors, weight, **options))

    def pull(self, version=None, **options):
        return patiently(self.client.pull, version, **options)

    def wait(self, name, **options):
        return patiently(self.client.wait, name, **options)

    def status(self):
        return patiently(self.client.status)

    def history(self, per_client=False):
        return patiently(self.client.history, per_client)

    def contributors(self, version):
        """The names in a published version, in the order of their positions."""
        return [
            record.client for record in self.history(per_client=True).trained if record.version == version
        ]

    def members(self):
        """The pb.Replica of each that has a lease, as this one sees it, by address."""
        return {each.address: each for each in self.status().cluster.replicas if not each.away}


class Cluster(contextlib.AbstractContextManager):
    """A sequence of Replica, at first empty, which get the same model and options as a Daemon would.

    `endpoints` is etcd's. The cluster has a name of its own there, so that many can share one.
    """

    def __init__(self, folder, endpoints, model, **options):
        self.folder, self.model = folder, model
        name = f"test-{uuid.uuid4().hex[:12]}"
        self.options = {"cluster": endpoints, "cluster_name": name, "cluster_lease": "2s"} | options
        self.prefix = f"/fedagg/{self.options['cluster_name']}/"
        self.replicas = []
        self._numbers = itertools.count(1)
        self._stack = contextlib.ExitStack()

    def __exit__(self, *failure):
        return self._stack.__exit__(*failure)

    def __getitem__(self, index):
        return self.replicas[index]

    def __len__(self):
        return len(self.replicas)

    def prepare(self, **changes):
        """A Replica that has not started, and is not in the sequence. `model` may be among the changes."""
        folder = self.folder / f"replica{next(self._numbers)}"
        return self._stack.enter_context(Replica(folder, **{"model": self.model} | self.options | changes))

    def add(self, **changes):
        replica = self.prepare(**changes)
        replica.start()
        self.replicas.append(replica)
        return replica

    def grow(self, count):
        for _ in range(count):
            self.add()
        if count:
            self.settle()
        return self

    def running(self):
        return [replica for replica in self if replica.process]

    def settle(self, among=None):
        """Waits until those that run know of each other alone, and agree on the version and the leader.

        Returns the leader. There is none until the cluster has a model.
        """
        among = among or self.running()
        addresses = {replica.options.get("advertise") or replica.address: replica for replica in among}

        def view(replica):
            status = replica.status()
            members = [each for each in status.cluster.replicas if not each.away]
            leaders = [each.address for each in members if each.leader]
            is_led = self.model is None if status.state == "empty" else len(leaders) == 1
            if is_led and {each.address for each in members} == addresses.keys():
                return status.run_id, status.version, leaders[0] if leaders else None
            return None

        def agreed():
            views = {view(replica) for replica in among}
            return len(views) == 1 and views.pop()

        return addresses.get(eventually(agreed)[-1])

    def by_role(self, among=None):
        """Those that run, once they have settled, with the leader first."""
        leader = self.settle(among)
        return [leader, *(replica for replica in among or self.running() if replica is not leader)]
