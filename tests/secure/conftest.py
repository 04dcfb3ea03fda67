from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cluster.relays import relay  # noqa: F401
from tests.operate.test_identity import fed  # noqa: F401
from tests.python.conftest import closing, connect  # noqa: F401
from tests.python.relay import Relay

from .sites import MODEL


@pytest.fixture
def secure(daemon):
    """Gives `secure(clients_per_round, **options)`, a Daemon under --secure-aggregation."""

    def start(clients=3, model=MODEL, **options):
        return daemon(model, clients_per_round=clients, secure_aggregation=True, **options)

    return start


@pytest.fixture
def together(closing):  # noqa: F811
    """Gives `together(function, items)`, which starts a thread for each item, and gives their futures."""

    def start(function, items):
        pool = ThreadPoolExecutor(len(items))
        closing.callback(pool.shutdown, wait=False)
        return [pool.submit(function, item) for item in items]

    return start


@pytest.fixture
def tap(closing):  # noqa: F811
    """Gives `tap(server)`, a link to it that counts bytes and breaks on cue."""
    return lambda server: closing.enter_context(Relay(server.address))
