"""A pinned site of each language, against a mock server that lies."""

import re
import warnings

import fedagg
import grpc
import numpy as np
import pytest

from tests.harness import load_model, pb, run_cli, save_model
from tests.harness.secure import PHASES, _hash
from tests.operate.sites import Failed, c_library
from tests.operate.test_own_keys import keygen, succeed

from .lies import LIES, START_AGAIN
from .mock import DELTAS, Mock, View, combine

pytestmark = pytest.mark.filterwarnings("ignore::fedagg.UpdateWarning")
METRICS = {"loss": 1}


@pytest.fixture(scope="module")
def roster(tmp_path_factory):
    """A folder with the keys of the sites a to e, which are peers, and of z, which is not."""
    folder = tmp_path_factory.mktemp("roster")
    succeed("init", folder / "keys", "--host", "127.0.0.1")
    for name in "abcde":
        _, request = keygen(folder, name)
        succeed("enroll", "--request", request, "--dir", "keys", "--server", "127.0.0.1:1", cwd=folder)
    keygen(folder, "z")
    (folder / "peers.json").write_text(succeed("peers", "--dir", folder / "keys").stdout)
    return folder


@pytest.fixture
def serve(roster, closing):
    return lambda kind: closing.enter_context(kind(roster))


class Site:
    """Each method runs the site `a` for one round. It gives the error, or "" if the update counted."""

    def __init__(self, roster, folder):
        self.folder = folder
        self.identity = {"credentials": roster / "a.credentials", "key_file": roster / "a.key"}
        self.pin = {"peers": roster / "peers.json", "record_dir": folder / "record"}

    def client(self, server, **options):
        return fedagg.Client(server.address, patience=20, **self.identity | self.pin | options)

    def python_task(self, server, **options):
        try:
            with self.client(server, **options) as client, warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always", fedagg.UpdateWarning)
                task = next(client.rounds())
                receipt = task.push({"w": task.model["w"] + DELTAS["a"]}, weight=1, metrics=METRICS)
        except fedagg.Unsafe as error:
            return str(error)
        return "" if receipt.accepted else f"{receipt.reason}: {warned[-1].message}"

    def python_push(self, server, **options):
        try:
            with self.client(server, **options) as client:
                client.push({"w": client.pull()["w"] + DELTAS["a"]}, weight=1, metrics=METRICS)
        except fedagg.Error as error:
            return str(error)
        return ""

    def c(self, server, **options):
        def flags(values):
            return [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]

        base, trained = self.folder / "base.safetensors", self.folder / "trained.safetensors"
        remote = flags(self.identity | {"server": server.address, "patience": "20s"})
        succeed("pull", base, *remote)
        save_model(trained, {"w": load_model(base)["w"] + DELTAS["a"]})
        update = {"base": base, "weight": 1, "metric": "loss=1"}
        result = run_cli("push", trained, *remote, *flags(update | self.pin | options))
        assert result.returncode >= 0, result.stderr
        return result.stderr if result.returncode else ""


@pytest.fixture
def site(roster, tmp_path):
    return Site(roster, tmp_path)


@pytest.fixture(params=["python_task", "c"])
def take_part(request, site):
    return getattr(site, request.param)


def masked_uploads(server):
    """Also checks that no other push had tensors, and that none had metrics."""
    for header, _ in server.pushes:
        assert not header.metrics
        assert header.HasField("masked") or not (header.tensors or header.weight)
    return [payload for header, payload in server.pushes if header.tensors]


def indices(shares):
    return [share.index for share in shares]


@pytest.mark.parametrize("way", ["python_task", "python_push", "c"])
@pytest.mark.parametrize("own", [1, None])
def test_an_honest_mock_gets_the_mean(serve, site, way, own):
    class Honest(Mock):
        def view(self, name):
            return View(own=own)

    server = serve(Honest)
    assert getattr(site, way)(server) == ""
    assert (server.steps, len(masked_uploads(server))) == (list(PHASES), 1)
    assert server.unmasked_sum() == pytest.approx(np.mean([DELTAS[name] for name in "abcde"]), abs=1e-7)
    revealed = server.sent["unmask"]
    assert (indices(revealed.seeds), indices(revealed.mask_keys)) == ([0, 1, 2, 3, 4], [])


def test_a_dropout_costs_its_mask_key_and_not_its_seed(serve, take_part):
    class Dropout(Mock):
        def survivors(self, name):
            return range(4)

    server = serve(Dropout)
    assert take_part(server) == ""
    revealed, (*others, dropout) = server.sent["unmask"], server.peers
    assert (indices(revealed.seeds), indices(revealed.mask_keys)) == ([0, 1, 2, 3], [4])
    shares = {0: revealed.mask_keys[0].value} | {peer.index: peer.shares[4][:32] for peer in others}
    assert combine(shares) == dropout.mask_key


@pytest.mark.parametrize(("lie", "last", "complaint", "options"), LIES, ids=[row[0].__name__ for row in LIES])
def test_a_lie_stops_the_site(serve, take_part, lie, last, complaint, options):
    server = serve(lie)
    error = take_part(server, **options)
    assert re.search(complaint, error), error
    assert server.steps == ([*PHASES[: PHASES.index(last) + 1], "leave"] if last else [])
    assert len(masked_uploads(server)) == ("uploaded" in server.steps)


def test_a_heavy_colluder_that_is_hidden_from_the_sharers_reveals_nothing(serve, take_part):
    class Hiding(Mock):
        def weight(self, name):
            return 2**53 if name == "e" else 1

        def sharers(self, name):
            return range(4 if name == "a" else 5)

    server = serve(Hiding)
    assert "confirmation of 'b'" in take_part(server)
    assert server.steps == [*PHASES[:-1], "leave"]
    # The others' words round to zero, and they give the server every seed. The colluder sends zeros too, and
    # leaves out its mask with `a`, which has none with it.
    colluder = server.peers[-1]
    colluder.delta, colluder.sharers = 0, [1, 2, 3, 4]
    exposed = DELTAS["a"] / 4
    assert np.abs(server.unmasked_sum() - exposed).mean() > 1
    # If the pair keys did not depend on the sharers, the same steps would expose the update.
    for peer in server.peers:
        peer.sharers_hash = _hash("sharers", peer.adverts_hash, bytes(range(4)))
    assert server.unmasked_sum() == pytest.approx(exposed, abs=1e-7)


def test_a_replayed_attempt_is_refused_even_after_a_restart(serve, take_part):
    class Replaying(Mock):
        def on_share(self):
            return START_AGAIN

    server = serve(Replaying)
    for steps in (["ready", "advert", "share", "ready", "leave"], ["ready", "leave"]):
        assert re.search("attempt that is not new|replayed an attempt", take_part(server))
        assert (server.steps, server.pushes) == (steps, [])
        server.steps.clear()


def test_a_new_attempt_has_fresh_secrets(serve, take_part):
    class Retrying(Mock):
        def on_share(self):
            if self.steps.count("share") > 1:
                return super().on_share()
            self.first, self.earlier_context, self.attempt = self.sent["advert"], self.peers[0].context, 8
            return START_AGAIN

    server = serve(Retrying)
    assert take_part(server) == ""
    adverts = server.first, server.sent["advert"]
    assert len({key for advert in adverts for key in (advert.share_key, advert.mask_key)}) == 4
    assert _hash("seed", server.earlier_context, "a", server.seed_of_a()) != server.first.seed_hash


def test_an_update_is_masked_once_however_the_server_asks_again(serve, site, take_part):
    class Again(Mock):
        shown = View()

        def view(self, name):
            return self.shown

        def on_uploaded(self):
            self.attempt += 1
            return START_AGAIN

    server = serve(Again)
    assert "left_out" in take_part(server)
    assert "its one masked upload" in site.python_push(server)
    assert "its one masked upload" in site.c(server)
    server.shown = View(round=2, version=1)
    assert re.search("masked (the very same|an identical) update before", take_part(server))
    assert (server.steps, len(masked_uploads(server))) == (list(PHASES[:4]), 1)


