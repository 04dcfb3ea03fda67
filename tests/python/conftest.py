import contextlib
import subprocess
import sys
import textwrap

import fedagg
import pytest

from .relay import Relay


@pytest.fixture
def closing(daemon):
    """Whatever is entered here ends before the daemons do."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(closing):
    """Gives `connect(server, name, **options)`, a fedagg.Client of anything that has an address."""

    def make(server, name=None, **options):
        return closing.enter_context(fedagg.Client(server.address, name, **{"patience": 60} | options))

    return make


@pytest.fixture
def serve(closing):
    """Gives fedagg.Server, which runs the daemon under test."""
    return lambda model=None, **options: closing.enter_context(fedagg.Server(model, **options))


@pytest.fixture
def relay(closing):
    return lambda server: closing.enter_context(Relay(server.address))


@pytest.fixture
def python(closing):
    """Gives `python(source, *arguments)`, a Popen with its output piped, killed when the test ends."""

    def start(source, *arguments, **options):
        command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
        child = closing.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        closing.callback(child.kill)
        return child

    return start
