"""A client that takes no roles, in a run whose local tensors only the sites have."""

import grpc
import pytest

from tests.harness import Client, f32, pb_grpc, read_download
from tests.harness.roles import SECRET, init_with_roles


def assert_refused(client, name, **fields):
    with pytest.raises(grpc.RpcError) as raised:
        client.pull(**fields)
    assert raised.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert f"local tensor '{name}'" in raised.value.details()
    assert "upgrade fedagg" in raised.value.details()


def test_the_c_library_gets_no_zeros_in_place_of_local_tensors(daemon):
    server = daemon(None, local="head")
    init_with_roles(server.client, {"w": f32(1), "head": SECRET})
    agent = [("grpc.primary_user_agent", "fedagg/0.1.0")]
    with Client(server.address) as library, grpc.insecure_channel(server.address, agent) as channel:
        library.stub = pb_grpc.AggregatorStub(channel)
        assert_refused(library, "head")
        assert library.pull(tensors=["w"])["w"].tolist() == [1]
        header, _ = read_download(library.start_pull(header_only=True))
        assert [row.name for row in header.tensors if row.local] == ["head"]

        run_id = server.client.status().run_id
        assert server.cli("run", "stop").returncode == 0
        assert server.cli("run", "start", "next", "--model", server.model_path(0)).returncode == 0
        assert_refused(library, "head", run_id=run_id)
    assert server.client.pull()["w"].tolist() == [1]  # any other client keeps its own values


@pytest.mark.parametrize(
    ("shared", "local", "metadata"), [("0", "1", {}), ("w", "head", {"flower_order": '["w", "head"]'})]
)
def test_a_flower_site_gets_no_zeros_in_place_of_local_tensors(daemon, shared, local, metadata):
    server = daemon(None, local=local)
    init_with_roles(server.client, {shared: f32(1), local: SECRET}, metadata=metadata)
    assert_refused(server.client, local)
    assert read_download(server.client.start_pull(takes_roles=True))[1] == f32(1).tobytes()
