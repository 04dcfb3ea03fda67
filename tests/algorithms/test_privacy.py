"""Central differential privacy. The noise has no seed, so each statistical check allows six deviations."""

import json
import math
import urllib.error
import urllib.request

import fedagg
import grpc
import numpy as np
import pytest

from tests.harness import (
    eventually,
    f32,
    failure_of,
    pb,
    push_messages,
    refusal_of,
    run_cli,
    save_model,
    sparse,
)

PRIVATE = {"clip_norm": 1, "dp_noise": 5, "dp_epsilon": 8}
THREE_ROUNDS = PRIVATE | {"dp_epsilon": 1.5}
FAINT = {"clip_norm": 2, "dp_noise": 1e-9, "dp_epsilon": 1e30}  # so that the mean shows through


def play(server, *rounds):
    for number in rounds:
        server.client.push("a", {"w": f32(1, 1)}, round=number)
        server.client.pull(number)


def assert_normal(values, deviation):
    z = np.sort(values.astype(np.float64).ravel()) / deviation
    count = len(z)
    assert abs(z.mean()) < 6 / math.sqrt(count)
    assert abs(z.var() - 1) < 6 * math.sqrt(2 / count)
    for edge in np.arange(-3.5, 4, 0.5):
        share = math.erfc(-edge / math.sqrt(2)) / 2
        assert abs(np.searchsorted(z, edge) - share * count) < 6 * math.sqrt(count * share * (1 - share)) + 3


def test_clipped_deltas_are_summed_and_divided_by_the_fixed_size(daemon):
    random = np.random.default_rng(1)
    model = {"w": random.normal(size=50), "norm.weight": np.ones(3), "steps": np.array(7)}
    server = daemon(model, clients_per_round=6, min_clients=5, round_timeout="1ms", **FAINT)
    for number in (1, 2, 3):
        base = server.client.pull(number - 1)
        deltas = [
            {"w": random.normal(size=50), "norm.weight": random.normal(size=3) * 9},
            {"w": random.normal(size=50) / 100},
            {"norm.weight": random.normal(size=3) * 9},
            {"w": np.eye(50)[4] * 30},
        ]
        server.client.push("full", {name: base[name] + delta for name, delta in deltas[0].items()}, 1000)
        server.client.push("small", {"w": base["w"] + deltas[1]["w"]}, 0.5)
        server.client.push("delta", deltas[2], 3, delta=True)
        server.client.push("sparse", {"w": sparse([4], np.array([30.0]), [50])}, 9)
        server.client.push("abstains", {"w": base["w"] + 1}, 0)

        expected = {name: base[name].copy() for name in deltas[0]}
        for delta in deltas:
            norm = np.linalg.norm(np.concatenate(list(delta.values())))
            for name, values in delta.items():
                expected[name] += values * min(1, 2 / norm) / 6
        published = server.client.pull(number)
        for name, values in expected.items():
            np.testing.assert_allclose(published[name], values, rtol=0, atol=1e-8)
        assert published["steps"] == 7
    assert refusal_of(server.client.push, "a", {"steps": np.array(8)}).reason == "frozen_tensor"


def test_a_round_that_a_restart_has_made_smaller_is_divided_by_its_new_size(daemon):
    server = daemon({"w": f32(10)}, clients_per_round=4, **FAINT)
    for name in "abc":
        server.client.push(name, {"w": f32(11)})
    server.kill()
    server.start(clients_per_round=3)
    assert server.client.pull(1)["w"].tolist() == [11]


