"""Replacing several files of a folder together."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .._errors import Error


@contextlib.contextmanager
def drafting(folder: Path, entry: str, is_stale: Callable[[str], bool]) -> Iterator[Path]:
    """Gives a hidden folder to write in. At the end its files move into `folder`, in place of those with the
    same names and of those that `is_stale` accepts. After a failure `folder` is as it was.

    A loader starts from `entry`, which leaves first and arrives last, so that not even a crash leaves a
    mixture that loads.
    """
    folder.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".fedagg-draft-", dir=folder))
    made: list[tuple[Path, Path]] = []
    try:
        yield draft
        for source, target in _plan(folder, draft, entry, is_stale):
            made.append((source, target))
            source.replace(target)
    except BaseException:
        # If this fails too, the draft stays, since it has the earlier files.
        for source, target in reversed(made):
            if not os.path.lexists(source):
                target.replace(source)
        shutil.rmtree(draft, ignore_errors=True)
        raise
    shutil.rmtree(draft, ignore_errors=True)  # Windows keeps an earlier file that is still open


def _plan(folder: Path, draft: Path, entry: str, is_stale: Callable[[str], bool]) -> list[tuple[Path, Path]]:
    new = sorted(draft.iterdir(), key=lambda path: path.name == entry)
    old = [path for path in folder.iterdir() if is_stale(path.name) or (draft / path.name).exists()]
    for path in old:
        if path.is_dir() and not path.is_symlink():
            raise Error(f"cannot replace {path}, which is a folder; move it away")
    old.sort(key=lambda path: path.name != entry)
    departures = [(path, draft / f"earlier-{path.name}") for path in old]
    return departures + [(path, folder / path.name) for path in new]
