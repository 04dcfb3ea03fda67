"""The tests' own partitions, without which those that use them would prove nothing."""

import subprocess


def test_a_cut_stops_packets_until_it_is_healed(network):
    etcd, host = network.etcd(), network.add_host()

    def is_reached():
        command = [*host.prefix, "curl", "--silent", "--connect-timeout", "1", f"{etcd.endpoints}/version"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    assert is_reached()
    network.cut([host], etcd.members)
    assert not is_reached()
    assert etcd.keys() == []
    network.heal()
    assert is_reached()
