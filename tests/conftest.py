"""Fixtures and markers for every pytest folder. tests/harness/__init__.py shows how to use them."""

import contextlib
import itertools
import os

import pytest

pytest.register_assert_rewrite("tests.harness")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "release: needs a build without sanitizers (memory figures, big models)",
    )
    config.addinivalue_line("markers", "threads: also runs under ThreadSanitizer")
    config.addinivalue_line("markers", "ml: needs the packages of tests/requirements-ml.txt")
    config.addinivalue_line("markers", "slow: left to scripts/test-cluster or scripts/test-scale")


def pytest_runtest_setup(item):
    from tests.harness import is_sanitized

    if item.get_closest_marker("release") and is_sanitized():
        pytest.skip("needs a build without sanitizers")


@pytest.fixture(autouse=True, scope="session")
def _let_python_find_the_daemon():
    from tests.harness import BINARY

    os.environ["FEDAGG_BINARY"] = str(BINARY)


@pytest.fixture
def daemon(tmp_path):
    """Gives `daemon(model, **options)`, which starts a Daemon. Each must stop cleanly when the test ends."""
    from tests.harness import Daemon

    numbers = itertools.count(1)
    with contextlib.ExitStack() as daemons:

        def start(model, **options):
            started = daemons.enter_context(Daemon(tmp_path / f"daemon{next(numbers)}", model, **options))
            started.start()
            return started

        yield start


@pytest.fixture(scope="session")
def shared_etcd(tmp_path_factory):
    """For the tests that do nothing to etcd itself."""
    from tests.harness.etcd import Etcd

    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


@pytest.fixture
def cluster(tmp_path, shared_etcd):
    """Gives `cluster(model, replicas=3, **options)`, a Cluster whose replicas have found each other."""
    from tests.harness.cluster import Cluster

    numbers = itertools.count(1)
    with contextlib.ExitStack() as clusters:

        def start(model, replicas=3, **options):
            made = Cluster(tmp_path / f"cluster{next(numbers)}", shared_etcd.endpoints, model, **options)
            return clusters.enter_context(made).grow(replicas)

        yield start


@pytest.fixture
def network(tmp_path):
    """Gives a Network, and makes the test run in namespaces of its own."""
    from tests.harness.network import IS_ISOLATED, Network

    with contextlib.ExitStack() as stack:
        yield Network(tmp_path, stack) if IS_ISOLATED else None


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.funcargs.get("network", "unused") is not None:
        return None
    from tests.harness.network import run_isolated

    run_isolated(pyfuncitem.nodeid, pyfuncitem.funcargs["tmp_path"])
    return True
