"""--aggregator fednova, and its helper."""

import fedagg
import numpy as np
import pytest

from tests.harness import eventually, f32, refusal_of, sparse


def push(server, name, tensors, weight, steps, **options):
    return server.client.push(name, tensors, weight, metrics={"local_steps": steps}, **options)


def fednova(x, deltas, weights, steps):
    shares = np.divide(weights, sum(weights))
    return x + shares @ steps * (shares / steps @ deltas)


@pytest.mark.threads
def test_rounds_agree_with_the_formula(daemon):
    random = np.random.default_rng(3)
    x = random.normal(size=50)
    model = {"w": x, "bn.running_var": f32(1), "n": np.array([0]), "unsent": f32(0.1)}
    server = daemon(model, aggregator="fednova", clients_per_round=4, max_weight=6, clip_norm=1000)
    for version in (1, 2, 3):
        deltas, steps = random.normal(size=(3, 50)), random.uniform(1, 200, 3)
        deltas[2, 10:] = 0
        push(server, "full", {"w": x + deltas[0], "bn.running_var": f32(2), "n": np.array([4])}, 1, steps[0])
        push(server, "sparse", {"w": sparse(range(10), deltas[2, :10], (50,))}, 99, steps[2])
        server.client.push("abstains", {}, 0)
        rest = {"bn.running_var": f32(6) - model["bn.running_var"], "n": np.array([8])}
        push(server, "delta", {"w": deltas[1], **rest}, 3, steps[1], delta=True)
        model = server.client.pull(version)
        np.testing.assert_allclose(model["w"], fednova(x, deltas, [1, 3, 6], steps), rtol=0, atol=1e-12)
        assert [model[name][0] for name in ("bn.running_var", "n", "unsent")] == [5, 7, f32(0.1)[0]]
        x = model["w"]


def test_a_delta_is_clipped_before_it_is_divided(daemon):
    server = daemon({"w": f32(1)}, aggregator="fednova", clients_per_round=2, clip_norm=8)
    push(server, "far", {"w": f32(101)}, 1, 4)
    push(server, "near", {"w": f32(3)}, 1, 2)
    assert server.client.pull(1)["w"].tolist() == [1 + 3 * (8 / 4 + 2 / 2) / 2]


@pytest.mark.parametrize("delta", [False, True])
def test_overstated_steps_do_not_take_the_step_past_the_clip(daemon, delta):
    model = {"w": f32(1, 1), "bn.running_mean": f32(0)}
    server = daemon(model, aggregator="fednova", clients_per_round=2, clip_norm=13)
    start = 0 if delta else 1
    push(server, "honest", {"w": f32(3, 4) + start, "bn.running_mean": f32(12)}, 1, 10, delta=delta)
    push(server, "liar", {"w": f32(0, 0) + start, "bn.running_mean": f32(12)}, 1, 2**24, delta=delta)
    result = server.client.pull(1)
    assert (result["w"].tolist(), result["bn.running_mean"].tolist()) == ([4, 5], [12])


def test_a_crash_after_a_checkpoint_loses_no_steps(daemon):
    random = np.random.default_rng(4)
    deltas, steps, weights = random.normal(size=(6, 50_000)), random.uniform(1, 99, 6), [1, 2, 3, 4, 4, 4]
    options = {"aggregator": "fednova", "clients_per_round": 6, "max_weight": 4, "disk_budget": "2MiB"}
    server = daemon({"w": np.zeros(50_000)}, **options)
    for k in range(6):
        if k == 5:
            eventually(lambda: any(server.state_dir.rglob("*checkpoint")))
            server.kill()
            server.restart()
        push(server, f"site-{k}", {"w": deltas[k]}, k + 1, steps[k])
    np.testing.assert_allclose(server.client.pull(1)["w"], fednova(0, deltas, weights, steps), atol=1e-12)


def test_steps_must_be_given_and_sane(daemon):
    server = daemon({"w": np.array([1, 0], np.float16)}, aggregator="fednova", clients_per_round=2)
    update = {"w": np.array([1, 60000], np.float16)}
    refusal = refusal_of(server.client.push, "a", update)
    assert refusal.reason == "incomplete"
    assert "local_steps" in refusal.message
    for steps in (0, -3, 0.5, 1e-320, 2**24 + 1, 1e100, float("nan")):
        assert refusal_of(push, server, "a", update, 1, steps).reason == "bad_metric"
    push(server, "a", update, 1, 1)
    push(server, "b", update, 2**-32, 2**24)
    push(server, "a", update, 1, 1, round=server.client.pull(1).version + 1)
    push(server, "b", {"w": np.array([1, 0], np.float16)}, 2**53, 2**24)
    push(server, "a", update, 2**53, 1, round=server.client.pull(2).version + 1)
    push(server, "b", update, 2**53, 2**24)
    assert server.client.pull(3)["w"].tolist() == [1, 65504]


def test_momentum_lengthens_the_steps_as_in_the_paper():
    assert fedagg.local_steps(7) == 7
    assert fedagg.local_steps(20, 0.9) == pytest.approx((20 - 0.9 * (1 - 0.9**20) / 0.1) / 0.1)
    for wrong in ((0,), (5, 1.0)):
        with pytest.raises(ValueError, match="expected"):
            fedagg.local_steps(*wrong)


@pytest.mark.parametrize(("aggregator", "least", "most"), [("fednova", 0, 0.06), ("fedavg", 0.8, 1)])
def test_unequal_steps_mislead_fedavg_and_not_fednova(daemon, aggregator, least, most):
    """The optimum is 0. What is left of FedNova's error shrinks with the learning rate."""
    sites = {"slow": (-1, 2), "fast": (1, 20)}
    hurry = {"optimizer": "momentum", "beta1": 0, "server_lr": 15}  # it does not move the fixed point
    server = daemon({"w": np.full(1, 0.5)}, aggregator=aggregator, clients_per_round=2, rounds=4, **hurry)
    with fedagg.Client(server.address, names=sites) as client:
        for task in client.rounds():
            (target, steps), w, velocity = sites[task.name], task.model["w"], 0
            for _ in range(steps):
                velocity = 0.5 * velocity + (w - target)
                w -= 0.003 * velocity
            task.push({"w": w}, weight=1, metrics={"local_steps": fedagg.local_steps(steps, 0.5)})
        assert least <= abs(client.final_model()["w"][0]) <= most


@pytest.mark.parametrize("aggregator", ["fednova", "scaffold"])
def test_the_order_does_not_show_under_reproducible(daemon, aggregator):
    random = np.random.default_rng(5)
    names = ["w", "fedagg.control.w"] if aggregator == "scaffold" else ["w"]
    updates = [
        (f"site-{k}", {name: random.normal(size=99) for name in names}, *random.uniform(1, 99, 2))
        for k in range(7)
    ]
    options = {"aggregator": aggregator, "clients_per_round": 7, "clip_norm": 9, "reproducible": True}
    results = set()
    for order in (updates, updates[::-1]):
        server = daemon({"w": np.ones(99) / 3}, **options)
        for update in order:
            push(server, *update)
        results.add(server.client.pull(1).payload)
    assert len(results) == 1
