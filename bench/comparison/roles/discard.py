"""A grpcio server that reads each push and drops it. It prints its address. Usage: threads|asyncio"""

import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import uvloop

_RECEIPT = b"\x12\x00"  # a PushResponse that holds an empty receipt
_THREADS = 4


def _handlers(push: Any) -> list[Any]:
    # A single answer looks the same on the wire as a stream of one, and is cheaper for grpcio.
    methods: dict[str, Any] = {"Push": grpc.stream_unary_rpc_method_handler(push)}
    return [grpc.method_handlers_generic_handler("fedagg.v1.Aggregator", methods)]


def _listen(server: Any) -> None:
    print(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", flush=True)


def _serve_on_threads() -> None:
    def push(requests: Iterator[bytes], _context: object) -> bytes:
        deque(requests, maxlen=0)
        return _RECEIPT

    server = grpc.server(ThreadPoolExecutor(_THREADS), _handlers(push))
    _listen(server)
    server.start()
    server.wait_for_termination()


async def _serve_on_asyncio() -> None:
    async def push(requests: AsyncIterator[bytes], _context: object) -> bytes:
        async for _ in requests:
            pass
        return _RECEIPT

    server = grpc.aio.server(handlers=_handlers(push))
    _listen(server)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    if sys.argv[1] == "threads":
        _serve_on_threads()
    else:
        uvloop.run(_serve_on_asyncio())
