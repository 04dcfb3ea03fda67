"""TLS on every hop: clients to replicas, replicas to each other, and replicas to etcd."""

import functools
import json

import fedagg
import grpc
import pytest

from tests.harness import eventually
from tests.harness.cluster import Cluster
from tests.harness.etcd import Etcd
from tests.operate.test_identity import Holder, succeed

from .support import ZERO, assert_everywhere, w

PEER = "/fedagg.cluster.Peer/"


@pytest.mark.threads
def test_a_round_among_enrolled_sites(tmp_path):
    keys = tmp_path / "keys"
    succeed("init", keys, "--host", "fl.example.org")
    for name in "xy":
        succeed("enroll", name, cwd=keys)
    admin, site = (json.loads((keys / f"{name}.credentials").read_text()) for name in ("admin", "x"))
    with Etcd(tmp_path / "etcd", tls=True) as etcd:
        options = {
            "config": keys / "fedagg.yaml",
            "connect": functools.partial(Holder, **admin),
            "clients_per_round": 2,
            "etcd_ca": etcd.tls.ca,
            "etcd_cert": etcd.tls.certificate,
            "etcd_key": etcd.tls.key,
        }
        with Cluster(tmp_path, etcd.endpoints, ZERO, **options) as replicas:
            a, b = replicas.grow(2)
            for replica, name, value in [(a, "x", 1), (b, "y", 3)]:
                with fedagg.Client(replica.address, credentials=keys / f"{name}.credentials") as client:
                    assert client.push(w(value), weight=1).accepted
            assert_everywhere(replicas, 1, w(2))
            assert a.contributors(1) == ["x", "y"]

            # Partial sums are for replicas alone.
            for held in (site, admin, {"ca": site["ca"]}):
                with Holder(a.address, **held) as holder:
                    for method in ("Ping", "ReadSum", "ReadFile"):
                        assert holder.outcome(PEER + method)[0] == grpc.StatusCode.UNAUTHENTICATED

            unvouched = replicas.prepare(etcd_cert=None, etcd_key=None)
            unvouched.start()
            eventually(lambda: "refused this client's certificate" in unvouched.log)
            with pytest.raises(grpc.RpcError, match="out of touch with its cluster: etcd"):
                unvouched.client.status()
            assert len(a.members()) == 2
