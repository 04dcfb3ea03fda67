"""The privacy accountant, against the dp-accounting package."""

import json

import dp_accounting
import pytest

from tests.harness import f32, run_cli, save_model

pytestmark = pytest.mark.ml


def epsilon_of(noise, delta, rounds):
    accountant = dp_accounting.rdp.RdpAccountant()
    return accountant.compose(dp_accounting.GaussianDpEvent(noise), rounds).get_epsilon(delta)


@pytest.mark.parametrize("delta", [1e-2, 1e-5, 1e-12])
@pytest.mark.parametrize(("noise", "budget"), [(0.3, 500), (1.1, 8), (5, 3), (40, 1), (900, 0.05)])
def test_a_plan_has_all_the_rounds_that_the_budget_covers(tmp_path, noise, budget, delta):
    save_model(tmp_path / "model.safetensors", {"w": f32(0)})
    flags = ["--clip-norm", 1, "--dp-noise", noise, "--dp-epsilon", budget, "--dp-delta", delta]
    result = run_cli("plan", "--model", tmp_path / "model.safetensors", *flags, "--json")
    plan = json.loads(result.stdout)["privacy"]
    rounds = plan["affordable_rounds"]
    assert plan["epsilon"] == pytest.approx(epsilon_of(noise, delta, rounds), rel=1e-12)
    assert plan["epsilon"] <= budget < epsilon_of(noise, delta, rounds + 1)


def test_the_history_has_each_rounds_epsilon(daemon):
    server = daemon({"w": f32(0)}, clip_norm=1, dp_noise=2, dp_epsilon=8)
    for number in range(1, 6):
        server.client.push("a", {"w": f32(1)}, round=number)
        server.client.pull(number)
    expected = [epsilon_of(2, 1e-5, rounds) for rounds in range(1, 6)]
    assert [summary.epsilon for summary in server.client.history().round] == pytest.approx(
        expected, rel=1e-12
    )
