"""Members that die, freeze or lose their memory, and credentials that are wrong."""

import re
import shutil
import signal

import pytest

from tests.harness import eventually
from tests.harness.etcd import make_tls

from .driver import ALIVE, DOUBTFUL, PREFIX


def endpoints_from(etcd, first):
    return ",".join(member.url for member in sorted(etcd.members, key=lambda member: member is not first))


@pytest.mark.threads
def test_the_lease_and_the_mirror_outlast_a_frozen_member(start_etcd, connect):
    etcd = start_etcd(members=3)
    leader = etcd.leader()
    frozen = next(member for member in etcd.members if member is not leader)
    # A timeout so long that only the lease's own renewals can find the way.
    client = connect(endpoints_from(etcd, frozen), timeout=600)
    client.ask("await", client.put("live/held", lease=client.grant(3)))
    witness = int(etcd.ctl("lease", "grant", 4).stdout.split()[1], 16)
    client.ask("await", client.put("live/witness", lease=witness))

    frozen.pause()
    eventually(lambda: not client.failure_of("update") and not client.items("find live/witness"))
    assert etcd.keys(PREFIX) == [PREFIX + "live/held"]
    client.assert_mirrors(etcd)

    frozen.kill()
    connect(endpoints_from(etcd, frozen)).put("live/first")  # a refused connection does not cost a call


def test_a_member_without_a_quorum_does_not_look_alive(start_etcd, connect):
    etcd = start_etcd(members=3)
    alone, *others = etcd.members
    client = connect(alone.address, timeout=1)
    eventually(lambda: not client.failure_of("transact put live/a 1 0"))
    client.catch_up(etcd.revision())
    held, wakes = client.items("since", 0), client.state.wakes

    for member in others:
        member.pause()
    assert re.match(
        f"(timeout|unavailable) .*{alone.address}", eventually(lambda: client.failure_of("update"))
    )
    assert client.items("since", 0) == held
    eventually(lambda: client.state.wakes > wakes)

    etcd.resume()
    eventually(lambda: not client.failure_of("transact put live/b 1 0"))
    client.catch_up(etcd.revision())
    client.assert_mirrors(etcd)


@pytest.mark.threads
def test_an_outage_is_survived_and_a_wait_can_be_interrupted(start_etcd, connect):
    etcd = start_etcd()
    client = connect(etcd.endpoints, timeout=600)
    client.ask("await", client.put("live/held", lease=client.grant(5)))
    etcd.kill()
    late = connect(etcd.endpoints)
    for each in (client, late):
        eventually(lambda each=each: "connection refused" in (each.failure_of("update") or ""))
    eventually(lambda: client.state.lease == DOUBTFUL)

    etcd.start()
    eventually(lambda: client.state.lease == ALIVE)
    revision = client.put("live/b")
    for each in (client, late):
        each.ask("await", revision)
        each.assert_mirrors(etcd)
    assert client.items("find live/held")

    etcd.pause()
    for each, command in ((client, "transact put live/c 1 0"), (late, "await 99")):
        each.send(command)
        each.process.send_signal(signal.SIGUSR1)
        assert each.process.stdout.readline().startswith("cancelled")
        for later in ("list", "update", "grant 1000"):
            assert each.failure_of(later).startswith("cancelled")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [([], "has gone back from revision 4 to 1"), (["--initial-cluster-token=other"], "is of cluster")],
)
def test_an_etcd_that_has_forgotten_is_not_followed(start_etcd, connect, flags, complaint):
    etcd = start_etcd()
    client = connect(etcd.endpoints)
    for name in "abc":
        client.ask("await", client.put("live/" + name))
    held = client.items("since", 0)
    etcd.kill()
    shutil.rmtree(etcd.members[0].folder / "data")
    etcd.flags += flags
    etcd.start()

    eventually(lambda: client.failure_of("update") and client.failure_of("update").startswith("corrupt"))
    for command in ("update", "await 9", "transact put live/d 1 0"):
        assert re.match(f"corrupt .*{complaint}", client.failure_of(command))
    assert client.items("since", 0) == held
    assert etcd.keys() == []


def test_tls_and_permissions(start_etcd, connect, tmp_path):
    etcd = start_etcd(tls=True)
    client = connect(etcd.endpoints, tls=etcd.tls)
    client.ask("update")
    client.ask("await", client.put("live/a", 600_000))
    client.assert_mirrors(etcd)

    other = make_tls(tmp_path / "other")
    for endpoints, tls, complaint in (
        (etcd.endpoints, [other.ca, *etcd.tls[1:]], "unauthenticated .*certificate"),
        (etcd.members[0].address, [], "unavailable .*did not answer as a gRPC server"),
    ):
        assert re.match(complaint, connect(endpoints, tls=tls).failure_of("update"))

    renewed = connect(etcd.endpoints, tls=[etcd.tls.ca, *other[1:]])
    assert re.match("unauthenticated .*certificate", renewed.failure_of("update"))
    for source, target in zip(etcd.tls, other, strict=True):
        shutil.copy(source, target)
    renewed.catch_up(etcd.revision())

    etcd.ctl("user", "add", "root", "--no-password")
    etcd.ctl("user", "grant-role", "root", "root")
    etcd.ctl("auth", "enable")
    assert re.match("unauthenticated .*permission denied", client.failure_of("transact put live/b 1 0"))
    assert "permission denied" in eventually(lambda: client.failure_of("update"))
