"""Follows docs/tutorial.md word for word."""

import sys
from pathlib import Path

import pytest

from tests.harness import BINARY, ROOT
from tests.harness.terminal import Terminal, steps_of

pytestmark = pytest.mark.release

# The build and the installation would take minutes, so the built daemon and this virtualenv stand in.
STAND_INS = f"""
scripts/wheel() {{
    test -x "{ROOT}/scripts/wheel"
    mkdir dist
    touch dist/fedagg-1-py3-none-{{any,manylinux_2_17_x86_64}}.whl
}}
python3() {{
    test "$1 $2" = "-m venv"
    mkdir -p "$3/bin"
    echo 'PATH="$HOME/fedagg-env/bin:{Path(sys.executable).parent}:$PATH"' >"$3/bin/activate"
}}
pip() {{
    test "$1" = install
    test -f "$2"
    python -c "import fedagg, $3"
    ln -s "{BINARY}" ~/fedagg-env/bin/fedagg
}}
"""


def test_the_tutorial_works_word_for_word(network, tmp_path):
    with Terminal(tmp_path) as terminal:
        terminal.type(STAND_INS)
        for commands, lines in steps_of((ROOT / "docs/tutorial.md").read_text()):
            terminal.type(commands)
            # The page says to ask again while the hospitals are starting.
            terminal.expect(lines, retyping="fedagg status" if commands.endswith("fedagg status\n") else None)
        terminal.type("wait")  # the page leaves nothing running
    assert (tmp_path / "study/final.safetensors").exists()
