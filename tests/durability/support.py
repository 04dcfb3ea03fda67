"""What the tests of this folder share."""

import os

import grpc
import numpy as np

from tests.harness import BUILD, Refused

LONG = bool(os.environ.get("FEDAGG_LONG"))  # set by scripts/test-durability
RETRYABLE = {"busy", "storage_failed", "no_memory"}


def faulty(**settings):
    """A wrapper for Daemon.start() that runs fedagg-faulty in its place. faults.c has the settings."""
    variables = [f"FAULT_{name.upper()}={value}" for name, value in settings.items()]
    return ["env", *variables, "sh", "-c", 'shift; exec "$0" "$@"', BUILD / "fedagg-faulty"]


def filled(value, size):
    return {"w": np.full(size, value, np.float32)}


def snapshot(folder):
    """Every name below a folder, with a file's bytes or a link's target."""
    return {
        str(path.relative_to(folder)): path.readlink()
        if path.is_symlink()
        else path.is_dir() or path.read_bytes()
        for path in folder.rglob("*")
    }


def bytes_in(folder):
    """While files come and go."""
    total = 0
    for entry in os.scandir(folder):
        try:
            total += entry.stat().st_size
        except FileNotFoundError:
            continue
    return total


def try_push(client, *arguments, **options):
    """The receipt, or None if the update is refused for now."""
    try:
        return client.push(*arguments, **options)
    except Refused as refused:
        if refused.refusal.reason not in RETRYABLE or refused.refusal.retry_after_ms == 0:
            raise
        return None


def trained(client):
    """The (round, client) of each update in the history, in order of position."""
    return [(record.version, record.client) for record in client.history(per_client=True).trained]


def is_hang(error):
    return error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