@pytest.mark.threads
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_every_unfrozen_value_gets_fresh_noise_whatever_was_sent(daemon, backend):
    size = 40_001
    model = {"sent": np.zeros(size), "unsent": np.zeros(size, np.float32), "half": np.zeros(9001, np.float16)}
    model |= {"empty": f32(), "fixed": f32(3)}
    options = PRIVATE | {"clip_norm": 3, "freeze": "fixed", "kernel_backend": backend}
    server = daemon(model, clients_per_round=2, threads=2, **options)
    steps = []
    for number, weight in ((1, 1), (2, 0)):
        for name in "ab":
            server.client.push(name, {"sent": np.zeros(size)}, weight, delta=True)
        before, after = server.client.pull(number - 1), server.client.pull(number)
        for name in ("sent", "unsent", "half"):
            assert_normal(after[name] - before[name], 5 * 3 / 2)
        assert after["fixed"] == 3
        assert server.client.pull(number, since_version=number - 1).keys() == model.keys() - {"fixed"}
        steps.append(after["sent"] - before["sent"])

    assert len(np.unique(steps)) > 2 * size - 3
    spectrum = np.abs(np.fft.rfft(np.concatenate(steps), 4 * size)) ** 2
    correlations = np.fft.irfft(spectrum)
    assert np.abs(correlations[1:] / correlations[0]).max() < 8 / math.sqrt(2 * size)  # at every lag
    assert "unchanged" not in server.log


def test_an_optimizer_steps_from_the_noisy_mean(daemon):
    model = {"w": f32(0), "unsent": np.zeros(20_000, np.float32)}
    server = daemon(model, optimizer="momentum", beta1=0.5, server_lr=2, **PRIVATE)
    for number in (1, 2):
        server.client.push("a", {"w": f32(0)}, round=number)
    first, second = (server.client.pull(number)["unsent"] for number in (1, 2))
    assert_normal(first, 10)
    assert_normal(second - 1.5 * first, 10)


def test_no_version_is_published_without_random_bytes(daemon, tmp_path):
    server = daemon({"w": f32(0, 0)}, **PRIVATE)
    server.stop()
    settings = tmp_path / "openssl.cnf"
    settings.write_text(
        "openssl_conf = init\n[init]\nrandom = random\n[random]\nrandom = no-such-generator\n"
    )
    server.start(wrapper=["env", f"OPENSSL_CONF={settings}"])
    server.client.push("a", {"w": f32(1, 1)})
    eventually(lambda: "no random bytes" in server.get("/readyz").text)
    server.kill()
    assert server.kept_versions() == [0]
    server.start()
    assert server.client.pull(1).version == 1
    assert server.client.status().privacy.charges == 2


# ---- The budget


def test_the_run_finishes_at_its_budget_and_goes_on_with_a_greater_one(daemon):
    server = daemon({"w": f32(0, 0)}, rounds=None, **THREE_ROUNDS)
    assert server.client.wait("a").task.rounds == 3
    play(server, 1, 2, 3)
    assert server.client.wait("a").finished.version == 3
    assert refusal_of(server.client.push, "b", {"w": f32(1, 1)}).reason == "run_finished"
    status = server.client.status()
    epsilons = [summary.epsilon for summary in server.client.history().round]
    assert 0 < epsilons[0] < epsilons[1] < epsilons[2] == status.privacy.epsilon <= 1.5
    assert (status.state, status.privacy.rounds_left) == ("finished", 0)
    for text in (server.log, server.cli("status").stdout, server.cli("history").stdout):
        assert f"epsilon {epsilons[2]:.4g} of 1.5" in text
    assert f"fedagg_privacy_epsilon {epsilons[2]:.17g}\n" in server.get("/metrics").text

    server.restart(dp_epsilon=1)
    assert server.client.status().state == "finished"
    assert "raise --dp-epsilon" in server.log
    server.restart(dp_epsilon=1.7)
    play(server, 4)
    assert server.client.wait("a").finished.version == 4


def block_publication(server, version):
    """Has a round charged and noised, but not published: a folder is in the way of its version's draft."""
    obstacle = server.model_path(version).with_suffix(f".safetensors.{server.process.pid}.draft")
    obstacle.mkdir()
    server.client.push("a", {"w": f32(1, 1)}, round=version)
    eventually(lambda: server.get("/readyz").status == 503)
    return obstacle


