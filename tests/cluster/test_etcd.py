"""A cluster on an etcd as its operator set it up: with passwords, with no compaction, beside a proxy."""

import contextlib
import functools
import json
import os
import subprocess
import time

import pytest

from tests.harness import Etcd, eventually, run_cli
from tests.harness.cluster import Cluster

from .support import ZERO, assert_everywhere, w

ROOT_LOGIN = "--user=root:root"


@pytest.fixture
def running(tmp_path):  # so that the folder outlasts what runs in it
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_etcd(running, tmp_path):
    return lambda *flags: running.enter_context(Etcd(tmp_path / "etcd", flags=flags))


@pytest.fixture
def cluster_on(running, tmp_path):
    return lambda etcd, **options: running.enter_context(
        Cluster(tmp_path, etcd.endpoints, ZERO, rounds=0, **options)
    )


def play(replicas):
    """One more round, whose only update is its number."""
    number = replicas[0].wait("x").task.round
    replicas[0].push("x", w(number), round=number)
    assert_everywhere(replicas, number, w(number))


def test_replicas_reach_etcd_and_each_other_past_a_proxy(network, monkeypatch):
    etcd = network.etcd()
    host = network.add_host
    # Only the replicas get the variable. Nothing listens there, in their own namespaces.
    proxied = ["env", "HTTPS_PROXY=http://127.0.0.1:9"]
    monkeypatch.setattr(network, "add_host", lambda: (new := host())._replace(prefix=proxied + new.prefix))
    play(network.cluster(etcd, ZERO, replicas=2))


# ---- Passwords


def require_password(etcd, password):
    etcd.ctl("user", "add", "root:root")
    etcd.ctl("user", "grant-role", "root", "root")
    etcd.ctl("role", "add", "fedagg")
    etcd.ctl("role", "grant-permission", "fedagg", "--prefix", "readwrite", "/fedagg/")
    etcd.ctl("user", "add", f"fedagg:{password}")
    etcd.ctl("user", "grant-role", "fedagg", "fedagg")
    etcd.ctl("auth", "enable")


def expiring_tokens(folder):
    private, public = folder / "jwt.key", folder / "jwt.pem"
    for words in (["genrsa", "-out", private, "2048"], ["rsa", "-in", private, "-pubout", "-out", public]):
        subprocess.run(["openssl", *words], check=True, capture_output=True)
    return f"--auth-token=jwt,pub-key={public},priv-key={private},sign-method=RS256,ttl=2s"


@pytest.mark.threads
def test_replicas_log_in_again_when_their_tokens_expire(start_etcd, cluster_on, tmp_path):
    etcd = start_etcd("--bcrypt-cost=4", expiring_tokens(tmp_path))
    require_password(etcd, "open sesame")
    file = tmp_path / "password"
    file.write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    replicas = cluster_on(etcd, etcd_user="fedagg", etcd_password_file=file).grow(2)
    play(replicas)
    eventually(lambda: etcd.members[0].log.count("Token is expired") >= 2)
    play(replicas)
    etcd.ctl(ROOT_LOGIN, "user", "add", "other:other")  # which makes every token out of date
    play(replicas)
    assert not any("sesame" in replica.log for replica in replicas)


def test_a_password_can_be_demanded_and_changed_under_a_live_run(start_etcd, cluster_on, tmp_path):
    etcd = start_etcd("--bcrypt-cost=4")
    file = tmp_path / "password"
    file.write_text("first\n")
    replicas = cluster_on(etcd, etcd_user="fedagg", etcd_password_file=file).grow(2)
    require_password(etcd, "first")
    play(replicas)

    anonymous = replicas.prepare(etcd_user=None, etcd_password_file=None)
    anonymous.start()
    eventually(lambda: "give --etcd-user and --etcd-password-file" in anonymous.log)

    etcd.ctl(ROOT_LOGIN, "user", "passwd", "fedagg", "--interactive=false", stdin=b"second\n")
    eventually(lambda: "check --etcd-user and --etcd-password-file" in replicas[0].log)
    file.write_text("second\n")
    play(replicas)
    etcd.ctl(ROOT_LOGIN, "auth", "disable")
    play(replicas)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--etcd-user=fedagg"], "go together"),
        (["--etcd-user=fedagg:secret"], "put the password in --etcd-password-file"),
        (["--etcd-user=fedagg", "--etcd-password-file=missing"], "missing"),
        (["--etcd-user=fedagg", "--etcd-password-file=empty"], "is empty"),
        (["--etcd-compaction=1h"], "auto, off or a size"),
    ],
)
def test_options_that_cannot_work_are_refused(tmp_path, shared_etcd, words, complaint):
    (tmp_path / "empty").write_text("\n")
    common = ["--state-dir=state", "--clients-per-round=1", f"--cluster={shared_etcd.endpoints}", "--check"]
    assert complaint in run_cli("serve", *common, *words, cwd=tmp_path).stderr


# ---- Compaction


def add_history(etcd, size):
    """Leaves that many bytes of old values, as the claims of many clients would."""
    etcd.put("/fedagg/another/key", os.urandom(size))


def is_compacted(etcd, revision):
    return b"compacted" in etcd.ctl("get", "/", f"--rev={revision}", check=False).stderr


def file_size(etcd):
    return json.loads(etcd.ctl("endpoint", "status", "--write-out=json").stdout)[0]["Status"]["dbSize"]


def grow_until_compacted(etcd, replicas, revision):
    def step():
        add_history(etcd, 100_000)
        play(replicas)
        return is_compacted(etcd, revision)

    eventually(step)


@pytest.mark.threads
def test_the_leader_compacts_and_a_replica_that_slept_through_it_goes_on(start_etcd, cluster_on):
    etcd = start_etcd()
    replicas = cluster_on(etcd).grow(3)
    *awake, asleep = replicas.by_role()
    asleep.pause()
    grow_until_compacted(etcd, awake, etcd.revision())
    asleep.resume()
    replicas.settle()
    play([asleep, *awake])
    assert [row.round for row in asleep.history().round] == list(range(1, asleep.status().version + 1))


@pytest.mark.parametrize("reason", ["off", "shared", "forbidden"])
def test_the_history_is_left_alone_when_told_so_or_when_others_may_use_it(
    start_etcd, cluster_on, tmp_path, reason
):
    etcd = start_etcd("--bcrypt-cost=4")
    options = {"etcd_compaction": "off"} if reason == "off" else {}
    if reason == "shared":
        etcd.put("/registry/pods", b"theirs")
    elif reason == "forbidden":
        require_password(etcd, "secret")
        etcd.ctl = functools.partial(etcd.ctl, ROOT_LOGIN)
        options = {"etcd_user": "fedagg", "etcd_password_file": tmp_path / "password"}
        options["etcd_password_file"].write_text("secret")
    replicas = cluster_on(etcd, **options).grow(2)
    first, until = etcd.revision(), time.monotonic() + 3  # the leader looks once a second

    def step():
        add_history(etcd, 500_000)
        play(replicas)
        return time.monotonic() > until and file_size(etcd) > 4 << 20

    eventually(step)
    assert not is_compacted(etcd, first)
    for replica in replicas:
        replica.restart(etcd_compaction="256KiB")
    grow_until_compacted(etcd, replicas, first)
