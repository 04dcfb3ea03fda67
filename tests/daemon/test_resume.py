"""A push that broke off continues from its offset."""

import numpy as np
import pytest
import xxhash

from tests.harness import assert_same, eventually, pb, push_messages, refusal_of

pytestmark = pytest.mark.threads

MODEL = {"w": np.zeros(1_500_000, np.float32)}
UPDATE = {"w": np.arange(1_500_000, dtype=np.float32)}
PAYLOAD = UPDATE["w"].tobytes()
STEP = 700_001  # so that calls end inside a value


def header(name="a", upload_id=b"one", **fields):
    return push_messages(name, UPDATE, round=1, upload_id=upload_id, **fields)[0]


def chunks(start, end=None, payload=PAYLOAD):
    piece = payload[start:end]
    return [pb.PushRequest(chunk=piece[at : at + STEP]) for at in range(0, len(piece), STEP)]


def break_off_at(client, end):
    """What a cancelled call had sent may not all have arrived, so this goes on until it has."""

    def has_arrived():
        with client.upload(header(resume=True)) as upload:
            offset = upload.admission().offset
            upload.send(*chunks(offset, end))
            client.status()  # time for some of it to leave
        return offset == end

    eventually(has_arrived)


@pytest.mark.parametrize(
    "options",
    [{}, {"memory_budget": "1MiB"}, {"durability": "round"}],
    ids=["default", "on disk", "in memory"],
)
def test_an_upload_goes_on_where_it_stopped(daemon, options):
    client = daemon(MODEL, **options).client
    for end in (STEP, 5 * STEP, len(PAYLOAD)):
        break_off_at(client, end)
        assert client.status().accepted == 0
    with client.upload(header(resume=True)) as upload:
        assert upload.admission().offset == len(PAYLOAD)
        receipt = upload.finish(pb.PushRequest(digest=xxhash.xxh3_128_digest(PAYLOAD)))
    assert receipt.payload_bytes == len(PAYLOAD)
    assert_same(client.pull(1), UPDATE)


def test_a_new_call_takes_over_from_one_that_hangs(daemon):
    client = daemon(MODEL).client
    break_off_at(client, STEP)
    with client.upload(header(resume=True)) as hanging:
        hanging.admission()
        with client.upload(header(resume=True)) as upload:
            assert upload.admission().offset == STEP
            upload.finish(*chunks(STEP))
    assert_same(client.pull(1), UPDATE)


def test_only_the_same_update_is_continued(daemon):
    server = daemon(MODEL)
    break_off_at(server.client, STEP)
    for other in ({"name": "b"}, {"upload_id": b"two"}, {"weight": 2}):
        with server.client.upload(header(resume=True, **other)) as upload:
            assert upload.admission().offset == 0
    server.restart()
    with server.client.upload(header(resume=True)) as upload:
        assert upload.admission().offset == 0


def test_the_digest_covers_both_parts(daemon):
    client = daemon(MODEL).client
    break_off_at(client, STEP)
    other = bytes(STEP) + PAYLOAD[STEP:]
    with client.upload(header(resume=True)) as upload:
        rest = chunks(upload.admission().offset, payload=other)
        refusal = refusal_of(upload.finish, *rest, pb.PushRequest(digest=xxhash.xxh3_128_digest(other)))
    assert refusal.reason == "digest_mismatch"
    with client.upload(header(resume=True)) as upload:
        assert upload.admission().offset == 0
