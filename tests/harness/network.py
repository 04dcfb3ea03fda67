"""Hosts that can be cut off from each other, as network namespaces.

A test that takes the fixture `network` is run by a pytest of its own, in new network, mount and process
namespaces. So it needs no root, cannot touch the machine's network, and leaves nothing behind. That pytest is
the router: it reaches every host, whatever has been cut.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from .cluster import Cluster
from .etcd import Etcd
from .stubs import ROOT

IS_ISOLATED = "FEDAGG_ISOLATED" in os.environ
_SUBNET = "192.0.2"  # reserved for examples


@functools.cache
def _unshare():
    command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    for options in ([], ["--map-root-user"]):
        trial = [*command, *options, "ip", "link", "add", "type", "veth"]
        result = subprocess.run(trial, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            return [*command, *options]
    pytest.skip(f"partitions need root or user namespaces, and veth: {result.stderr.strip()}")


def run_isolated(test, folder):
    """Runs the test with that node id."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PYTEST_") and not name.lower().endswith("_proxy")
    }
    options = [
        "--quiet",
        "--tb=short",
        "-pno:cacheprovider",
        "-pno:xdist",
        f"--basetemp={folder / 'isolated'}",
    ]
    command = [*_unshare(), sys.executable, "-m", "pytest", *options, "--capture=no", test]
    if subprocess.run(command, cwd=ROOT, env=kept | {"FEDAGG_ISOLATED": "1"}, check=False).returncode != 0:
        pytest.fail("it failed in its namespaces: see the captured output", pytrace=False)


def _ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


class Host(NamedTuple):
    address: str
    prefix: list[str]  # runs a command there


class Network:
    """`stack` is an ExitStack, which stops what is started here."""

    def __init__(self, folder, stack):
        assert (IS_ISOLATED, os.getpid()) == (True, 1), "this is only for run_isolated()"
        self.folder, self.stack = folder, stack
        self.hosts, self.cuts = [], set()
        _ip("link set lo up")
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    def add_host(self):
        number = 2 + len(self.hosts)
        router, link, namespace = f"{_SUBNET}.1", f"to{number}", self.folder / f"host{number}"
        host = Host(f"{_SUBNET}.{number}", ["nsenter", f"--net={namespace}"])
        namespace.touch()
        subprocess.run(["unshare", f"--net={namespace}", "true"], check=True)
        _ip(
            f"link add name {link} type veth peer name up0 netns {namespace}",
            f"address add {router} peer {host.address} dev {link}",
            f"link set {link} up",
        )
        _ip(
            f"address add {host.address} peer {router} dev up0",
            "link set lo up",
            "link set up0 up",
            f"route add default via {router}",
            prefix=host.prefix,
        )
        self.hosts.append(host)
        return host

    def etcd(self, members=1):
        """A started Etcd, with a host for each member."""
        addresses, prefixes = zip(*(self.add_host() for _ in range(members)), strict=True)
        etcd = Etcd(self.folder / "etcd", members, host=addresses, prefix=prefixes)
        return self.stack.enter_context(etcd)

    def cluster(self, etcd, model, replicas=3, **options):
        """A settled Cluster, with a host for each replica."""
        cluster = Cluster(self.folder, etcd.endpoints, model, insecure=True, http="off", **options)
        self.stack.enter_context(cluster)
        self.stack.callback(self.heal)
        for _ in range(replicas):
            host = self.add_host()
            cluster.add(wrapper=host.prefix, listen=f"{host.address}:7070")
        cluster.settle()
        return cluster

    def cut(self, these, those):
        """Packets between two lists of replicas or etcd's members vanish, with no word to the sender."""
        these, those = ([each.address.partition(":")[0] for each in side] for side in (these, those))
        pairs = {pair for one in these for other in those for pair in ((one, other), (other, one))}
        _ip(*(f"rule add from {source} to {target} blackhole" for source, target in pairs - self.cuts))
        self.cuts |= pairs

    def heal(self):
        _ip(*(f"rule del from {source} to {target} blackhole" for source, target in self.cuts))
        self.cuts = set()
