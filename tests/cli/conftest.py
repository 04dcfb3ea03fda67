import pytest

from tests.harness import save_model


@pytest.fixture
def push(tmp_path):
    def run(server, name, tensors, *options, weight=1, metadata=None):
        save_model(tmp_path / "update", tensors, metadata)
        return server.cli("push", tmp_path / "update", "--name", name, "--weight", weight, *options)

    return run
