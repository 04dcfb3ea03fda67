"""A limit that is too low for the options is refused at start, by name. One that is accepted is enough."""

import os
import re
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.harness import BINARY, Daemon, assert_same, failure_of, init_messages, refusal_of

MIB = 1 << 20


def filled(value, size=1000):
    return {"w": np.full(size, value, np.float32)}


def refusal(server, wrapper):
    command = [*wrapper, BINARY, *server.arguments()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1, result.stderr
    assert not server.model_path(0).exists()
    return result.stderr


def control_group(limit):
    """A wrapper under which the daemon reads that memory limit for its control group."""
    script = f'mount -t tmpfs tmpfs /sys/fs/cgroup && echo {limit} >/sys/fs/cgroup/memory.max && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    if subprocess.run([*wrapper, "true"], check=False).returncode != 0:
        pytest.skip("mounting is not allowed here")
    return wrapper


@pytest.mark.release
@pytest.mark.parametrize(("flag", "words"), [("--as", "ulimit -v"), ("--data", "ulimit -d")])
@pytest.mark.parametrize(
    "options",
    [{}, {"aggregator": "krum"}, {"aggregator": "median"}, {"optimizer": "adam"}, {"mode": "async"}],
    ids=str,
)
def test_the_memory_that_a_refusal_asks_for_is_enough(tmp_path, flag, words, options):
    size = 2_000_000
    with Daemon(
        tmp_path, filled(0, size), clients_per_round=5, threads=2, memory_budget="32MiB", **options
    ) as server:
        limit = 150
        for _ in ("without the model", "with it"):
            message = refusal(server, ["prlimit", f"{flag}={limit * MIB}"])
            assert words in message
            limit = int(float(re.search(r"needs ([\d.]+) MiB", message)[1])) + 2
        server.start(["prlimit", f"{flag}={limit * MIB}"])
        for site in range(5):
            server.client.push(str(site), filled(1, size), round=1)
        assert server.client.pull(1)["w"].min() > 0


@pytest.mark.parametrize(
    ("limit", "options", "words"),
    [
        ("--fsize=300000", {}, ["ulimit -f", "a version"]),
        ("--fsize=600000", {"optimizer": "adam"}, ["ulimit -f", "--optimizer"]),
        ("--fsize=600000", {"clients_per_round": 2}, ["ulimit -f", "checkpoint"]),
        ("--fsize=600000", {"rounds": 100_000}, ["ulimit -f", "--rounds"]),
        ("--stack=131072", {}, ["ulimit -s"]),
        ("--nofile=24", {}, ["ulimit -n"]),
        ("--nofile=100", {"threads": 32}, ["ulimit -n", "--threads"]),
        ("--nofile=100", {"mode": "async", "max_staleness": 100}, ["ulimit -n", "--max-staleness"]),
    ],
)
def test_other_limits_are_refused_by_name(tmp_path, limit, options, words):
    message = refusal(Daemon(tmp_path, filled(0, 100_000), **options), ["prlimit", limit])
    assert all(word in message for word in words), message


def test_a_round_fits_in_the_fewest_open_files_and_the_least_stack_that_are_accepted(tmp_path):
    with Daemon(tmp_path, filled(0, 100_000), threads=2, clients_per_round=2) as server:
        needed = re.search(r"needs (\d+) open files", refusal(server, ["prlimit", "--nofile=20"]))[1]
        server.start(["prlimit", f"--nofile={needed}", "--stack=262144"])
        for site, value in (("a", 1), ("b", 3)):
            server.client.push(site, filled(value, 100_000))
        assert_same(server.client.pull(1), filled(2, 100_000))


def process_limit(limit):
    as_a_user = [
        "setpriv",
        "--ruid=54321",
        "--bounding-set=-sys_resource,-sys_admin",
    ]  # root has no such limit
    return [*(as_a_user if os.getuid() == 0 else []), "prlimit", f"--nproc={limit}"]


@pytest.mark.release
@pytest.mark.parametrize("limit", [1, 12])
def test_a_limit_on_processes_is_refused_before_there_is_a_model(tmp_path, limit):
    assert "ulimit -u" in refusal(Daemon(tmp_path, None, threads=2), process_limit(limit))


@pytest.mark.release
def test_the_threads_that_a_refusal_asks_for_are_those_that_the_daemon_starts(tmp_path):
    with Daemon(tmp_path, filled(0), threads=2, cohort=True) as server:
        needed = re.search(r"needs (\d+) more threads", refusal(server, process_limit(5)))[1]
        server.start()
        threads = Path(f"/proc/{server.process.pid}/task").glob("*/comm")
        names = [name for path in threads if (name := path.read_text().strip()) != "fedagg-output"]
        assert len(names) == 1 + int(needed), names


@pytest.mark.parametrize(
    ("options", "is_paged"),
    [({}, False), ({"optimizer": "adam"}, True), ({"reproducible": True}, True)],
    ids=str,
)
def test_what_does_not_fit_in_a_control_groups_memory_is_paged(tmp_path, options, is_paged):
    """The model takes 15 MiB and its sums 31. Adam's state takes another 31."""
    with Daemon(tmp_path, filled(0, 4_000_000), threads=2, memory_budget="8MiB", **options) as server:
        server.start(control_group(144 * MIB))
        assert ("scratch files" in server.log) == is_paged
        server.client.push("a", filled(1, 4_000_000))
        assert server.client.pull(1)["w"].min() > 0


def test_a_control_groups_memory_is_held_against_what_cannot_be_paged(tmp_path):
    wrapper = control_group(90 * MIB)
    assert "cgroup" in refusal(Daemon(tmp_path, filled(0), memory_budget="1GiB"), wrapper)
    assert "cgroup" in refusal(Daemon(tmp_path, filled(0, 8_000_000), memory_limit="1GiB"), wrapper)
    with Daemon(tmp_path, filled(0)) as server:
        server.start(control_group(32 * MIB))
        assert "scratch files" not in server.log


def test_a_supplied_model_is_refused_if_its_optimisers_state_does_not_fit(tmp_path):
    with Daemon(tmp_path, None, optimizer="adam", memory_limit="1GiB", memory_budget="16MiB") as server:
        server.start(control_group(90 * MIB))
        header = init_messages("a", filled(0, 4_000_000))[0]
        assert failure_of(server.client.send_init, [header])[1] == "limit_exceeded"
        assert "--optimizer adam" in server.log
        assert server.client.init("a", filled(0)).supplied


def test_a_frozen_tensor_needs_no_memory_for_sums_or_the_optimiser(tmp_path):
    with Daemon(
        tmp_path, None, optimizer="adam", freeze="w", memory_limit="1GiB", memory_budget="16MiB"
    ) as server:
        server.start(control_group(90 * MIB))
        assert server.client.init("a", filled(0, 8_000_000) | {"adapter": filled(0)["w"]}).supplied


def test_a_restart_under_a_lower_limit_is_refused(daemon):
    server = daemon(filled(0, 100_000))
    server.stop()
    command = ["prlimit", "--fsize=300000", BINARY, *server.arguments()]
    assert (
        "ulimit -f" in subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stderr
    )


def test_a_failed_write_makes_the_daemon_unready_though_the_disk_has_room(daemon):
    """As a quota would."""
    server = daemon(filled(0, 100_000))
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (100_000, usual[1]))
    assert refusal_of(server.client.push, "a", filled(1, 100_000)).reason == "storage_failed"
    assert server.get("/readyz").status == 503
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
    server.client.push("a", filled(1, 100_000))
    assert server.get("/readyz").status == 200


def test_a_run_that_began_before_limits_were_checked_goes_on_with_a_warning(daemon):
    server = daemon(filled(0), memory_budget="1GiB")
    server.stop()
    (server.state_dir / "options.json").unlink()
    server.start(control_group(90 * MIB))
    assert "cgroup" in server.log
    assert server.cli("extend", "--by", 1).returncode == 0
    server.client.push("a", filled(1))
    assert_same(server.client.pull(1), filled(1))
