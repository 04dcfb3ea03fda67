"""Sites that make their own gRPC calls, as a client in another language would."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import grpc

from tests.harness import Refused

_TRY_AGAIN = ("unavailable", "busy")
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)


class RawSites(contextlib.AbstractContextManager):
    """Sends updates, each on a thread of its own, since a push waits out a pause or a restart."""

    def __init__(self):
        self._threads = ThreadPoolExecutor(64)
        self._closing = threading.Event()
        self._calls = []

    def __exit__(self, *_):
        self._closing.set()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def send(self, node, update):
        """Starts the push, and gives a Future. The outcome is written to the update."""
        self._calls.append(self._threads.submit(self._deliver, node, update))
        return self._calls[-1]

    def cut_off(self, node, update):
        """Sends all of the update, but hangs up in place of ending the stream."""
        with node.link.upload(*update.messages):
            time.sleep(0.01)

    def wait_for_all(self, timeout):
        assert not wait(self._calls, timeout).not_done, "a push is still waiting for its answer"
        for call in self._calls:
            call.result()

    def _deliver(self, node, update):
        while not self._closing.is_set():
            try:
                receipt = node.link.send(update.messages)
            except Refused as refused:
                if refused.refusal.reason not in _TRY_AGAIN:
                    update.refusal, update.open_round = refused.refusal.reason, refused.refusal.open_round
                    return
            except grpc.RpcError as error:
                if error.code() not in _NO_ANSWER:
                    raise
            else:
                update.receipts.append(receipt)
                return
            update.unanswered = True
            if not update.round:  # a second copy could count in the next round
                return
            time.sleep(0.02)
