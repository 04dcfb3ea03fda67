"""A server on stock grpcio whose every answer a test writes, for what the real daemon never does."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import xxhash

from tests.harness import pb, pb_grpc, run_cli

RUN = "scripted-run"


def digest(payload):
    return xxhash.xxh3_128_digest(payload)


def drop(context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "dropped on purpose")


class Scripted(pb_grpc.AggregatorServicer, contextlib.AbstractContextManager):
    """Each push, pull or history is answered by the next of `attempts`, and all later ones by the last.

    An attempt is a generator function of the request (or the requests) and grpcio's context. The open round
    moves on with each of them, so a client that asks for it again gets another.
    """

    def __init__(self, *attempts):
        self.attempts, self.calls = attempts, 0
        self._server = grpc.server(ThreadPoolExecutor(4))
        pb_grpc.add_AggregatorServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def cli(self, *arguments):
        return run_cli(*arguments, "--server", self.address)

    def GetStatus(self, request, context):
        return pb.Status(run_id=RUN, state="open", version=6 + self.calls, open_round=7 + self.calls)

    def Push(self, request, context):
        attempt = self.attempts[min(self.calls, len(self.attempts) - 1)]
        self.calls += 1
        return attempt(request, context)

    def Pull(self, request, context):
        if request.header_only:
            return iter([pb.PullResponse(header=pb.ModelHeader(run_id=RUN, digest=digest(b"")))])
        return self.Push(request, context)

    GetHistory = Push
