"""The rules for includes inside server/ that the build does not enforce by itself."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).parents[2]


def includes_in(*folders):
    """Lists each quoted #include as a pair of paths: the file, and the header that it names."""
    return [
        (PurePosixPath(path.relative_to(ROOT)), PurePosixPath(header))
        for folder in folders
        for path in (ROOT / folder).rglob("*.[ch]")
        for header in re.findall(r'^#include "([^"]+)"', path.read_text(), re.MULTILINE)
    ]


def test_no_folders_include_each_other_in_a_cycle():
    needs = defaultdict(set)
    for file, header in includes_in("server"):
        if header.parts[0] == "server" and header.parent != file.parent:
            needs[str(file.parent)].add(str(header.parent))
    order = list(graphlib.TopologicalSorter(needs).static_order())  # its CycleError names the folders
    assert order.index("server/base") < order.index("server/daemon")


def test_only_the_run_includes_its_private_header():
    files = {
        file
        for file, header in includes_in("server", "cli", "bench")
        if str(header) == "server/run/internal.h"
    }
    assert files
    assert [file for file in files if not file.is_relative_to("server/run")] == []
    public_headers = {
        header for file, header in includes_in("server", "cli") if not file.is_relative_to("server/run")
    }
    assert files & public_headers == set()


def test_no_include_gets_around_the_layers_by_a_relative_path():
    assert [(file, header) for file, header in includes_in("server") if ".." in header.parts] == []
