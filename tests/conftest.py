"""Fixtures and markers for every pytest folder. tests/harness/__init__.py shows how to use them."""

import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("tests.harness")


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "release: needs a build without sanitizers (memory figures, big models)",
    )
    config.addinivalue_line("markers", "threads: also runs under ThreadSanitizer")
    config.addinivalue_line("markers", "ml: needs the packages of tests/requirements-ml.txt")


def pytest_runtest_setup(item):
    from tests.harness import is_sanitized

    if item.get_closest_marker("release") and is_sanitized():
        pytest.skip("needs a build without sanitizers")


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