def test_a_resent_upload_has_the_same_bytes(serve, take_part):
    class Breaking(Mock):
        def on_upload(self, header, payload, context):
            if len(self.pushes) == 1:
                context.abort(grpc.StatusCode.UNAVAILABLE, "dropped on purpose")
            return super().on_upload(header, payload, context)

    server = serve(Breaking)
    assert take_part(server) == ""
    first, second = masked_uploads(server)
    assert first == second != b""


@pytest.mark.parametrize("way", ["python_push", "c"])
def test_a_refused_masked_upload_is_not_followed_by_a_plain_one(serve, site, way):
    class Refusing(Mock):
        def view(self, name):
            return View(range=None, round=2, version=1) if self.pushes else View()

        def on_upload(self, header, payload, context):
            return {"refusal": pb.Refusal(reason="unsupported", message="send it unmasked")}

    server = serve(Refusing)
    assert "send it unmasked" in getattr(site, way)(server)
    assert re.search("asks for (a plain|an unmasked) update", getattr(site, way)(server))
    assert len(masked_uploads(server)) == 1


@pytest.mark.parametrize("way", ["python_push", "c"])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (View(w=0.25), View()),
        (View(w=0.25), View(version=9)),
        (View(own=5), View(own=None)),
        (View(has_extra=True), View()),
        (View(), View(has_extra=True)),
    ],
    ids=["values", "label", "local values", "fewer tensors", "more tensors"],
)
def test_a_site_does_not_sign_for_a_model_that_it_did_not_train_on(serve, site, way, first, later):
    class Swapping(Mock):
        def view(self, name):
            return first if name == "a" and not self.pulls else later

        def Wait(self, request, context):
            yield pb.WaitResponse(task=View().task())

    server = serve(Swapping)
    error = getattr(site, way)(server)
    assert re.search("different models|version 9 in place of 0|base model has|another model", error), error
    assert ("share" in server.steps, server.pushes) == (False, [])


class Shifting(Mock):
    """The other sites have View(), and `a` is shown what the test says."""

    shown = View()

    def view(self, name):
        return self.shown if name == "a" else View()


def test_the_server_cannot_choose_an_earlier_pull_as_the_base(serve, site):
    server = serve(Shifting)
    with site.client(server) as client:
        client.pull()
        server.shown = View(w=0.25, version=1)
        trained_on = client.pull()
        server.shown = View()
        with pytest.raises(fedagg.Unsafe, match="has not pulled version 0 last"):
            client.push({"w": trained_on["w"]}, weight=1, delta=True)
    assert (server.steps, server.pushes) == ([], [])


def test_a_push_within_a_task_signs_for_that_tasks_config(serve, site):
    server = serve(Shifting)
    server.shown = View(lr=0.5)
    with site.client(server) as client:
        task = next(client.rounds())
        server.shown = View()
        with pytest.raises(fedagg.Unsafe, match="another model, config or attempt"):
            client.push({"w": task.model["w"] + task.config["lr"]}, weight=1)
    assert server.pushes == []


def test_a_large_model_has_the_roles_of_its_outline(serve, site, monkeypatch):
    monkeypatch.setattr("fedagg._session._SMALL_MODEL", 0)
    server = serve(Shifting)
    server.shown = View(has_extra=True)
    with site.client(server) as client:
        task = next(client.rounds())
        server.shown = View()
        with pytest.raises(fedagg.Unsafe, match="changed the tensors' roles"):
            task.push({"w": task.model["w"] + 1}, weight=1)
    assert (server.steps, server.pushes) == ([], [])


def test_the_c_library_refuses_two_models_as_one_version(serve, site):
    class Varying(Mock):
        def view(self, name):
            return View(w=self.pulls / 4)

    server = serve(Varying)
    with pytest.raises(Failed, match="different models as version 0"):
        c_library(None, server=server.address, pulls=2, **site.identity | site.pin)
    assert (server.steps, server.pushes) == ([], [])
