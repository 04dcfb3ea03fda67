"""Follows docs/tutorial.md word for word."""

import sys
from pathlib import Path

import pytest

from tests.harness import BINARY, ROOT
from tests.harness.terminal import Terminal, steps_of

pytestmark = pytest.mark.release

# The build and the installation would take minutes, so the built daemon and this virtualenv stand in.
STAND_INS = f"""
scripts/build() {{ test -x "{ROOT}/scripts/build"; mkdir build; ln -s "{BINARY}" build/fedagg; }}
python3() {{
    test "$1 $2" = "-m venv"
    mkdir -p "$3/bin"
    echo 'PATH="{Path(sys.executable).parent}:$PATH"' >"$3/bin/activate"
}}
pip() {{ test "$1" = install; test -f "{ROOT}/$2/pyproject.toml"; python -c "import fedagg, $3"; }}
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
