"""A folder's files reach every relay and replica."""

from tests.cli.test_hf_folders import FILES, by_command, make_folder, other_files
from tests.harness import f32

from .relays import relay

__all__ = ["relay"]


def test_a_relay_and_a_late_replica_have_the_files(cluster, relay, tmp_path):
    replicas = cluster(make_folder(tmp_path / "in"), replicas=2)
    edge = relay(replicas[0])
    edge.client.push("a", {"b": f32(7, 8)})
    assert edge.client.pull(1)["b"].tolist() == [7, 8]
    late = replicas.add(model=None)
    late.pull(1)
    for name, server in {"relay": edge, "replica": late}.items():
        by_command(server, tmp_path / name)
        assert other_files(tmp_path / name) == FILES
