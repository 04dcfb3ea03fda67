"""Follows the example in docs/guides/secure-aggregation.md word for word, and compares it with a plain run.

The page's `fedagg` records all that it decrypts, and its `python` saves the updates. The test chooses only
the moment of the kills: while one site is in mid-upload, and the daemon has stored the other four uploads.
"""

import contextlib
import importlib
import json
import shlex
import shutil
import sys

import fedagg
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.harness import BINARY, BUILD, ROOT, eventually, run_cli
from tests.harness.terminal import Terminal, steps_of
from tests.operate.sites import Federation, member

from . import observed_site
from .programs import EXAMPLES

pytestmark = pytest.mark.ml

SITES, ROUNDS, STEPS = 5, 10, 30  # as on the page
PATIENCE = 200  # seconds, for one step
WINDOW = 128  # values


def tapped(folder):
    """What goes before the daemon's command, for it to record what it receives."""
    folder.mkdir()
    return ["env", f"LD_PRELOAD={BUILD / 'libreceived-tap.so'}", f"RECEIVED_FOLDER={folder}"]


def contents(*folders):
    return [path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()]


# ---- Looking for updates


def sign_runs(data):
    """The top bits of 4-byte words, 64 to a number, for each alignment of the words.

    In f32 and in fixed point of any scale, that bit is the sign. So this finds a delta however it is scaled.
    """
    for alignment in range(4):
        packed = np.packbits(np.frombuffer(data, np.uint8)[alignment::4] >> 7)
        yield packed[: len(packed) // 8 * 8].view(np.uint64)


def sign_needles(delta):
    """If a window of the delta is in some data, then one of these is among its sign_runs."""
    windows = np.lib.stride_tricks.sliding_window_view(delta, WINDOW)
    windows = windows[np.abs(windows).min(axis=1) > 1e-6] < 0  # no value here rounds to zero
    signs = windows[np.diff(windows, axis=1).sum(axis=1).argmax()]  # the least likely to be met by chance
    return np.concatenate([np.packbits(signs[start : start + 64]).view(np.uint64) for start in range(64)])


def updates_in(folder):
    """Gives each update's name, with its trained values and its delta."""
    saved = {path.stem: np.load(path) for path in folder.glob("*.npz")}
    return {
        name: (each["after"].ravel(), (each["after"] - each["before"]).ravel())
        for name, each in saved.items()
    }


def found(updates, files):
    """The names of the updates whose trained values, or whose deltas, are in these files."""
    runs = np.unique(np.concatenate([run for data in files for run in sign_runs(data)]))
    names = set()
    for name, (values, delta) in updates.items():
        needles = sign_needles(delta)
        has_delta = (runs[np.searchsorted(runs, needles) % len(runs)] == needles).any()
        # Two pieces, in case the header of a frame splits one.
        pieces = [values[start : start + 4].tobytes() for start in (np.abs(delta[:-4]).argmax(), 0)]
        if has_delta or any(piece in data for piece in pieces for data in files):
            names.add(name)
    return names


# ---- The two runs


def install_stand_ins(home):
    programs = {
        "fedagg": [*tapped(home / "received"), BINARY],
        "python": [sys.executable, observed_site.__file__, home / "updates"],
    }
    (home / "bin").mkdir()
    for name, command in programs.items():
        (home / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (home / "bin" / name).chmod(0o755)
    return f'PATH="$HOME/bin:$PATH"; cd {shlex.quote(str(ROOT))}'


def ask(study, *command):
    result = run_cli(*command, "--json", "--credentials", study / "server/admin.credentials")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def follow_the_guide(home):
    """Gives the study's folder and the history, and copies the killed daemon's state to `crashed`."""
    study = home / "secure-study"
    page = (ROOT / "docs/guides/secure-aggregation.md").read_text()
    example = page[page.index("\n## An example") : page.index("\n## A site's options")]
    with Terminal(home, PATIENCE) as terminal:
        terminal.type(install_stand_ins(home))
        for commands, lines in steps_of(example):
            if commands.startswith("kill -9 $last_site"):
                eventually((home / "stalled").exists, PATIENCE)
                eventually(lambda: ask(study, "status")["secure"]["groups"][0]["answered"] == 4)
            elif commands.startswith("kill -9 $daemon"):
                shutil.copytree(study / "server/state", home / "crashed")
            elif commands.startswith("fedagg history"):
                history = ask(study, "history")
            terminal.type(commands)
            terminal.expect(lines)
        terminal.type("wait")  # the page leaves nothing running
    return study, history


def train_plainly(cnn, data, folder):
    """The same sites and batches over TLS, with no masks and no kills. Gives the final model's file."""
    sites = {f"site-{number}": cnn.Site(*data[number]) for number in range(SITES)}
    options = {"rounds": ROUNDS, "clients_per_round": SITES, "set": f"steps={STEPS}"}
    with contextlib.ExitStack() as stack:
        stack.enter_context(observed_site.observed(folder / "updates"))
        server = Federation(
            folder, {name: value.numpy() for name, value in cnn.Net().state_dict().items()}, **options
        )
        stack.push(server)
        server.start(tapped(folder / "received"))
        token = member(server.keys / "admin.credentials", "token")  # an admin may push under any name
        with fedagg.Client(server.address, names=list(sites), token=token, ca_file=server.ca) as client:
            for task in client.rounds():
                sites[task.name].train(task)
            client.final_model().save(folder / "final.safetensors")
    return folder / "final.safetensors"


def accuracy(cnn, data, file):
    net = cnn.Net().eval()
    net.load_state_dict(load_file(file))
    with torch.no_grad():
        return (
            torch.cat([net(images).argmax(1) == labels for _, (images, labels) in data])
            .double()
            .mean()
            .item()
        )


def test_the_guide_works_word_for_word_and_hides_every_update(network, tmp_path, monkeypatch):
    study, history = follow_the_guide(tmp_path)

    groups = [group for summary in history["rounds"] for group in summary["groups"]]
    assert [group["phase"] for group in groups] == ["summed"] * ROUNDS
    dropouts = {number: group["dropped"] for number, group in enumerate(groups, 1) if group["dropped"]}
    assert dropouts == {observed_site.STALLED_ROUND: [observed_site.STALLED_SITE]}
    assert sum(group["answered"] for group in groups) == SITES * ROUNDS - 1

    monkeypatch.syspath_prepend(EXAMPLES / "pytorch_cnn")
    cnn = importlib.import_module("cnn")
    data = cnn.partition(SITES, seed=0)
    plain = tmp_path / "plain"
    plain.mkdir()
    plain_accuracy = accuracy(cnn, data, train_plainly(cnn, data, plain))
    secure_accuracy = accuracy(cnn, data, study / "final.safetensors")
    print(f"Accuracy: {secure_accuracy:.2%} with secure aggregation, and {plain_accuracy:.2%} without")
    assert plain_accuracy > 0.75
    assert secure_accuracy == pytest.approx(plain_accuracy, abs=0.005)

    # The search works: it finds each plain update, and each delta that is in fixed point with no mask.
    plain_updates, updates = updates_in(plain / "updates"), updates_in(tmp_path / "updates")
    assert len(plain_updates) == len(updates) == SITES * ROUNDS
    assert found(plain_updates, contents(plain / "received")) == set(plain_updates)
    unmasked = [b"?" + np.rint(delta * 2**23).astype("<i4").tobytes() for _, delta in updates.values()]
    assert found(updates, unmasked) == set(updates)

    # And there is something to search: every upload that was received, and the four that were on disk.
    upload_bytes = 4 * sum(parameter.numel() for parameter in cnn.Net().parameters())
    received = contents(tmp_path / "received")
    assert sum(map(len, received)) > (SITES * ROUNDS - 1) * upload_bytes
    assert sum(map(len, contents(tmp_path / "crashed/journal"))) > (SITES - 1) * upload_bytes
    assert found(updates, received + contents(tmp_path / "crashed", study / "server")) == set()
