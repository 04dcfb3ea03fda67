"""What the tests of the daemon's side of secure aggregation share."""

import pytest

from tests.harness import f32
from tests.harness.secure import SecureSite

MODEL = {"w": f32(0, 0), "b": f32(0.5)}


def sites_of(server, names="abc"):
    """The first adds 1 to the model, the second adds 2, and so on."""
    return [SecureSite(server, name, delta) for delta, name in enumerate(names, 1)]


def assert_value(server, version, expected):
    assert server.client.pull(version)["w"].tolist() == pytest.approx([expected] * 2, abs=1e-5)


def counted(server, version=1):
    server.client.pull(version)
    rows = server.client.history(per_client=True).trained
    return sorted(row.client for row in rows if row.version == version)


def admin(server, *command):
    result = server.cli(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout
