import functools

import pytest

from tests.harness import process

from .sizes import FULL


@pytest.fixture(autouse=FULL)
def _time_to_start(monkeypatch):
    """Before it is ready, a daemon writes its first version and reads it back, which may be gigabytes."""
    monkeypatch.setattr(process, "eventually", functools.partial(process.eventually, timeout=900))
