"""What the program does before it reaches any server."""

import re
import socket

import pytest

from tests.harness import ROOT, f32, run_cli, save_model

COMMANDS = ["init", "serve", "keygen", "enroll", "revoke", "identities", "peers", "renew"]
COMMANDS += ["push", "pull", "status", "history", "run"]
COMMANDS += ["pause", "resume", "close", "extend", "adjust", "block", "unblock", "rollback", "drain", "audit"]
COMMANDS += ["plan", "kernels", "verify"]
COMMANDS += ["manual", "completion"]


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_version():
    result = run_cli("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"fedagg \d+\.\d+\.\d+\n", result.stdout)


def test_the_overview_lists_every_command():
    asked, bare = run_cli("--help"), run_cli()
    assert (asked.returncode, bare.returncode) == (0, 2)
    assert re.findall(r"^  (\w+)  +[A-Z]", asked.stdout, re.MULTILINE) == COMMANDS
    assert (bare.stdout, bare.stderr) == ("", asked.stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal_and_has_examples(command):
    result = run_cli(command, "--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"Usage: fedagg {command} ")
    assert "\nExamples:\n" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert run_cli("help", command).stdout == result.stdout


@pytest.mark.parametrize("command", ["push", "pull", "status", "history"])
def test_the_manual_names_every_option(command):
    options = re.findall(r"^  (--[\w-]+)", run_cli(command, "-h").stdout, re.MULTILINE)
    manual = (ROOT / "docs/reference/cli.md").read_text()
    assert len(options) > 3
    assert [option for option in options if option not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("psuh", "the nearest is 'push'"),
        ("--model m serve", "expected a command before '--model'"),
        ("serve", "missing --state-dir, --clients-per-round"),
        ("serve --state-dir s --clients-per-round 1 --listen :0", "--insecure"),
        ("push", "missing FILE, --weight"),
        ("push a --weight 1", "missing --credentials or --name"),
        ("push a b --name n --weight 1", "unexpected argument 'b'"),
        ("push a --name n --wieght 1", "the nearest is --weight"),
        ("push a --name n --weight 1kg", "--weight: expected a number, got '1kg'"),
        ("push a --name n --weight 1 --round 0", "--round: expected at least 1"),
        ("push a --name n --weight 1 --metric loss", "as in loss=0.31"),
        ("push a --name n --weight 1 --metric a=1 --metric a=2", "'a' is given twice"),
        ("push a --name n --weight 1 --delta --top-k 5", "a fraction above 0 and up to 1"),
        ("push a --name n --weight 1 --delta --top-k nan", "a fraction above 0 and up to 1"),
        ("push a --name n --weight 1 --top-k 0.1", "--top-k needs a delta"),
        ("push a --name n --weight 1 --rows", "--rows needs a delta"),
        ("push a --name n --weight 1 --wire int4", "--wire int4 needs a delta"),
        ("push a --name n --weight 1 --wire int8", "--wire int8 needs a delta"),
        ("push a --name n --weight 1 --wire f16 --residual r", "--residual needs a delta"),
        ("push a --name n --weight 1 --sparse --residual r", "--residual needs --top-k or --wire"),
        ("push a --name n --weight 1 --delta --top-k 0.1 --wire int8", "--top-k and --wire int8 cannot"),
        ("push a --name n --weight 1 --sparse --rows", "--sparse and --rows cannot"),
        ("push a --name n --weight 1 --delta --base b", "--delta and --base cannot"),
        ("pull a --best --version latest", "--best and --version cannot"),
        ("pull a --since b --tensor w", "--since and --tensor cannot"),
        ("history --csv --json", "--csv and --json cannot"),
        ("pull", "missing FILE"),
        ("pull a --version -1", "expected a whole number"),
        ("status --server localhost", "is not HOST:PORT"),
        ("status --patience soon", "expected a duration"),
        ("status --\x1b[2J", "unknown option --?[2J"),
    ],
)
def test_wrong_usage(line, message, tmp_path):
    result = run_cli(*line.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        result = run_cli("--version", capture_output=False, stdout=full)
    assert result.returncode == 1


@pytest.mark.parametrize(
    "line",
    [
        "status",
        "pull out --patience 100ms",
        "push model --name a --weight 1 --patience 100ms",
    ],
)
def test_an_unreachable_server_says_what_to_check(line, dead_address, tmp_path):
    save_model(tmp_path / "model", {"w": f32(1)})
    result = run_cli(*line.split(), "--server", dead_address, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    [message] = result.stderr.splitlines()
    assert dead_address in message
    assert "--patience" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("file", "message"),
    [("nowhere/model", "cannot create"), (".", "regular file"), ("-", "regular file")],
)
def test_pull_checks_its_destination_first(file, message, dead_address, tmp_path):
    result = run_cli("pull", file, "--server", dead_address, cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
