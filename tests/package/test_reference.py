"""The manual page and completion, as man and the shells themselves read them."""

import re
import subprocess

import pytest

from tests.harness import run_cli

BASH = """
source fedagg.bash
for line; do
    read -ra COMP_WORDS <<<"$line"
    [[ $line != *' ' ]] || COMP_WORDS+=('')
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
    _fedagg fedagg "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
    echo "${COMPREPLY[*]}"
done
"""

FISH = """
source fedagg.fish
for line in $argv
    echo (complete --do-complete $line | string split --fields 1 \\t)
end
"""

# zsh completes only at a terminal. So one is driven by keys, and each match is noted as it is added.
ZSH = r"""
cat >setup <<'END'
fpath=($PWD $fpath); autoload compinit; compinit -uD
compadd() {
    local -a found
    [[ " ${@[1,(i)(-|--)]} " == *' -'[OAD]' '* ]] || builtin compadd -O found "$@"
    print -rn -- " $found" >>matches
    builtin compadd "$@"
}
finish() { print >>matches; BUFFER=; print "ready$((1 + 1))" }
zle -N finish; bindkey '^T' finish; unsetopt auto_list
END
cp fedagg.zsh _fedagg
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell 'source ./setup; print "ready$((1 + 1))"'
zpty -r shell seen '*ready2*'
for line; do
    zpty -wn shell "$line"$'\t\C-T'
    zpty -r shell seen '*ready2*'
done
zpty -d shell
cat matches
"""

SHELLS = {"bash": ["-c", BASH, "bash"], "zsh": ["-fc", ZSH, "zsh"], "fish": ["--no-config", "-c", FISH]}


def printed(*arguments):
    result = run_cli(*arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def options_in(help_text):
    return set(re.findall(r"^  (--[\w-]+)", help_text, re.MULTILINE))


@pytest.fixture(scope="module")
def commands():
    return re.findall(r"^  ([\w-]+)  +[A-Z]", printed("--help"), re.MULTILINE)


def test_the_manual_has_every_command_and_option(commands):
    shown = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=200n"],
        input=printed("manual"),
        capture_output=True,
        text=True,
        check=True,
    )
    assert shown.stderr == ""
    _, *parts = re.split(r"^   fedagg (.*)\n", shown.stdout, flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(dict.fromkeys(name.split()[0] for name in sections)) == commands
    for name, text in sections.items():
        listed = set(re.findall(r"^ {7}(--[\w-]+)", text, re.MULTILINE))
        assert listed >= options_in(printed(*name.split(), "--help")) - {"--help"}, name


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(shell, commands, tmp_path):
    (tmp_path / f"fedagg.{shell}").write_text(printed("completion", shell))
    (tmp_path / "one.npz").touch()
    (tmp_path / "old").mkdir()
    expected = {
        "fedagg ": set(commands),
        "fedagg serve --": options_in(printed("serve", "--help")),
        "fedagg serve --durability ": {"update", "round"},
        "fedagg serve --rounds 2 --aggregator fedav": {"fedavg"},
        "fedagg serve --rounds ": set(),
        "fedagg serve --http ": {"off"},
        "fedagg serve --state-dir o": {"old"},
        "fedagg serve --model o": {"old", "one.npz"},
        "fedagg push --json o": {"old", "one.npz"},
        "fedagg completion ": set(SHELLS),
        "fedagg run ": {"start", "list", "stop", "delete"},
        "fedagg run list --": options_in(printed("run", "list", "--help")),
    }
    result = subprocess.run(
        [shell, *SHELLS[shell], *expected],
        cwd=tmp_path,
        env={"PATH": "/usr/bin:/bin", "HOME": str(tmp_path / "old"), "TERM": "vt100"},
        capture_output=True,
        text=True,
        timeout=60,
        check=True,
    )
    offered = [{word.rstrip("/") for word in line.split()} for line in result.stdout.splitlines()]
    assert dict(zip(expected, offered, strict=True)) == expected
    assert result.stderr == ""


def test_an_unknown_shell_is_refused():
    result = run_cli("completion", "man")
    assert (result.returncode, result.stdout) == (2, "")
    assert "expected bash, zsh or fish" in result.stderr
