"""Importing this module fails, with the remedy, unless Python and Flower are new enough.

An app brings its own Flower, so the floor in the package's `flower` extra often does not apply.
"""

import importlib.metadata
import re
import sys

_OLDEST_FLOWER = (1, 31)  # as in pyproject.toml


def _check() -> None:
    wanted = ".".join(map(str, _OLDEST_FLOWER))
    needs = f"fedagg.flower needs Python 3.11 and Flower {wanted}, or later ones"
    remedy = f"pip install 'flwr>={wanted}'"
    if sys.version_info < (3, 11):
        raise ImportError(f"{needs}, and this is Python {sys.version.split()[0]}")
    try:
        found = importlib.metadata.version("flwr")
    except importlib.metadata.PackageNotFoundError:
        raise ImportError(f"{needs}, and Flower is not installed: {remedy}") from None
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < _OLDEST_FLOWER:
        raise ImportError(f"{needs}, and found Flower {found}: {remedy}")


_check()
