import pytest

from tests.cluster.relays import relay  # noqa: F401
from tests.operate.test_identity import fed  # noqa: F401

from .sites import MODEL


@pytest.fixture
def secure(daemon):
    """Gives `secure(clients_per_round, **options)`, a Daemon under --secure-aggregation."""

    def start(clients=3, model=MODEL, **options):
        return daemon(model, clients_per_round=clients, secure_aggregation=True, **options)

    return start
