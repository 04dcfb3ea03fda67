"""Large uploads that are read in batches, and stream to their files around the page cache."""

import json
import time

import numpy as np
import pytest

from tests.harness import assert_same, eventually, pb, push_messages, refusal_of
from tests.observe.metrics import Metrics

pytestmark = pytest.mark.threads

MIB = 1 << 20
# No tensor ends on a disk block. They are sampled in several ranges, read whole, and sampled in one range.
SIZES = {"long": 1_900_003, "short": 1001, "middle": 300_007}
MODEL = {name: np.zeros(size, np.float32) for name, size in SIZES.items()}
CHUNK = 300_001


def update(seed):
    """Whole numbers, so that a mean of two is exact. They grow, so that a misplaced sample shows."""
    rng = np.random.default_rng(seed)
    return {name: rng.integers(0, 1 + np.arange(size)).astype(np.float32) for name, size in SIZES.items()}


FIRST, SECOND = update(1), update(2)
MEAN = {name: (FIRST[name] + SECOND[name]) / 2 for name in SIZES}
HEADER, *CHUNKS = push_messages("slow", FIRST, chunk=CHUNK, round=1, upload_id=b"one", resume=True)


def staged(server, kind):
    return Metrics(server).total(f"staging_{kind}_bytes")


def files(server, pattern):
    return list((server.state_dir / "journal").glob(pattern))


def begin_slowly(server, upload):
    """Sends 3 MB, with a pause in the first MiB. A longer pause would do no harm."""
    upload.admission()
    upload.send(CHUNKS[0])
    assert staged(server, "memory") > 8 * MIB
    time.sleep(0.5)
    upload.send(*CHUNKS[1:10])
    eventually(lambda: files(server, "*.sample.draft"))
    assert staged(server, "memory") < 3 * MIB


def norms(server):
    rows = json.loads(server.get("/board").text)["clients"]["rows"]
    return {row["name"]: row["norm"] for row in rows if row["norm"]}


def test_a_slow_upload_gives_its_memory_back_and_survives_a_crash(daemon):
    server = daemon(MODEL, clients_per_round=2)
    with server.client.upload(HEADER) as upload:
        begin_slowly(server, upload)
        upload.finish(*CHUNKS[10:])
    (payload,) = files(server, "*.payload*")
    assert payload.read_bytes() == b"".join(values.tobytes() for values in FIRST.values())
    server.kill()
    server.restart()
    server.client.push("fast", SECOND)
    assert_same(server.client.pull(1), MEAN)


def test_a_slow_upload_can_be_resumed(daemon):
    server = daemon(MODEL)
    with server.client.upload(HEADER) as upload:
        begin_slowly(server, upload)
    with server.client.upload(HEADER) as upload:
        offset = upload.admission().offset
        assert offset >= MIB
        whole, part = divmod(offset, CHUNK)
        upload.finish(pb.PushRequest(chunk=CHUNKS[whole].chunk[part:]), *CHUNKS[whole + 1 :])
    assert_same(server.client.pull(1), FIRST)


@pytest.mark.parametrize("end", ["refusal", "crash"])
def test_an_unfinished_upload_leaves_no_files(daemon, end):
    server = daemon(MODEL)
    with server.client.upload(HEADER) as upload:
        begin_slowly(server, upload)
        if end == "crash":
            server.kill()
            server.restart()
        else:
            assert refusal_of(upload.finish).reason == "size_mismatch"
    eventually(lambda: staged(server, "disk") == 0)
    assert not files(server, "*.payload*")


def test_the_norm_is_the_same_wherever_the_update_was_staged(daemon):
    found = []
    for options in ({"durability": "round"}, {"memory_budget": "8MiB"}):
        server = daemon(MODEL, clients_per_round=2, **options)
        server.client.push("first", FIRST, chunk=CHUNK)
        server.client.push("second", SECOND)
        assert_same(server.client.pull(1), MEAN)
        eventually(lambda server=server: len(norms(server)) == 2)
        found.append(norms(server))
    assert found[0] == found[1]
    exact = np.linalg.norm(np.concatenate(list(FIRST.values())).astype(np.float64))
    assert found[0]["first"] == pytest.approx(exact, rel=0.02)


def test_bytes_that_do_not_fill_a_batch_are_still_read(daemon):
    server = daemon(MODEL, idle_timeout="1h")
    with server.client.upload(HEADER) as upload:
        upload.admission()
        upload.send(pb.PushRequest(chunk=np.float32("nan").tobytes()))
        assert refusal_of(upload.receipt).reason == "non_finite"
