"""The tests are quick by default, and at full size under FEDAGG_SCALE=full, as scripts/test-scale sets."""

import os

import pytest

FULL = os.environ.get("FEDAGG_SCALE") == "full"
MIB = 1 << 20

full_only = pytest.mark.skipif(not FULL, reason="run by scripts/test-scale")


def size(quick, full):
    return full if FULL else quick
