"""The links and source paths in the project's Markdown lead somewhere, and the index lists every page."""

import re

import pytest

from tests.harness import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("clients/*/*.md"), *ROOT.glob("examples/**/*.md")]
INTERNALS = [ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs/internals").glob("*.md"))]
SOURCE_FOLDERS = [
    "bench",
    "cli",
    "clients",
    "cmake",
    "core",
    "deploy",
    "examples",
    "include",
    "kernels",
    "packaging",
    "proto",
    "rpc",
    "scripts",
    "secure",
    "server",
    "tests",
]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_of(page):
    """Each link within the project, as its file and its anchor."""
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(MANUAL) - {target for target, _ in links_of(index)} == {index}


@pytest.fixture(scope="module")
def source_paths():
    """The path of each source file and folder, and every ending of it, such as run/topology.h."""
    paths = [path for folder in SOURCE_FOLDERS for path in [ROOT / folder, *(ROOT / folder).rglob("*")]]
    all_parts = [path.relative_to(ROOT).parts for path in paths]
    return {"/".join(parts[start:]) for parts in all_parts for start in range(len(parts))}


def names_source(text):
    """Whether a path is the source's, rather than one in a state directory, in etcd or in a build."""
    first, slash, _ = text.partition("/")
    is_in_source = first in SOURCE_FOLDERS or (ROOT / "server" / first).is_dir()
    return text.endswith((".c", ".h", ".py")) or (slash and is_in_source)


@pytest.mark.parametrize("page", INTERNALS, ids=lambda page: page.name)
def test_the_source_paths_that_a_maintainer_reads_exist(page, source_paths):
    # A capital letter marks a placeholder, as in format-N.tar.xz.
    paths = filter(names_source, re.findall(r"`([a-z_][a-z0-9_./-]*)`", prose_of(page)))
    assert [path for path in paths if path.rstrip("/") not in source_paths] == []
