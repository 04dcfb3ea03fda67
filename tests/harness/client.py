"""A thin client on stock grpcio with default channel settings. It never retries, and hides no answer."""

import contextlib
import itertools
import math
import queue
import types

import grpc
import numpy as np
import pytest

from .stubs import pb, pb_grpc
from .tensors import CARRIED_DTYPES, pack

MAX_CHUNK = 1 << 20
DEADLINE = 60  # seconds: a call that hangs fails its test


class Refused(Exception):
    def __init__(self, refusal):
        super().__init__(f"{refusal.reason}: {refusal.message}")
        self.refusal = refusal


def refusal_of(call, *args, **kwargs):
    """The pb.Refusal that a push must end in."""
    with pytest.raises(Refused) as raised:
        call(*args, **kwargs)
    return raised.value.refusal


def failure_of(call, *args, **kwargs):
    """The gRPC status that a call must fail with, and its `fedagg-reason` trailer or None."""
    with pytest.raises(grpc.RpcError) as raised:
        call(*args, **kwargs)
    return raised.value.code(), dict(raised.value.trailing_metadata() or ()).get("fedagg-reason")


def _headers(descriptions, per_header, fields):
    step = per_header or len(descriptions) or 1
    for start in range(0, len(descriptions) or 1, step):
        part = {
            "tensors": descriptions[start : start + step],
            "more": start + step < len(descriptions),
        }
        yield part | (fields if start == 0 else {})


def _chunks(payload, chunk):
    sizes = itertools.cycle([chunk] if isinstance(chunk, int) else chunk)
    start = 0
    while start < len(payload):
        end = start + next(sizes)
        yield payload[start:end]
        start = end


def _messages(request, tensors, chunk, per_header, fields):
    packed = {key: pack(tensor) for key, tensor in tensors.items()}
    descriptions = [tensor.describe(key) for key, tensor in packed.items()]
    payload = b"".join(tensor.payload for tensor in packed.values())
    return [
        *(request(header=header) for header in _headers(descriptions, per_header, fields)),
        *(request(chunk=piece) for piece in _chunks(payload, chunk)),
    ]


def push_messages(name, tensors, weight=1.0, *, chunk=MAX_CHUNK, per_header=None, **fields):
    """The list of messages of one update.

    tensors     names to arrays, or to what sparse(), rows() and blocks() give
    chunk       the size of each chunk, or a list of sizes to cycle through
    per_header  how many tensors each header message describes; by default all
    fields      of pb.PushHeader: round, delta, metrics, run_id, base_version, digest, upload_id
    """
    return _messages(pb.PushRequest, tensors, chunk, per_header, {"client": name, "weight": weight, **fields})


def init_messages(name, tensors, *, chunk=MAX_CHUNK, per_header=None, **fields):
    """As push_messages(), for Initialize."""
    return _messages(pb.InitRequest, tensors, chunk, per_header, {"client": name, **fields})


def _receipt_in(responses):
    """Reads to the end of the call, so that a status other than OK raises."""
    *earlier, last = responses
    assert [response.WhichOneof("answer") for response in earlier] in (
        [],
        ["admission"],
    )
    if last.HasField("refusal"):
        raise Refused(last.refusal)
    assert last.HasField("receipt")
    return last.receipt


