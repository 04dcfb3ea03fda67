import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("tests.etcd.driver")


@pytest.fixture
def running():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_etcd(running, tmp_path):
    from tests.harness import Etcd

    numbers = itertools.count(1)
    return lambda **options: running.enter_context(Etcd(tmp_path / f"etcd{next(numbers)}", **options))


@pytest.fixture
def connect(running):
    from .driver import Driver

    def start(endpoints, **options):
        driver = running.enter_context(Driver(endpoints, **options))
        driver.receive()
        return driver

    return start
