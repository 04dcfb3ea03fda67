"""Two replicas, their keys in etcd and a relay below them, all killed in the middle of round 2.

Every later release must finish that run, so an archive is never written again. For a new format, add one:

    python -m tests.cluster.stored_tree tests/cluster/stored-tree-N.tar.xz
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.durability.stored_run import anonymous, extract
from tests.harness import Daemon
from tests.harness.cluster import Cluster
from tests.harness.etcd import Etcd

from .relays import MODEL, reaches, send

OPTIONS = {"cluster_name": "stored", "clients_per_round": 3, "optimizer": "momentum"}
FIRST_ROUND = {"x": 1, "y": 2, "a": 2, "b": 4}  # the last two are the relay's clients
SECOND_ROUND = {"x": 4, "y": 8, "a": 16}  # and "b" is awaited


def relay_below(parent, folder):
    options = {"rounds": None, "upstream": parent.address, "upstream_name": "site", "clients_per_round": 2}
    return Daemon(folder / "relay", None, **options)


def unpack(archive, folder, etcd):
    """Gives the Cluster, with no replica yet: the first two that it adds have the stored disks."""
    extract(archive, folder)
    for key, value in json.loads((folder / "etcd.json").read_text()).items():
        etcd.put(key, bytes.fromhex(value))
    return Cluster(folder, etcd.endpoints, None, **OPTIONS)


def _run_until_killed(etcd, folder):
    with Cluster(folder, etcd.endpoints, MODEL, **OPTIONS) as replicas:
        first, second = replicas.grow(2)
        with relay_below(first, folder) as site:
            site.start()
            reaches(site, "collecting")
            takers = {"x": first, "y": second, "a": site, "b": site}
            for name, value in FIRST_ROUND.items():
                send(takers[name], name, value)
            for server in (first, second, site):
                server.client.pull(1)
            for name, value in SECOND_ROUND.items():
                send(takers[name], name, value)
            for server in (site, first, second):
                server.kill()


def write(archive):
    with tempfile.TemporaryDirectory() as name, Etcd(Path(name) / "etcd") as etcd:
        folder = Path(name)
        _run_until_killed(etcd, folder)
        in_order = sorted(etcd.items("/fedagg/").items(), key=lambda pair: pair[1].modified)
        lasting = {key: item.value.hex() for key, item in in_order if not item.lease}
        (folder / "etcd.json").write_text(json.dumps(lasting, indent=0))
        with tarfile.open(archive, "x:xz") as files:
            for path in [folder / "etcd.json", *sorted(folder.glob("re*/state"))]:
                files.add(path, path.relative_to(folder), filter=anonymous)


if __name__ == "__main__":
    write(sys.argv[1])