def test_a_publication_that_is_tried_again_is_charged_once(daemon):
    server = daemon({"w": f32(0, 0)}, **PRIVATE)
    block_publication(server, 1).rmdir()
    server.client.pull(1)
    assert server.client.status().privacy.charges == 1


def test_a_crash_refunds_nothing(daemon):
    server = daemon({"w": f32(0, 0)}, **THREE_ROUNDS)
    block_publication(server, 1)
    server.kill()
    server.start()
    server.client.pull(1)
    assert server.client.status().privacy.charges == 2
    play(server, 2)
    assert server.client.wait("a").finished.version == 2


@pytest.mark.parametrize(("budget", "last"), [(0.8, 1), (1.5, 3)])
def test_a_crash_after_the_last_charge_finishes_the_run(daemon, budget, last):
    server = daemon({"w": f32(0, 0)}, **PRIVATE | {"dp_epsilon": budget})
    play(server, *range(1, last))
    block_publication(server, last)
    server.kill()
    server.start()
    answer = server.client.wait("b")
    assert (answer.WhichOneof("answer"), answer.finished.version) == ("finished", last - 1)
    assert refusal_of(server.client.push, "b", {"w": f32(1, 1)}).reason == "run_finished"
    server.restart(dp_epsilon=8)
    server.client.pull(last)
    assert server.client.status().privacy.charges == last + 1


def test_a_crash_in_mid_round_costs_nothing(daemon):
    server = daemon({"w": f32(1, 1)}, clients_per_round=2, **FAINT)
    server.client.push("a", {"w": f32(1, 9)})
    server.kill()
    server.start()
    server.client.push("b", {"w": f32(2, 1)})
    assert server.client.pull(1)["w"].tolist() == [1.5, 2]
    assert server.client.status().privacy.charges == 1


def test_an_account_that_is_lost_damaged_or_old_is_refused(daemon):
    server = daemon({"w": f32(0, 0)}, **PRIVATE)
    account = server.state_dir / "privacy.account"
    old = account.read_bytes()
    play(server, 1)
    server.stop()
    sound = account.read_bytes()
    for content in (sound[:-1], b"", old[:16] + sound[16:], old, None):
        if content is None:
            account.unlink()
        else:
            account.write_bytes(content)
        for result in (run_cli(*server.arguments()), run_cli("verify", server.state_dir)):
            assert result.returncode == 1
            assert "privacy.account" in result.stderr
    account.write_bytes(sound)
    assert run_cli("verify", server.state_dir).returncode == 0
    assert "--dp-noise" in run_cli(*server.arguments(dp_noise=0, dp_epsilon=0)).stderr
    server.start(dp_noise=None, dp_epsilon=None)
    assert server.client.status().privacy.noise > 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--dp-noise 5 --dp-epsilon 8", "needs --clip-norm"),
        ("--dp-noise 5 --clip-norm 1", "needs --dp-epsilon"),
        ("--dp-epsilon 8 --clip-norm 1", "needs --dp-noise"),
        ("{} --dp-epsilon 0.5", "does not cover one round"),
        ("{} --dp-epsilon 8 --dp-delta 0", "--dp-delta must be above 0"),
        ("--dp-noise 5 --clip-norm 1e-200 --dp-epsilon 8", "--clip-norm must be from"),
        ("{} --dp-epsilon 8 --mode async", "combined with --mode async"),
        ("{} --dp-epsilon 8 --reproducible", "combined with --reproducible"),
        ("{} --dp-epsilon 8 --accumulate f32", "combined with --accumulate f32"),
        ("{} --dp-epsilon 8 --keep-best loss:min", "combined with --keep-best"),
        ("{} --dp-epsilon 8 --max-weight 5", "combined with --max-weight"),
    ],
)
def test_options_that_would_void_the_guarantee_are_refused(tmp_path, options, reason):
    save_model(tmp_path / "model.safetensors", {"w": f32(0)})
    flags = options.format("--dp-noise 5 --clip-norm 1").split()
    result = run_cli("plan", "--model", tmp_path / "model.safetensors", *flags)
    assert result.returncode == 2
    assert reason in result.stderr


