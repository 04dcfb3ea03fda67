"""Follows docs/tutorial.md word for word, in one shell, as a reader would.

Each `sh` block is typed in, and each block announced by "save this as `NAME`:" is saved. A `text` block lists
lines that the commands before it must print, in any order, with `...` for any text. The fixture `network`
gives the page's ports a network of their own, and ends every process with the test.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import BINARY, ROOT, eventually

pytestmark = pytest.mark.release

BLOCK = re.compile(r"(?:save this as `([^`]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)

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


class Terminal:
    """A shell that ends at the first command that fails. Its background jobs print to the same transcript."""

    def __init__(self, home):
        self.path = home / "transcript"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FEDAGG_")}
        with self.path.open("a") as transcript:
            self.shell = subprocess.Popen(
                ["bash", "-e"],
                cwd=home,
                env=environment | {"HOME": str(home)},
                stdin=subprocess.PIPE,
                stdout=transcript,
                stderr=transcript,
                text=True,
            )
        self.start = 0

    def printed(self):
        """Everything since the last commands were typed."""
        return self.path.read_text()[self.start :]

    def type(self, commands):
        self.start = len(self.path.read_text())
        print(f"{commands}\necho '[prompt]'", file=self.shell.stdin, flush=True)
        eventually(lambda: "[prompt]" in self.printed() or self.shell.poll() is not None)
        assert self.shell.poll() is None, f"this failed:\n{commands}"

    def shows(self, lines):
        patterns = (".*".join(map(re.escape, line.split("..."))) for line in lines.splitlines())
        return all(re.search(f"^{pattern} *$", self.printed(), re.MULTILINE) for pattern in patterns)


def expect(terminal, commands, lines):
    def is_printed():
        if not terminal.shows(lines) and commands.endswith("fedagg status\n"):
            terminal.type("fedagg status")  # as the page says, while the hospitals are starting
        return terminal.shows(lines)

    try:
        eventually(is_printed, timeout=20)
    except AssertionError:
        pytest.fail(f"the page promises:\n{lines}\nbut this was printed:\n{terminal.printed()}")


def test_the_tutorial_works_word_for_word(network, tmp_path):
    terminal = Terminal(tmp_path)
    try:
        terminal.type(STAND_INS)
        for file, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
            if file:
                terminal.type(f"cat >{file} <<'END_OF_FILE'\n{text}END_OF_FILE")
            elif language == "sh":
                commands = text
                terminal.type(commands)
            else:
                assert language == "text", f"the page does not say what to do with this:\n{text}"
                expect(terminal, commands, text)
        terminal.type("wait")  # the page leaves nothing running
    finally:
        terminal.shell.stdin.close()
        print(terminal.path.read_text())
    assert terminal.shell.wait() == 0
    assert (tmp_path / "study/final.safetensors").exists()
