import numpy as np
import pytest

from .peer import Peer


@pytest.fixture
def update():
    """Larger than any window that the server gives unasked, and than one chunk."""
    return {"w": np.arange(400_000, dtype=np.float32)}


@pytest.fixture
def model(update):
    return {"w": np.zeros_like(update["w"])}


@pytest.fixture
def server(daemon, model):
    return daemon(model)


@pytest.fixture
def peer(server):
    with Peer(server.address) as connected:
        yield connected
