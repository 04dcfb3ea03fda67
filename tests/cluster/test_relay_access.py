"""Who may send a partial sum, which claims to stand for many clients."""

import json

import grpc
import pytest

from tests.harness import Client, Update, f32, pb, pb_grpc, refusal_of, run_cli
from tests.harness.sums import partial_sum
from tests.operate.sites import Federation, command, member

from .relays import MODEL, outcomes, reaches, relay, send, trouble_of, value_of

__all__ = ["relay"]


def push_sum_of_fifty(credentials):
    pems = (member(credentials, key).encode() for key in ("ca", "key", "certificate"))
    server = member(credentials, "server")
    with (
        Client(server) as client,
        grpc.secure_channel(server, grpc.ssl_channel_credentials(*pems)) as channel,
    ):
        client.stub = pb_grpc.AggregatorStub(channel)
        forged = partial_sum(MODEL, [Update({"w": f32(9, 9)}, 1.0)])
        return client.push("", **forged | {"partial_sum": pb.PartialSum(clients=50)})


def roles(root):
    listed = json.loads(run_cli("identities", "--dir", root.keys, "--json").stdout)
    return {row["name"]: row["role"] for row in listed}


def test_only_a_name_that_is_enrolled_as_a_relay_may_send_a_sum(tmp_path):
    with Federation(tmp_path, MODEL) as root:
        site, clinic = root.enroll("site"), root.enroll("clinic", "--relay")
        assert roles(root) == {"admin": "admin", "clinic": "relay", "site": "client"}
        root.restart()
        refusal = refusal_of(push_sum_of_fifty, site)
        assert (refusal.reason, refusal.open_round) == ("unsupported", 1)
        assert "--relay --keep-credentials" in refusal.message
        assert push_sum_of_fifty(clinic).round == 1

        command("enroll", "clinic", "--keep-credentials", "--dir", root.keys)
        root.restart()
        assert refusal_of(push_sum_of_fifty, clinic).reason == "unsupported"


def test_without_identities_the_operator_names_the_relays(tmp_path):
    with Federation(tmp_path, MODEL, identities=None, allow_relay="clinic") as root:
        assert "--allow-relay" in refusal_of(push_sum_of_fifty, root.enroll("site")).message
        assert push_sum_of_fifty(root.enroll("clinic")).round == 1
        assert "enroll NAME --relay" in run_cli(*root.arguments(identities=root.keys / "identities")).stderr


def test_a_relay_from_before_the_role_keeps_its_credentials_and_its_round(tmp_path, relay):
    with Federation(tmp_path / "root", MODEL) as root:
        credentials = root.enroll("clinic")
        file = root.keys / "identities/clinic.json"
        file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "relay"}))
        site = relay(None, None, upstream_credentials=credentials)
        send(site, "a", 3)
        trouble_of(site, "'clinic' is not enrolled as one")
        again = run_cli("enroll", "clinic", "--relay", "--dir", root.keys, cwd=tmp_path)
        assert "--keep-credentials" in again.stderr

        command("enroll", "clinic", "--relay", "--keep-credentials", "--dir", root.keys)
        assert value_of(site, 1) == 3
        reaches(site, "collecting")
        assert outcomes(site) == [(1, "counted", 1, 0)]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["nobody", "--relay", "--keep-credentials"], "not enrolled"),
        (["admin", "--relay", "--keep-credentials"], "is an admin"),
        (["site", "--relay", "--admin"], "not both"),
        (["site", "--keep-credentials", "--token"], "issues nothing"),
    ],
)
def test_an_enrolment_that_makes_no_sense_is_refused(tmp_path, words, complaint):
    command("init", tmp_path / "keys", "--host", "localhost")
    assert complaint in run_cli("enroll", *words, "--dir", tmp_path / "keys", cwd=tmp_path).stderr
