"""A federation, and its three kinds of site behind one interface.

A site is a function that takes the C library's options as keywords, and pushes the model back for some
rounds. It raises Failed with the message that its user would see.
"""

import json
import subprocess
from pathlib import Path

import fedagg

from tests.harness import BUILD, Daemon, f32, run_cli

PATIENCE = 600  # longer than any test may take, so a site that retries in vain fails the test


class Failed(Exception):
    pass


def _check(result):
    if result.returncode != 0:
        assert "Sanitizer" not in result.stderr, result.stderr
        raise Failed(result.stderr)


def command_line(folder, rounds=1, patience=PATIENCE, name=None, token=None, **options):
    if token:
        options["token_file"] = folder / "token"
        options["token_file"].write_text(token + "\n")
    flags = [f"--patience={patience}s"]
    flags += [f"--{key.replace('_', '-')}" + ("" if on is True else f"={on}") for key, on in options.items()]
    for _ in range(rounds):
        # The version after the last push may still be on its way.
        status = run_cli("status", "--json", *flags)
        _check(status)
        version = int(json.loads(status.stdout)["open_round"]) - 1
        _check(run_cli("pull", folder / "model", f"--version={version}", *flags))
        _check(run_cli("push", folder / "model", "--weight=1", *flags, *([f"--name={name}"] if name else [])))


def c_library(_, **options):
    words = [f"{key}={value}" for key, value in ({"rounds": 1, "patience": PATIENCE} | options).items()]
    command = [BUILD / "library-site", *words]
    _check(subprocess.run(command, capture_output=True, text=True, timeout=60, check=False))


def python(_, rounds=1, patience=PATIENCE, server=None, **options):
    try:
        with fedagg.Client(server, patience=patience, **options) as client:
            for _, task in zip(range(rounds), client.rounds(), strict=False):
                assert task.push(task.model, weight=1).accepted
    except fedagg.Error as error:
        raise Failed(str(error)) from None


def command(*arguments):
    result = run_cli(*arguments)
    assert result.returncode == 0, result.stderr


class Federation(Daemon):
    """A daemon with what `fedagg init` made, for the host fedagg.test and for loopback."""

    def __init__(self, folder, model=None, *, tls=True, **options):
        self.keys = folder / "keys"
        self.ca = self.keys / "ca.pem"
        self.certificate, self.key = self.keys / "server.pem", self.keys / "server.key"
        command("init", self.keys, "--host", "fedagg.test")
        if tls:
            options |= {"tls_cert": self.certificate, "tls_key": self.key, "client_ca": self.ca}
        options = {"rounds": 0, "identities": self.keys / "identities"} | options
        super().__init__(folder, model or {"w": f32(1, 2)}, **options)

    def __enter__(self):
        self.start()
        return self

    @property
    def port(self):
        return self.address.rpartition(":")[2]

    def enroll(self, name, *options, server=None):
        file = self.folder / f"{name}.credentials"
        command(
            "enroll", name, "--dir", self.keys, "--out", file, "--server", server or self.address, *options
        )
        return file

    def admin(self):
        is_secure = "tls_cert" in self.options
        token = member(self.keys / "admin.credentials", "token")
        return fedagg.Admin(self.address, token=token, ca_file=self.ca if is_secure else None)

    def last_counted(self):
        with self.admin() as admin:
            admin.pull(admin.status().open_round - 1)
            return admin.history(per_client=True).clients[-1].client


def member(credentials, key):
    return json.loads(Path(credentials).read_text())[key]


def altered(credentials, folder, **changes):
    """A copy, in which None removes a member."""
    members = json.loads(credentials.read_text()) | changes
    copy = folder / "altered.credentials"
    copy.write_text(json.dumps({key: value for key, value in members.items() if value is not None}, indent=2))
    return copy