# ---- Who sees what


def get(server, path, token):
    request = urllib.request.Request(
        f"http://{server.http_address}{path}", headers={"Authorization": f"Bearer {token}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read().decode()


def run_with_secrets(daemon, update, weight, loss):
    server = daemon({"w": f32(0, 0)}, clients_per_round=2, **PRIVATE)
    assert server.client.wait("hospital", evaluates=True).HasField("evaluate")
    server.client.report("hospital", 0, weight, loss=loss)
    for name in ("hospital", "clinic"):
        server.client.push(name, update, weight, metrics={"loss": loss})
    server.client.pull(1)
    server.client.push("clinic", update, weight, metrics={"loss": loss})
    return server


def public_view(server):
    version = server.client.pull(1, since_version=0).header
    answers = [
        server.client.status(),
        server.client.history(),
        version.tensors,
        sorted(version.metadata),
        *(server.get(path).text for path in ("/status", "/metrics")),
        *(server.cli(command).stdout for command in ("status", "history")),
    ]
    return "\n".join(map(str, answers)).replace(version.run_id, "")


def test_without_a_token_runs_on_different_data_look_the_same(daemon):
    view = public_view(run_with_secrets(daemon, {"w": f32(50, 50)}, 6000, 0.25))
    assert view == public_view(run_with_secrets(daemon, {}, 0, 0.75))
    assert "hospital" not in view


def test_an_admin_sees_everything_and_a_wrong_token_nothing(daemon):
    server = run_with_secrets(daemon, {"w": f32(50, 50)}, 6000, 0.25)
    token_file = server.state_dir / "admin.token"
    with fedagg.Admin(server.address, token_file=token_file) as admin:
        status, history = admin.status(), admin.history(per_client=True)
    assert (status.redacted, status.awaited, status.privacy.charges) == (False, ["hospital"], 1)
    assert (history.rounds[0].metrics, history.rounds[0].epsilon) == ({"loss": 0.25}, status.privacy.epsilon)
    assert [record.weight for record in history.clients] == [6000] * 3
    for command in (["status"], ["history", "--per-client"]):
        assert "loss=0.25" in server.cli(*command, "--token-file", token_file).stdout
    assert json.loads(get(server, "/status", token_file.read_text()))["history"][0]["weight"] == 12000
    assert "fedagg_staging_memory_bytes" in get(server, "/metrics", token_file.read_text())

    assert failure_of(server.client.history, per_client=True)[0] == grpc.StatusCode.UNAUTHENTICATED
    assert "--token-file" in server.cli("history", "--csv").stderr
    wrong = [("authorization", "Bearer " + "0" * 64)]
    code, _ = failure_of(server.client.stub.GetStatus, pb.StatusRequest(), metadata=wrong)
    assert code == grpc.StatusCode.UNAUTHENTICATED
    for path in ("/status", "/metrics"):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(server, path, "0" * 64)


def test_a_guess_at_another_clients_weight_cannot_be_tested(daemon):
    server = daemon({"w": f32(0, 0)}, clients_per_round=2, **PRIVATE)
    server.client.push("a", {"w": f32(1, 2)}, 6000)
    answers = set()
    for guess in (6000, 6001):
        header, *rest = push_messages("a", {"w": f32(0, 0)}, guess)
        with server.client.upload(header) as upload:
            answers.add((str(upload.admission()), refusal_of(upload.finish, *rest).message))
    assert len(answers) == 1
    assert server.client.push("a", {"w": f32(1, 2)}, 6000).repeated
    assert refusal_of(server.client.push, "a", {"w": f32(1, 2)}, 6001).reason == "already_counted"
