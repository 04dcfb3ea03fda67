"""Runs the real daemon, and talks to it as a user of stock grpcio would.

    def test_two_updates_are_averaged(daemon):
        server = daemon({"w": f32(0, 0)}, clients_per_round=2)
        server.client.push("a", {"w": f32(1, 1)})
        server.client.push("b", {"w": f32(3, 3)})
        assert server.client.pull(1)["w"].tolist() == [2, 2]

The program under test is $FEDAGG_BUILD/fedagg, or build/fedagg. Give each test folder an __init__.py.

    process    the daemon and the command line as child processes
    etcd       a real etcd, for a cluster
    client     the service's calls
    tensors    arrays as they travel, and model files
    secure     a site that takes the secure protocol step by step
    reference  the true weighted mean, and distances from it
    cluster    replicas of one run
    deltas     a site that rebuilds versions from compressed downloads
    network    hosts in network namespaces, for partitions
    terminal   a shell, in which a test follows a page of the manual
    stubs      `pb` and `pb_grpc`, generated from the .proto on import
"""

from .client import (
    Client,
    Model,
    Refused,
    Upload,
    failure_of,
    init_messages,
    push_messages,
    read_download,
    refusal_of,
)
from .etcd import Etcd
from .process import BINARY, BUILD, Daemon, eventually, is_sanitized, run_cli
from .reference import Update, assert_mean, assert_same, ulp_distance
from .stubs import ROOT, pb, pb_grpc
from .tensors import (
    BF16,
    DTYPES,
    Packed,
    blocks,
    dense,
    f32,
    load_model,
    rows,
    save_model,
    sparse,
)

__all__ = [
    "BF16",
    "BINARY",
    "BUILD",
    "DTYPES",
    "ROOT",
    "Client",
    "Daemon",
    "Etcd",
    "Model",
    "Packed",
    "Refused",
    "Update",
    "Upload",
    "assert_mean",
    "assert_same",
    "blocks",
    "dense",
    "eventually",
    "f32",
    "failure_of",
    "init_messages",
    "is_sanitized",
    "load_model",
    "pb",
    "pb_grpc",
    "push_messages",
    "read_download",
    "refusal_of",
    "rows",
    "run_cli",
    "save_model",
    "sparse",
    "ulp_distance",
]
