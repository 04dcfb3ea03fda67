"""What replicas, etcd and relays have stored in each released format."""

from pathlib import Path

import pytest

from tests.harness.etcd import Etcd

from .relays import outcomes, send, value_of
from .stored_tree import FIRST_ROUND, SECOND_ROUND, relay_below, unpack
from .support import assert_verified, discards

ARCHIVES = sorted(Path(__file__).parent.glob("stored-tree-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_every_released_format_opens_and_finishes_its_round(tmp_path, archive):
    first_mean = sum(FIRST_ROUND.values()) / 4
    second_mean = (sum(SECOND_ROUND.values()) + 32) / 4
    with Etcd(tmp_path / "etcd") as etcd, unpack(archive, tmp_path, etcd) as replicas:
        replicas.grow(2)
        with relay_below(replicas[1], tmp_path) as site:
            site.start()
            send(site, "b", 32)
            for server in (*replicas, site):
                assert value_of(server, 2) == pytest.approx(second_mean + 0.9 * first_mean)
                assert value_of(server, 1) == first_mean
            assert outcomes(site) == [(1, "counted", 2, 0), (2, "counted", 2, 0)]
            assert_verified(site)
        assert discards(replicas[0], 2) == []
        for replica in replicas:
            assert sorted(replica.contributors(2)) == ["site", "x", "y"]
            assert_verified(replica)
