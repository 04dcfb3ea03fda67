"""A state directory in each format that has been released, with every kind of file in it.

Every later release must open these, so none is ever written again. For a new format, add one:

    python -m tests.durability.stored_run tests/durability/format-N.tar.xz
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from tests.harness import Daemon, Update, assert_mean, assert_same, eventually, f32, sparse
from tests.harness.reference import float_mean

SIZE = 66_000  # just too large to go into the journal
MODEL = {"w": np.zeros(SIZE, np.float32), "b": f32(1, 2), "steps": np.array(0)}
OPTIONS = {"clients_per_round": 6, "disk_budget": "1MiB", "keep_best": "score:max"}
ADAM = {"optimizer": "adam", "statistics": "w"}  # from format 2 on
CLOSED_ROUND = {
    name: Update({"b": f32(site, 1), "steps": np.array(10)}) for site, name in enumerate("abcdef")
}
OPEN_ROUND = {
    "a": Update({"w": np.full(SIZE, 1, np.float32), "steps": np.array(20)}, 2),
    "b": Update({"w": np.full(SIZE, 2, np.float32)}, 3),  # a checkpoint covers these two
    "c": Update({"w": sparse([7, 3], f32(1, 2), (SIZE,)), "b": np.array([4, 4], np.float16)}, 5),
    "d": Update({"w": np.full(SIZE, 4, np.float32), "b": f32(1, -1)}, 7, delta=True),
    "e": Update({}, 0),
}


def push(client, name, update, number):
    return client.push(
        name, update.tensors, update.weight, delta=update.delta, round=number, metrics={"loss": 0.5}
    )


def assert_rounds(server, *rounds):
    """The versions are what these lists of updates make of the model. Under Adam, `w` is a statistic."""
    before, momentum, second_moment = server.client.pull(0), 0, 0
    assert_same(before, MODEL)
    for number, updates in enumerate(rounds, 1):
        after = server.client.pull(number)
        averaged = dict(before)
        if "optimizer" in server.options:
            base = averaged.pop("b")
            delta = float_mean("b", base, [update for update in updates if "b" in update.tensors])[0] - base
            momentum = 0.9 * momentum + 0.1 * delta
            second_moment = 0.99 * second_moment + 0.01 * delta**2
            expected = base + 0.1 * momentum / (np.sqrt(second_moment) + 1e-3)
            np.testing.assert_allclose(after["b"], expected, rtol=2e-7)
        assert_mean({name: after[name] for name in averaged}, averaged, updates)
        before = after


def extract(archive, folder):
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)


def unpack(archive, folder):
    """Gives a Daemon on that state, not yet started."""
    server = Daemon(folder, None, **OPTIONS, **({} if archive.name == "format-1.tar.xz" else ADAM))
    extract(archive, folder)
    return server


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def write(archive):
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), MODEL, **OPTIONS, **ADAM) as server:
        server.start()
        client, journal = server.client, server.state_dir / "journal"
        client.wait("judge", evaluates=True)
        assert client.report("judge", 0, score=0.25)
        for name, update in CLOSED_ROUND.items():
            push(client, name, update, 1)
        client.pull(1)
        for name, update in OPEN_ROUND.items():
            push(client, name, update, 2)
            if name == "b":
                eventually(lambda: [path.name for path in journal.iterdir()] == ["000002.checkpoint"])
        server.kill()
        with tarfile.open(archive, "x:xz") as files:
            files.add(server.state_dir, "state", filter=anonymous)


if __name__ == "__main__":
    write(sys.argv[1])
