"""What the tests of the Python client in a secure run share."""

import pytest

from tests.harness import f32

ZERO = {"w": f32(0, 0)}


def results(futures):
    return [future.result(60) for future in futures]


def add(client, step, **options):
    """Adds `step` to the model in each round, and gives the receipts."""
    return [task.push({"w": task.model["w"] + step}, **{"weight": 1} | options) for task in client.rounds()]


def value(client):
    return pytest.approx(float(client.final_model()["w"][0]), abs=1e-5)
