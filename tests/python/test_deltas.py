"""Under --download-compression, a client fetches a byte a value and ends up with the published bytes.

The expected values are the daemon's whole downloads, read by the harness's own client.
"""

import errno
import json
import os

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, assert_same, load_model, pb, run_cli

from .damaging import Damaging
from .relay import DOWN

VALUES = 300_003  # more than one tile, and no whole number of blocks
WHOLE, DELTA = 4 * VALUES, VALUES * 1.03


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr("fedagg._session._SMALL_MODEL", 0)
        monkeypatch.setattr("fedagg._deltas._IN_MEMORY", 1000)


def model(seed):
    random = np.random.default_rng(seed)
    return {
        "w": random.normal(size=VALUES).astype(np.float32),
        "double": random.normal(size=(3, 50)),
        "half": (random.normal(size=400) * np.logspace(-8, 3, 400)).astype(np.float16),
        "brain": random.normal(size=(10, 30)).astype(BF16),
        "norm.running_var": random.random(5, np.float32),
        "steps": np.array(seed),
        "none": np.zeros(0, np.float32),
    }


@pytest.fixture
def server(daemon):
    return daemon(model(0), download_compression="int8")


def advance(server, *versions):
    for version in versions:
        server.client.push("other", model(version), round=version)
        server.client.pull(version)


def fetching(client, expected_bytes, action):
    before = client.traffic()
    result = action()
    assert (client.traffic() - before).received == pytest.approx(expected_bytes, rel=0.02, abs=5000)
    return result


