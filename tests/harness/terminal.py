"""Follows a page of the manual word for word, in one shell, as a reader would.

Each `sh` block is typed in, and each block announced by "save this as `NAME`:" is saved. A `text` block lists
lines that the commands before it must print, in any order, with `...` for any text. Use the fixture
`network`, which gives the page's ports a network of their own, and ends every process with the test.
"""

import contextlib
import os
import re
import subprocess

import pytest

from .process import PATIENCE, eventually

_BLOCK = re.compile(r"(?:save this as `([^`]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def steps_of(page):
    """Gives what to type at each step, with the lines that it must print."""
    steps = []
    for file, language, text in _BLOCK.findall(page):
        if file:
            steps.append([f"cat >{file} <<'END_OF_FILE'\n{text}END_OF_FILE", ""])
        elif language == "sh":
            steps.append([text, ""])
        else:
            assert language == "text", f"the page does not say what to do with this:\n{text}"
            steps[-1][1] += text
    return steps


class Terminal(contextlib.AbstractContextManager):
    """A shell that ends at the first command that fails. Its background jobs print to the same transcript."""

    def __init__(self, home, patience=PATIENCE):
        self.path, self.patience = home / "transcript", patience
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

    def __exit__(self, failure, *_):
        self.shell.stdin.close()
        print(self.path.read_text())
        assert failure or self.shell.wait() == 0

    def printed(self):
        """Everything since the last commands were typed."""
        return self.path.read_text()[self.start :]

    def type(self, commands):
        self.start = len(self.path.read_text())
        print(f"{commands}\necho '[prompt]'", file=self.shell.stdin, flush=True)
        eventually(lambda: "[prompt]" in self.printed() or self.shell.poll() is not None, self.patience)
        assert self.shell.poll() is None, f"this failed:\n{commands}"

    def shows(self, lines):
        patterns = (".*".join(map(re.escape, line.split("..."))) for line in lines.splitlines())
        return all(re.search(f"^{pattern} *$", self.printed(), re.MULTILINE) for pattern in patterns)

    def expect(self, lines, retyping=None):
        """Waits for those lines. Until they come, it types `retyping` again, if that is given."""

        def is_printed():
            if retyping and not self.shows(lines):
                self.type(retyping)
            return self.shows(lines)

        try:
            eventually(is_printed, timeout=20)
        except AssertionError:
            pytest.fail(f"the page promises:\n{lines}\nbut this was printed:\n{self.printed()}")
