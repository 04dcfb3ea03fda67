"""A gRPC proxy on loopback that passes every call to the daemon, and flips a bit in some downloads."""

import concurrent.futures
import contextlib

import grpc

from tests.harness import pb


class Damaging(contextlib.AbstractContextManager, grpc.GenericRpcHandler):
    """The next `to_damage` downloads each have one wrong chunk. `downloads` counts all that had a chunk.

    `edit` may change each of a download's headers.
    """

    def __init__(self, target, to_damage):
        self.to_damage, self.downloads = to_damage, 0
        self.edit = lambda header: None
        self._channel = grpc.insecure_channel(target)
        self._server = grpc.server(concurrent.futures.ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __exit__(self, *_):
        self._channel.close()
        self._server.stop(None).wait()

    def service(self, details):
        def forward(requests, _):
            responses = self._channel.stream_stream(details.method)(requests)
            return self._damaged(responses) if details.method.endswith("/Pull") else responses

        return grpc.stream_stream_rpc_method_handler(forward)

    def _edited(self, response):
        message = pb.PullResponse.FromString(response)
        if message.HasField("header"):
            self.edit(message.header)
            return message.SerializeToString()
        return response

    def _damaged(self, responses):
        is_first = True
        for response in map(self._edited, responses):
            if is_first and pb.PullResponse.FromString(response).chunk:
                is_first, self.downloads = False, self.downloads + 1
                if self.to_damage:
                    self.to_damage -= 1
                    yield response[:-1] + bytes([response[-1] ^ 1])
                    continue
            yield response