class Upload:
    """A Push or Initialize that the test drives message by message. Leaving its `with` block cancels it."""

    def __init__(self, method, timeout):
        self._outbox = queue.SimpleQueue()
        self.call = method(iter(self._outbox.get, None), timeout=timeout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cancel()

    def send(self, *messages):
        for message in messages:
            self._outbox.put(message)

    def admission(self):
        response = next(self.call)
        if response.WhichOneof("answer") == "refusal":
            raise Refused(response.refusal)
        assert response.HasField("admission")
        return response.admission

    def end(self):
        self._outbox.put(None)

    def receipt(self):
        return _receipt_in(self.call)

    def finish(self, *messages):
        self.send(*messages)
        self.end()
        return self.receipt()

    def cancel(self):
        self.call.cancel()
        self.end()  # lets grpcio's sending thread go


class Model(dict):
    """Names to arrays in the order served, with the merged pb.ModelHeader and the chunks' bytes."""

    def __init__(self, header, payload, takes_roles=False):
        self.header, self.payload, self.version = header, payload, header.version
        offset = 0
        for tensor in header.tensors:
            dtype = CARRIED_DTYPES[pb.DType.Name(tensor.dtype)]
            if takes_roles and (tensor.tied_to or tensor.withheld):  # it comes with no bytes
                self[tensor.name] = self.get(tensor.tied_to, np.zeros(tuple(tensor.shape), dtype))
                continue
            array = np.frombuffer(payload, dtype, math.prod(tensor.shape), offset)
            self[tensor.name] = array.reshape(tuple(tensor.shape))
            offset += array.nbytes
        assert offset == len(payload) == header.payload_bytes


def read_download(responses):
    """The merged header and the chunks' bytes of a Pull."""
    header, chunks = pb.ModelHeader(more=True), []
    for response in responses:
        if response.HasField("header"):
            assert header.more
            header.MergeFrom(response.header)
            header.more = response.header.more
        elif response.HasField("chunk"):
            chunks.append(response.chunk)
            assert not header.more
            assert len(chunks[-1]) <= MAX_CHUNK
    assert not header.more
    return header, b"".join(chunks)


class Client(contextlib.AbstractContextManager):
    """One channel, which may push under any name and from any thread."""

    def __init__(self, address):
        self.channel = grpc.insecure_channel(address)
        self.stub = pb_grpc.AggregatorStub(self.channel)

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.channel.close()

    def push(self, name, tensors, weight=1.0, **options):
        """Gives the pb.Receipt, or raises Refused. The options are push_messages()'s."""
        return self.send(push_messages(name, tensors, weight, **options))

    def send(self, messages, timeout=DEADLINE):
        """As push(), for any sequence of pb.PushRequest."""
        return _receipt_in(self.stub.Push(iter(messages), timeout=timeout))

    def upload(self, *messages, timeout=DEADLINE):
        upload = Upload(self.stub.Push, timeout)
        upload.send(*messages)
        return upload

    def start_init(self, *messages):
        upload = Upload(self.stub.Initialize, DEADLINE)
        upload.send(*messages)
        return upload

    def send_init(self, messages):
        return list(self.stub.Initialize(iter(messages), timeout=DEADLINE))[-1].result

    def init(self, name, tensors, **options):
        """Gives the pb.InitResult. The options are init_messages()'s."""
        return self.send_init(init_messages(name, tensors, **options))

    def start_pull(self, version=None, timeout=DEADLINE, **fields):
        return self.stub.Pull(pb.PullRequest(version=version, **fields), timeout=timeout)

    def pull(self, version=None, **options):
        """Gives a Model. Naming the version is also the way to wait until a round has been published."""
        return Model(*read_download(self.start_pull(version, **options)), options.get("takes_roles", False))

    def start_wait(self, name, timeout=DEADLINE, **fields):
        return self.stub.Wait(pb.WaitRequest(client=name, **fields), timeout=timeout)

    def wait(self, name, **options):
        """The pb.WaitResponse that follows the heartbeats."""
        return list(self.start_wait(name, **options))[-1]

    def status(self):
        return self.stub.GetStatus(pb.StatusRequest(), timeout=DEADLINE)

    def report(self, name, version, weight=1.0, run_id="", **metrics):
        """Gives whether the evaluation counted."""
        request = pb.ReportRequest(
            client=name, run_id=run_id, version=version, weight=weight, metrics=metrics
        )
        return self.stub.Report(request, timeout=DEADLINE).counted

    def history(self, per_client=False):
        """Gives a list for each kind of row: `round`, `evaluation`, `trained` and `evaluated`."""
        rows = {field.name: [] for field in pb.HistoryResponse.DESCRIPTOR.fields}
        for response in self.stub.GetHistory(pb.HistoryRequest(per_client=per_client), timeout=DEADLINE):
            kind = response.WhichOneof("row")
            rows[kind].append(getattr(response, kind))
        return types.SimpleNamespace(**rows)
