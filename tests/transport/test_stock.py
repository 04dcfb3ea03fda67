"""What stock grpcio and grpcurl make of the daemon."""

import json
import shutil
import signal
import subprocess

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.harness import failure_of, pb, push_messages, refusal_of

from .peer import REFLECT

Health = health_pb2.HealthCheckResponse
SERVICES = {
    "fedagg.v1.Admin",
    "fedagg.v1.Aggregator",
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
}


def about(service):
    return health_pb2.HealthCheckRequest(service=service)


def test_health_knows_its_services(server):
    health = health_pb2_grpc.HealthStub(server.client.channel)
    for service in ("", "fedagg.v1.Aggregator"):
        assert health.Check(about(service)).status == Health.SERVING
    assert failure_of(health.Check, about("fedagg.v1"))[0] == StatusCode.NOT_FOUND
    assert next(health.Watch(about("other"))).status == Health.SERVICE_UNKNOWN


def test_a_watcher_hears_that_the_server_is_stopping(server):
    watch = health_pb2_grpc.HealthStub(server.client.channel).Watch(about(""), timeout=60)
    assert next(watch).status == Health.SERVING
    server.process.send_signal(signal.SIGTERM)
    assert next(watch).status == Health.NOT_SERVING
    assert failure_of(next, watch) == (StatusCode.UNAVAILABLE, "unavailable")
    server.wait_for_exit()


def test_reflection_describes_the_service(server):
    database = ProtoReflectionDescriptorDatabase(server.client.channel)
    assert set(database.get_services()) == SERVICES
    pool = descriptor_pool.DescriptorPool(database)
    served = pool.FindServiceByName("fedagg.v1.Aggregator")
    assert list(served.methods_by_name) == list(pb.DESCRIPTOR.services_by_name["Aggregator"].methods_by_name)
    assert all(pool.FindServiceByName(name).methods for name in SERVICES)
    with pytest.raises(KeyError):
        pool.FindMessageTypeByName("fedagg.v1.Nothing")


def test_reflection_v1_answers_each_kind_of_question(server):
    question = reflection_pb2.ServerReflectionRequest
    ask = server.client.channel.stream_stream(
        REFLECT, question.SerializeToString, reflection_pb2.ServerReflectionResponse.FromString
    )
    questions = [
        question(file_containing_symbol="fedagg.v1.Aggregator.Push"),
        question(file_by_filename="fedagg/v1/fedagg.proto"),
        question(all_extension_numbers_of_type="fedagg.v1.Tensor"),
        question(file_by_filename="other.proto"),
        question(),
    ]
    answers = list(ask(iter(questions)))
    assert [answer.original_request for answer in answers] == questions
    by_symbol, by_name, extensions, missing, nothing = answers
    assert by_symbol.file_descriptor_response == by_name.file_descriptor_response
    (packed,) = by_name.file_descriptor_response.file_descriptor_proto
    assert descriptor_pb2.FileDescriptorProto.FromString(packed).package == "fedagg.v1"
    assert extensions.all_extension_numbers_response.base_type_name == "fedagg.v1.Tensor"
    assert missing.error_response.error_code == StatusCode.NOT_FOUND.value[0]
    assert nothing.error_response.error_code == StatusCode.INVALID_ARGUMENT.value[0]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_lists_and_calls(server):
    def grpcurl(*arguments):
        command = ["grpcurl", "-plaintext", server.address, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout

    assert set(grpcurl("list").split()) == SERVICES
    assert json.loads(grpcurl("fedagg.v1.Aggregator/GetStatus"))["runId"] == server.client.status().run_id


def test_an_early_refusal_always_reaches_a_client_that_is_still_sending(server, update):
    header, chunk, *_ = push_messages("a", {"other": update["w"]})
    for _ in range(100):
        assert refusal_of(server.client.send, [header, *[chunk] * 50]).reason == "unknown_tensor"


@pytest.mark.parametrize("size", [(1 << 20) + 1, 3 << 20])
def test_a_large_chunk_is_told_the_limit(server, update, size):
    with pytest.raises(grpc.RpcError) as raised:
        server.client.send([push_messages("a", update)[0], pb.PushRequest(chunk=bytes(size))])
    assert raised.value.code() == StatusCode.RESOURCE_EXHAUSTED
    assert "1 MiB" in raised.value.details()


def test_compression_is_declined(server, update):
    call = server.client.stub.Push(iter(push_messages("a", update)), compression=grpc.Compression.Gzip)
    assert failure_of(list, call) == (StatusCode.UNIMPLEMENTED, "unsupported")


def test_more_calls_than_streams_share_a_channel(server):
    calls = [server.client.stub.GetStatus.future(pb.StatusRequest(), timeout=60) for _ in range(1000)]
    assert len({call.result().run_id for call in calls}) == 1


def test_cancelled_downloads_leave_the_channel_sound(server, model):
    for _ in range(50):
        call = server.client.start_pull()
        next(call)
        call.cancel()
    assert server.client.pull().payload == model["w"].tobytes()