def saved_files(folder):
    return sorted(file.stat().st_size // 100_000 for file in folder.glob("*.base"))


# ---- The loop


@pytest.mark.parametrize("names", [["a"], ["a", "b"]])
def test_the_loop_fetches_one_delta_a_round(daemon, connect, size, names):
    server = daemon(model(0), download_compression="int8", rounds=3, clients_per_round=len(names))
    client, net, kept = connect(server, names=names), model(0), []

    def evaluate(task):
        assert_same(task.model, server.client.pull(task.version))
        return 1, {}

    def train():
        for task in client.rounds(evaluate if len(names) > 1 else None):
            task.load_into(net)
            assert_same(net, server.client.pull(task.version))
            kept.append(task.model)
            for name, array in model(task.round).items():
                net[name][...] = array
            task.push(net, weight=1)
        kept.append(client.final_model())

    fetching(client, WHOLE + 3 * DELTA + 15_000, train)
    assert kept[-1].version == 3
    for each in kept:  # first read now, long after the later versions came
        assert_same(each, server.client.pull(each.version))


def test_a_client_that_is_behind_gets_the_cheaper_of_a_chain_and_the_model(server, connect, size):
    client = connect(server)
    client.pull()
    for versions, expected in [((1, 2, 3), 3 * DELTA), ((4, 5, 6, 7), WHOLE), ((), 0), ((8,), DELTA)]:
        advance(server, *versions)
        pulled = fetching(client, expected, client.pull)
        assert_same(pulled, server.client.pull())
        pulled["w"][...] = 0  # the caller's own
    assert_same(fetching(client, WHOLE, lambda: client.pull(6)), server.client.pull(6))
    advance(server, 9)
    assert_same(fetching(client, DELTA, client.pull), server.client.pull(9))


@pytest.mark.parametrize("state", ["intact", "changed", "partial", "of another run"])
def test_a_pull_since_another_clients_model(server, daemon, connect, state):
    source = daemon(model(5), download_compression="int8") if state == "of another run" else server
    earlier = connect(source).pull(tensors=["half"] if state == "partial" else None)
    if state == "changed":
        earlier["w"][7] += 1
    advance(server, 1)
    client = connect(server)
    pulled = client.pull(since=earlier)
    assert_same(pulled, server.client.pull(1))
    assert (client.traffic().received < WHOLE / 2) == (state == "intact")
    if state == "intact":
        assert_same(earlier, model(0))


def test_tied_and_local_tensors(daemon, connect, size):
    net = model(0) | {"head": np.ones(3, np.float32)}
    net["alias"] = net["w"]
    server = daemon(None, download_compression="int8", local="head")
    client = connect(server, "a")
    client.init(net)
    tasks = client.rounds()
    task = next(tasks)
    task.load_into(net)
    net["w"] *= 2
    task.push(net, weight=1)
    pulled = fetching(client, DELTA, lambda: next(tasks).model)
    assert pulled["alias"].tobytes() == pulled["w"].tobytes() == server.client.pull(1)["w"].tobytes()
    assert pulled["head"].tolist() == [1, 1, 1]


# ---- Faults


def test_a_broken_chain_goes_on_where_it_stopped(server, connect, relay, size):
    link = relay(server)
    client = connect(link)
    client.pull()
    advance(server, 1, 2, 3)
    for after in 400_000, 700_000:
        link.cut_after(DOWN, after)
    assert_same(client.pull(), server.client.pull(3))
    assert not link.has_cues_left
    assert client.traffic().received < WHOLE + 3 * DELTA + 20_000


def test_a_download_starts_again_if_its_deltas_go(server, connect, relay):
    link = relay(server)
    client = connect(link)
    client.pull()
    advance(server, 1, 2, 3)
    link.cut_after(DOWN, 800_000, first=lambda: advance(server, *range(4, 8)))
    pulled = client.pull(3)
    assert not link.has_cues_left
    assert_same(pulled, server.client.pull(3))


def test_a_damaged_delta_is_followed_by_the_whole_version(server, connect, closing, caplog, size):
    link = closing.enter_context(Damaging(server.address, 0))
    client = connect(link)
    client.pull()
    advance(server, 1)
    link.to_damage = 1
    assert_same(fetching(client, DELTA + WHOLE, client.pull), server.client.pull(1))
    assert "could not be rebuilt from version 0" in caplog.text


def test_deltas_need_no_room_on_disk(server, connect, monkeypatch, size, tmp_path):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("fedagg._scratch.reserve", full)
    client = connect(server, state_dir=tmp_path / "site")
    client.pull()
    advance(server, 1)
    assert_same(fetching(client, DELTA, client.pull), server.client.pull(1))
    assert saved_files(tmp_path / "site") == []


def edit_tensor(name, **fields):
    def edit(header):
        for row in header.tensors:
            for field, value in fields.items() if row.name == name else ():
                setattr(row, field, value)

    return edit


MALFORMED = [
    (lambda header: setattr(header, "deltas", 2), "cannot lead"),
    (lambda header: setattr(header, "deltas", 2**32 - 1), "limit is 7"),
    (lambda header: setattr(header, "deltas", 0), "dense"),
    (lambda header: setattr(header, "payload_bytes", 2**40), "add up to"),
    (edit_tensor("w", block=0), "blocks of 0"),
    (edit_tensor("w", block=2**31), "blocks of 2147483648"),
    (edit_tensor("w", block=16), "add up to"),
    (edit_tensor("w", layout=pb.SPARSE), "dense"),
    (edit_tensor("steps", layout=pb.BLOCKS, block=128), "'steps'"),
]


def test_malformed_deltas_are_refused_by_both_clients(server, connect, closing, tmp_path):
    link, file = closing.enter_context(Damaging(server.address, 0)), tmp_path / "model"
    client = connect(link)
    client.pull().save(file)
    advance(server, 1)
    for edit, words in MALFORMED:
        link.edit = lambda header, edit=edit: header.deltas and edit(header)
        with pytest.raises(fedagg.Error, match=f"malformed.*{words}"):
            client.pull()
        result = run_cli("pull", file, "--server", link.address)
        assert result.returncode == 1
        assert words in result.stderr
        assert_same(load_model(file), model(0))

    link.edit = lambda header: setattr(header, "deltas", 1)
    with pytest.raises(fedagg.Error, match="did not ask for"):
        connect(link).pull()
    assert "not asked for" in run_cli("pull", tmp_path / "new", "--server", link.address).stderr

    link.edit = lambda header: None
    assert_same(fetching(client, DELTA, client.pull), server.client.pull(1))


# ---- Restarts


def load_next(server, connect, folder, expected_bytes):
    """As a program that runs for one task."""
    net = {}
    with connect(server, "a", state_dir=folder) as client:
        fetching(client, expected_bytes, lambda: next(client.rounds()).load_into(net))
    assert_same(net, server.client.pull())


def test_a_state_dir_keeps_the_base_across_a_restart(server, connect, size, tmp_path):
    folder = tmp_path / "site"
    load_next(server, connect, folder, WHOLE)
    load_next(server, connect, folder, 0)
    advance(server, 1)
    load_next(server, connect, folder, DELTA)
    (file,) = folder.glob("*.base")
    assert file.stat().st_mode & 0o077 == 0

    for version, damage, expected in [
        (2, lambda data: data[:5000] + b"rot" + data[5003:], DELTA + WHOLE),
        (3, lambda data: data[:-1], WHOLE),
        (4, lambda data: data[-1000:], WHOLE),
    ]:
        (file,) = folder.glob("*.base")
        file.write_bytes(damage(file.read_bytes()))
        advance(server, version)
        load_next(server, connect, folder, expected)


def test_frozen_tensors_are_saved_once_and_all_is_erased_at_the_end(daemon, connect, monkeypatch, tmp_path):
    monkeypatch.setattr("fedagg._session._SMALL_MODEL", 0)
    server, folder = daemon(model(0), download_compression="int8", freeze="w", rounds=3), tmp_path / "site"
    load_next(server, connect, folder, WHOLE)
    for version in 1, 2, 3:
        server.client.push("other", {"double": model(version)["double"]}, round=version)
        if version < 3:
            server.client.pull(version)
            load_next(server, connect, folder, 0)
            assert saved_files(folder) == [0, 12]
    with connect(server, "a", state_dir=folder) as client:
        final = fetching(client, 0, client.final_model)
    assert saved_files(folder) == []
    assert_same(final, server.client.pull(3))


def test_a_run_without_deltas_saves_no_version(daemon, connect, size, tmp_path):
    load_next(daemon(model(0)), connect, tmp_path / "site", WHOLE)
    assert saved_files(tmp_path / "site") == []


# ---- The command


def test_the_command_builds_on_the_file_that_it_replaces(server, relay, closing, tmp_path):
    damaging = closing.enter_context(Damaging(server.address, 0))
    link, file = relay(damaging), tmp_path / "model"

    def pull(expected_bytes, *options):
        result = run_cli("pull", file, "--server", link.address, "--json", *options)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["fetched_bytes"] == pytest.approx(expected_bytes, rel=0.02)
        assert_same(load_model(file), server.client.pull())
        return result.stderr

    file.write_text("something else")
    assert pull(WHOLE) == ""
    advance(server, 1)
    assert pull(DELTA) == ""

    advance(server, 2, 3, 4)
    link.cut_after(DOWN, 500_000)
    before = link.bytes[DOWN]
    pull(3 * DELTA, "--since", file)
    assert not link.has_cues_left
    assert link.bytes[DOWN] - before < 3.5 * DELTA

    advance(server, 5)
    damaging.to_damage = 1
    assert "a delta is damaged" in pull(DELTA + WHOLE)


def test_a_relay_gets_over_a_damaged_delta(server, daemon, closing):
    link = closing.enter_context(Damaging(server.address, 0))
    site = daemon(None, rounds=None, upstream=link.address, upstream_name="site")
    site.client.pull(0)
    link.to_damage = 1
    advance(server, 1)
    assert_same(site.client.pull(1), server.client.pull(1))
    assert "could not be rebuilt" in site.log
    advance(server, 2)
    assert_same(site.client.pull(2), server.client.pull(2))
    assert (link.downloads, site.log.count("could not be rebuilt")) == (4, 1)
