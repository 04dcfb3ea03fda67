"""Python sites that have their own keys and a list of their peers, against the real daemon."""

import json
import shutil

import fedagg
import pytest

from tests.harness import f32, save_model
from tests.operate.sites import Federation
from tests.operate.test_own_keys import keygen, succeed

from .loops import ZERO, add, results, value


@pytest.fixture
def pinned(tmp_path, closing):
    """Gives `pinned(**options)`, a daemon whose `site(name, **options)` is pinned to a, b and c."""

    def start(**options):
        server = Federation(
            tmp_path, ZERO, secure_aggregation=True, clients_per_round=3, **{"rounds": 1} | options
        )
        for name in "abcd":
            if name == "d":
                (tmp_path / "peers.json").write_text(succeed("peers", "--dir", server.keys).stdout)
            _, request = keygen(tmp_path, name)
            succeed(
                "enroll", "--request", request, "--dir", server.keys, "--server", "localhost:1", cwd=tmp_path
            )

        def site(name, **changes):
            files = {"credentials": f"{name}.credentials", "key_file": f"{name}.key", "peers": "peers.json"}
            arguments = {key: tmp_path / file for key, file in files.items()} | changes
            return closing.enter_context(fedagg.Client(server.address, **arguments))

        server.site = site
        return closing.enter_context(server)

    return start


def test_pinned_sites_keep_their_metrics_unless_they_opt_in(pinned, together):
    server = pinned()

    def take_part(name):
        client = server.site(name, share_metrics=name == "a")
        for task in client.rounds(evaluate=lambda _: (5, {name: 1})):
            assert task.push({"w": f32(3, 3)}, weight=1, metrics={name: 1}).accepted
        return value(client)

    assert results(together(take_part, "abc")) == [3] * 3
    with server.admin() as admin:
        history = admin.history()
    assert history.rounds[0].metrics == history.evaluations[-1].metrics == {"a": 1}
    assert history.evaluations[-1].weight == 5


def test_both_clients_heed_one_record_of_what_was_masked(pinned, together, tmp_path):
    server, update = pinned(rounds=2), {"w": f32(1, 2)}
    results(together(lambda name: next(server.site(name).rounds()).push(update, weight=1), "abc"))
    assert len(list((tmp_path / "a.key.record").iterdir())) == 3
    with pytest.raises(fedagg.Unsafe, match="very same update"):
        next(server.site("a").rounds()).push(update, weight=1)
    save_model(tmp_path / "again.safetensors", update)
    server.site("a").pull(1).save(tmp_path / "base.safetensors")
    flags = (
        "--credentials=a.credentials --key-file=a.key --peers=peers.json --base=base.safetensors --weight=1"
    )
    command = server.cli("push", "again.safetensors", *flags.split(), cwd=tmp_path)
    assert (command.returncode != 0, "masked" in command.stderr) == (True, True), command.stderr


def test_a_restarted_site_sits_out_a_round_in_which_it_has_uploaded(pinned, together, tmp_path):
    server = pinned()
    server.stop()
    shutil.copytree(server.state_dir, tmp_path / "backup")
    server.restart()
    results(together(lambda name: add(server.site(name), 1), "abc"))
    server.restart(state_dir=tmp_path / "backup")
    assert results(together(lambda name: add(server.site(name), 2), "abc")) == [[]] * 3
    assert value(server.site("a")) == 0


@pytest.mark.filterwarnings("ignore::fedagg.UpdateWarning")
@pytest.mark.parametrize(
    ("third", "weight", "complaint"),
    [
        ("d", 1, "'d', that is not among this site's peers"),
        ("c", 98, r"'c' has 98.0% .* max_weight_share is 0.9"),
    ],
)
def test_a_stranger_or_a_dominant_weight_is_an_error(pinned, together, third, weight, complaint):
    server = pinned()
    together(lambda name: add(server.site(name, peers=None), 1, weight=weight), [third])
    together(lambda name: add(server.site(name, peers=None), 1), "b")
    with pytest.raises(fedagg.Unsafe, match=complaint):
        add(server.site("a"), 1)
    assert "'a' leaves round 1" in server.log


def test_what_a_pinned_site_refuses_before_it_trains(pinned, tmp_path):
    server = pinned(secure_range=9)
    with pytest.raises(fedagg.Unsafe, match="--secure-range 9, which is above this site's max_range of 8"):
        next(server.site("a").rounds())
    with pytest.raises(fedagg.Unsafe, match="has not pulled version 0"):
        server.site("a", max_range=9).push({"w": f32(1, 1)}, weight=1)
    with pytest.raises(fedagg.StateError, match="record_dir"):
        next(server.site("a", max_range=9, record_dir=tmp_path / "a.key" / "record").rounds())
    with pytest.raises(fedagg.CredentialsError, match="does not list this site, 'd'"):
        server.site("d")
    with pytest.raises(fedagg.CredentialsError, match="this client has none"):
        server.site("a", credentials=None, key_file=None)
    as_b = json.loads((tmp_path / "a.credentials").read_text()) | {"name": "b"}
    (tmp_path / "other.credentials").write_text(json.dumps(as_b))
    with pytest.raises(fedagg.CredentialsError, match="a key for 'b' that is not this site's"):
        server.site("a", credentials=tmp_path / "other.credentials")
