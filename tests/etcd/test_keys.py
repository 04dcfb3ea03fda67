"""Reading, writing and mirroring, with etcdctl as the witness."""

import random
import re
import signal

import pytest

from tests.harness import eventually

from .driver import ALIVE, NO_LEASE, PREFIX, Failure, described


@pytest.fixture
def etcd(start_etcd):
    return start_etcd()


@pytest.fixture
def client(etcd, connect):
    return connect(etcd.endpoints)


def test_a_transaction_is_all_or_nothing(etcd, client):
    etcd.put("/test0", b"beyond the prefix")
    first = client.transact("at a 0", "below a 1", "put a 3 0", "put ab 0 0", "put b 1 0")
    assert first == etcd.revision()
    assert (etcd.get(PREFIX + "a"), etcd.get(PREFIX + "ab")) == (b"\x0a\x03\0\0\0", b"")
    for unmet in ("at a 0", f"at a {first + 1}", "below a 1", f"at none {first}"):
        assert client.transact("below b 2", unmet, "delete a", "put c 1 0") == 0
    assert client.transact(f"at a {first}", "below a 2", "delete a") == first + 1
    assert etcd.keys(PREFIX) == [PREFIX + "ab", PREFIX + "b"]
    assert client.items("list") == described(etcd, "")
    last = client.transact("clear a")
    assert etcd.keys("/") == [PREFIX + "b", "/test0"]

    for _ in range(2):
        client.ask("compact", last)
    assert b"compacted" in etcd.ctl("get", "/", f"--rev={first}", check=False).stderr
    assert client.failure_of("transact", *["delete a"] * 129).startswith("limit_exceeded")
    assert client.failure_of("transact put a 1200000 0").startswith("limit_exceeded")
    assert re.match("not_found .*lease not found", client.failure_of("transact put a 1 77"))


@pytest.mark.threads
def test_the_mirror_holds_what_etcd_does(etcd, client, connect):
    chance = random.Random(1)
    keys = [f"live/{folder}{name}" for folder in ("", "a/", "a/b/", "c/") for name in range(12)]
    writer = connect(etcd.endpoints)
    for step in range(120):
        changes = [chance.choice([f"put {key} {step} 0", f"delete {key}"]) for key in chance.sample(keys, 9)]
        revision = writer.transact(*(["clear live/a/"] if step % 25 == 24 else changes), "put live/z 1 0")
        writer.put("livelier")
        if step > 20 and step % 3:
            client.ask("await", revision)
            assert client.state.revision >= revision
    client.assert_mirrors(etcd)

    items = client.items("since", 0)
    assert client.items("since", revision - 3) == [item for item in items if item[3] > revision - 3]
    for folder in ("live/", "live/a/", "live/a/b/", "live/c/", "live/none/"):
        inside = [item for item in items if item[0].rpartition("/")[0] + "/" == folder]
        assert sorted(client.items("folder", folder)) == sorted(inside)
    for key in keys:
        assert client.items("find", key) == [item for item in items if item[0] == key]

    wakes = client.state.wakes
    revision = writer.transact("clear live/")
    eventually(lambda: client.state.wakes > wakes)
    assert client.items("since", 0) == items
    client.ask("update")
    assert (client.state.revision, client.items("since", 0), client.items("folder live/")) == (
        revision,
        [],
        [],
    )


def test_large_values_pass_a_busy_owner_and_fit_in_pages(etcd, client, connect):
    client.ask("await", client.put("live/first"))
    client.ask("await", client.put("live/second"))
    client.fill("live/a", 200)
    client.catch_up(client.fill("live/large", 36, 600_000))  # more than its queue holds
    client.assert_mirrors(etcd)
    assert connect(etcd.endpoints).items("list") == sorted(client.items("since", 0))


def test_a_revision_too_large_for_a_message_is_applied_whole(etcd, client):
    client.ask("update")
    client.catch_up(client.fill("live/" + "long" * 1500, 1500))  # 9 MB of keys
    before = client.state.revision
    revision = client.transact("clear live/long", "put live/next 1 0")
    assert revision == before + 1
    client.ask("await", revision)
    client.assert_mirrors(etcd)
    client.ask("await", client.put("live/later"))
    client.assert_mirrors(etcd)


@pytest.mark.parametrize("later", [0, 1])
def test_a_deletion_that_was_compacted_is_not_missed(start_etcd, connect, later):
    etcd = start_etcd()
    client = connect(etcd.endpoints)
    client.ask("await", client.transact("put live/gone 1 0", "put live/kept 1 0"))
    client.process.send_signal(signal.SIGSTOP)
    try:
        etcd.kill()
        etcd.start()
        etcd.ctl("del", PREFIX + "live/gone")
        for _ in range(later):
            etcd.put(PREFIX + "live/new", b"1")
        etcd.ctl("compact", "--physical", etcd.revision())
        etcd.put(PREFIX + "live/newest", b"2")
    finally:
        client.process.send_signal(signal.SIGCONT)
    client.catch_up(etcd.revision())
    client.assert_mirrors(etcd)


def test_a_lease_lasts_until_it_is_replaced_or_revoked(etcd, client):
    client.ask("update")
    assert client.state.lease == NO_LEASE
    client.put("live/old", lease=client.grant(2))
    lease = client.grant(2)
    client.put("live/new", lease=lease)
    witness = etcd.ctl("lease", "grant", 3).stdout.split()[1].decode()
    client.put("live/witness", lease=int(witness, 16))
    eventually(lambda: not client.items("list live/witness"))
    assert etcd.keys(PREFIX) == [PREFIX + "live/new"]
    eventually(lambda: client.state.lease == ALIVE)

    for _ in range(2):
        client.ask("revoke", lease)
    assert (client.state.lease, etcd.keys(PREFIX)) == (NO_LEASE, [])

    lease = client.grant(2)
    wakes = client.state.wakes
    etcd.ctl("lease", "revoke", f"{lease:x}")
    eventually(lambda: client.state.lease == NO_LEASE and client.state.wakes > wakes)


def test_a_full_database_is_named(start_etcd, connect):
    client = connect(start_etcd(flags=["--quota-backend-bytes=500000"]).endpoints)
    with pytest.raises(Failure, match=r"^storage_failed etcd at .*database space exceeded"):
        client.put("large", 600_000)
    assert client.items("list") == []


@pytest.mark.parametrize(
    ("endpoints", "tls", "complaint"),
    [
        ("", (), "is not HOST:PORT"),
        ("127.0.0.1:1,", (), "is not HOST:PORT"),
        ("127.0.0.1", (), "127.0.0.1"),
        ("unix://127.0.0.1:1", (), "is not HOST:PORT"),
        (",".join(["127.0.0.1:1"] * 17), (), "at most 16"),
        ("http://127.0.0.1:1,https://127.0.0.1:2", (), "TLS is asked for"),
        ("127.0.0.1:1", ["missing.pem"], "missing.pem"),
        ("127.0.0.1:1", [__file__], "the CA is not PEM"),
    ],
)
def test_bad_options_are_refused(connect, endpoints, tls, complaint):
    with pytest.raises(Failure, match=complaint):
        connect(endpoints, tls=tls)
