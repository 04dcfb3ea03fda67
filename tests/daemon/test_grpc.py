"""What any gRPC client expects of a server."""

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.harness import f32, failure_of, pb

MODEL = {"w": f32(0, 0)}


def test_health(daemon):
    health = health_pb2_grpc.HealthStub(daemon(MODEL).client.channel)
    for service in ("", "fedagg.v1.Aggregator"):
        request = health_pb2.HealthCheckRequest(service=service)
        assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
        assert next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING
    assert (
        failure_of(health.Check, health_pb2.HealthCheckRequest(service="other"))[0]
        == grpc.StatusCode.NOT_FOUND
    )


def test_reflection_describes_the_service_as_the_proto_file_does(daemon):
    database = ProtoReflectionDescriptorDatabase(daemon(MODEL).client.channel)
    assert {"fedagg.v1.Aggregator", "grpc.health.v1.Health"} <= set(database.get_services())
    pool = descriptor_pool.DescriptorPool(database)
    served = pool.FindServiceByName("fedagg.v1.Aggregator").file
    assert list(served.message_types_by_name) == list(pb.DESCRIPTOR.message_types_by_name)
    services = [
        descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb).service
        for file in (served, pb.DESCRIPTOR)
    ]
    assert services[0] == services[1]
    with pytest.raises(KeyError):
        pool.FindMessageTypeByName("fedagg.v1.Nothing")


@pytest.mark.parametrize("method", ["/fedagg.v1.Aggregator/Nothing", "/other.Service/Push"])
def test_an_unknown_method_is_unimplemented(daemon, method):
    client = daemon(MODEL).client
    assert failure_of(client.channel.unary_unary(method), b"")[0] == grpc.StatusCode.UNIMPLEMENTED
    assert client.status().state == "open"


@pytest.mark.parametrize("method", ["Pull", "Wait"])
def test_a_request_that_is_no_message_is_an_invalid_argument(daemon, method):
    call = daemon(MODEL).client.channel.unary_stream(f"/fedagg.v1.Aggregator/{method}")
    assert failure_of(list, call(b"\xff" * 20)) == (grpc.StatusCode.INVALID_ARGUMENT, "malformed")


@pytest.mark.threads
def test_waiters_that_gave_up_do_not_disturb_the_rest(daemon):
    client = daemon(MODEL).client
    patient = client.start_wait("patient", after_round=1)
    for call in (client.start_pull(1), client.start_wait("a", after_round=1)):
        assert next(call).HasField("heartbeat")
        call.cancel()
    assert failure_of(client.pull, 1, timeout=0.1)[0] == grpc.StatusCode.DEADLINE_EXCEEDED
    assert failure_of(client.wait, "b", after_round=1, timeout=0.1)[0] == grpc.StatusCode.DEADLINE_EXCEEDED
    client.push("c", MODEL)
    assert list(patient)[-1].task.round == 2
    assert sorted(client.status().awaited) == ["c", "patient"]


def test_the_idle_limit_does_not_end_a_wait(daemon):
    client = daemon(MODEL, idle_timeout="1s").client
    pulling = client.start_pull(1)
    assert failure_of(client.wait, "a", after_round=1, timeout=2.5)[0] == grpc.StatusCode.DEADLINE_EXCEEDED
    client.push("a", MODEL)
    assert list(pulling)[-1].HasField("chunk")
