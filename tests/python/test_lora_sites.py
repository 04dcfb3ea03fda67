"""Sites of mixed LoRA ranks that hold plain dicts of factors. The reference is NumPy's full products."""

import json

import fedagg
import ml_dtypes
import numpy as np
import pytest

A, B = "fc.lora_A.weight", "fc.lora_B.weight"


def factors(rank, seed=0, dtype=np.float32):
    random = np.random.default_rng([rank, seed])
    shapes = {A: (rank, 9), B: (7, rank), "head": (300,)}
    return {name: random.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


def product(tensors):
    return tensors[B].astype(float) @ tensors[A].astype(float)


def best(matrix, rank):
    u, values, v = np.linalg.svd(matrix)
    return u[:, :rank] * values[:rank] @ v[:rank]


@pytest.mark.parametrize("compression", [None, "int4"])
def test_dicts_of_any_rank_take_the_leading_directions(compression):
    pushed = {"1": factors(1), "2": factors(2), "4": factors(4, 1)}
    with (
        fedagg.Server(factors(4), aggregator="lora", rounds=1, clients_per_round=3) as server,
        fedagg.Client(server.address, names=pushed, compression=compression) as client,
    ):
        for task in client.rounds():
            assert task.lora
            task.push(pushed[task.name], weight=int(task.name))
        final = client.final_model()

    mean = sum(int(name) * product(tensors) for name, tensors in pushed.items()) / 7
    for rank in (1, 2, 4):
        final.load_into(target := factors(rank))
        for loaded in (target, final.load_like(factors(rank))):
            np.testing.assert_allclose(product(loaded), best(mean, rank), atol=1e-5)
            np.testing.assert_array_equal(loaded["head"], final["head"])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (ml_dtypes.bfloat16, 0.3)])
def test_each_site_counts_at_its_own_scale(dtype, tolerance):
    first, small = factors(4, dtype=dtype), factors(2, dtype=dtype)
    site = fedagg.LoraFactors(small, alpha=3, rslora=True)
    with (
        fedagg.Server(fedagg.LoraFactors(first, alpha=2), aggregator="lora") as server,
        fedagg.Client(server.address, "a") as client,
    ):
        assert not client.init(site)
        expected = 3 / np.sqrt(2) * product(small)
        client.push(site, weight=1)
        model = client.pull(1)
    np.testing.assert_allclose(2 / 4 * product(model), expected, atol=tolerance)
    small[B][:] = 0
    model.load_into(site)
    np.testing.assert_allclose(3 / np.sqrt(2) * product(small), expected, atol=tolerance)


def test_a_large_model_is_sliced_as_it_streams():
    first = factors(4) | {"table": np.ones(9 << 20, np.float32)}
    target = factors(2) | {"table": np.zeros(9 << 20, np.float32)}
    with fedagg.Server(first, aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        next(client.rounds()).load_into(target)
    np.testing.assert_equal(target, first | {A: first[A][:2], B: first[B][:, :2]})


def test_lora_rank_lets_a_small_site_come_first():
    with (
        fedagg.Server(aggregator="lora") as server,
        fedagg.Client(server.address, "a", lora_rank=5) as client,
    ):
        with pytest.raises(fedagg.ModelMismatch, match="lora_rank must be at least"):
            client.init(factors(6))
        assert client.init(factors(2))
        assert not client.init(factors(5))
        assert not client.init(factors(3))
        with pytest.raises(fedagg.Refused, match="head"):
            client.init(factors(3) | {"head": np.zeros(2, np.float32)})
        model = client.pull()
    np.testing.assert_allclose(product(model), product(factors(2)))
    assert np.linalg.matrix_rank(model[A]) == 5


def test_a_first_site_says_that_it_limits_the_rank_and_a_larger_site_is_told_the_remedy(caplog):
    with fedagg.Server(aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        client.init(factors(2))
        assert "no site can have a LoRA rank above its own, 2" in caplog.text
        check_refused(client, lambda: factors(3), r"rank 3 at this site, but 2 in the run.*lora_rank=3")


def check_refused(client, make, words):
    task, model = next(client.rounds()), make()
    for call in (client.init, task.load_into, client.pull().load_into):
        with pytest.raises(fedagg.ModelMismatch, match=words):
            call(model)
    for push in (task.push, client.push):
        with pytest.raises(fedagg.ModelMismatch, match=words):
            push(model, weight=1)
    np.testing.assert_equal(getattr(model, "model", model), getattr(fresh := make(), "model", fresh))


def test_plain_averaging_names_the_rule_for_another_rank_or_scale():
    with fedagg.Server() as server, fedagg.Client(server.address, "a") as client:
        with fedagg.Client(server.address, lora_rank=4) as other, pytest.raises(ValueError, match="tor lora"):
            other.init(factors(2))
        client.init(fedagg.LoraFactors(factors(4), alpha=4))
        check_refused(client, lambda: factors(2), "rank 2 at this site.*--aggregator lora")
        check_refused(client, lambda: fedagg.LoraFactors(factors(4), alpha=8), "is 2 at.*--aggregator lora")


def test_a_scale_cannot_be_fitted_to_a_run_that_has_none():
    with fedagg.Server(factors(4), aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        check_refused(client, lambda: fedagg.LoraFactors(factors(2), alpha=8), "began from bare tensors")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"lora_alpha": 1, "alpha_pattern": {"(.*)*x": 2}}, "too complex"),
        ({"lora_alpha": 1, "alpha_pattern": {".?" * 50: 2}}, "too complex"),
        ({"lora_alpha": 10**400}, "does not give the scales"),
    ],
)
def test_a_configuration_from_another_site_cannot_hang_or_crash_this_one(config, words):
    with fedagg.Server(aggregator="lora") as server, fedagg.Client(server.address, "a") as client:
        client.init(factors(4), metadata={"hf.file.adapter_config.json": json.dumps(config)})
        check_refused(client, lambda: fedagg.LoraFactors(factors(2), alpha=8), words)


def test_the_daemons_refusal_of_a_first_model_reaches_the_site():
    with (
        fedagg.Server(aggregator="lora") as server,
        fedagg.Client(server.address, "a") as client,
        pytest.raises(fedagg.Refused, match="not a LoRA pair"),
    ):
        client.init(factors(2) | {B: factors(3)[B]})


@pytest.mark.parametrize("rank", [0, True, 1.5, "8", 1 << 17])
def test_lora_rank_is_a_small_whole_number(rank):
    with pytest.raises(ValueError, match="lora_rank"):
        fedagg.Client("127.0.0.1:1", lora_rank=rank)


def test_a_simulation_may_give_each_name_its_own_rank():
    def train(task):
        rank = int(task.name)
        own = task.load_like({A: np.zeros((rank, 3)), B: np.zeros((3, rank))})
        own[B][:] = np.eye(3, rank) * 2
        task.push(own, weight=1)

    first = {A: np.eye(3), B: np.zeros((3, 3))}
    _, model = fedagg.simulate(train, ["1", "2"], first, aggregator="lora", rounds=1, processes=1)
    np.testing.assert_allclose(product(model), np.diag([2, 1, 0]), atol=1e-12)
