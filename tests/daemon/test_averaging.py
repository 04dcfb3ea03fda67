"""What a round makes of its updates, on inputs small enough to work out by hand."""

import ml_dtypes
import numpy as np
import pytest

from tests.harness import (
    BF16,
    DTYPES,
    Update,
    assert_same,
    blocks,
    f32,
    refusal_of,
    rows,
    sparse,
    ulp_distance,
)

FLOATS = [DTYPES[name] for name in ("F64", "F32", "F16", "BF16")]
INTEGERS = {name: dtype for name, dtype in DTYPES.items() if dtype.kind in "iu"}


@pytest.fixture
def average(daemon):
    """Gives the version that one round of these updates publishes."""

    def run(model, *updates, **options):
        client = daemon(model, clients_per_round=len(updates), **options).client
        for number, update in enumerate(updates):
            client.push(f"site-{number}", update.tensors, update.weight, delta=update.delta)
        return client.pull(1)

    return run


def test_the_server_applies_the_weights(average):
    result = average({"w": f32(7, 7)}, Update({"w": f32(0, 4)}, 0.25), Update({"w": f32(4, 8)}, 0.75))
    assert_same(result, {"w": f32(3, 7)})


def test_tensors_match_by_name_and_not_by_position(average):
    model = {"a": f32(0), "b": f32(0)}
    result = average(model, Update({"a": f32(1), "b": f32(10)}), Update({"b": f32(30), "a": f32(3)}))
    assert_same(result, {"a": f32(2), "b": f32(20)})


def test_every_layout_and_float_type_mixes_in_one_round(average):
    shape = (2, 2)
    result = average(
        {"w": f32([10, 20], [30, 40])},
        Update({"w": np.array([[18, 20], [30, 40]], np.float64)}, 1),
        Update({"w": np.array([[0, 16], [0, 0]], np.float16)}, 1, delta=True),
        Update({"w": sparse([3, 0], np.array([4, -8], BF16), shape, np.int64)}, 2),
        Update({"w": rows([1], f32([12, 0]), shape)}, 2),
        Update({"w": blocks([0.5], [[0, 0], [0, -128]], 16)}, 2),
    )
    assert_same(result, {"w": f32([9, 22], [33, 25])})


def test_an_empty_delta_counts_with_its_weight(average):
    nothing = sparse([], f32(), (2,))
    result = average(
        {"w": f32(4, 4), "v": f32(1, 2)}, Update({"w": f32(8, 0)}), Update({"w": nothing, "v": nothing}, 3)
    )
    assert_same(result, {"w": f32(5, 3), "v": f32(1, 2)})


def test_each_tensor_is_averaged_over_those_who_sent_it(daemon):
    base = f32(-0.0, 1e-45, 0.1)
    client = daemon({"lora_a": f32(0), "lora_b": f32(0), "base": base}, clients_per_round=3).client
    client.push("a", {"lora_a": f32(1), "lora_b": f32(10)})
    client.push("b", {"lora_a": f32(2), "lora_b": f32(20)})
    client.push("c", {"lora_a": f32(6)})
    assert_same(client.pull(1), {"lora_a": f32(3), "lora_b": f32(15), "base": base})
    assert_same(client.pull(1, since_version=0), {"lora_a": f32(3), "lora_b": f32(15)})


def test_nothing_of_one_round_is_left_in_the_next(daemon):
    client = daemon({"w": f32(0, 0), "v": f32(0)}).client
    client.push("a", {"w": f32(100, 200), "v": f32(5)}, weight=1000, round=1)
    client.push("a", {"w": sparse([1], f32(1), (2,))}, round=2)
    client.push("a", {"v": f32(6)}, round=3)
    client.push("a", {"v": f32(1)}, delta=True, round=4)
    assert_same(client.pull(4), {"w": f32(100, 201), "v": f32(7)})


def test_clients_without_examples_abstain(daemon):
    server = daemon({"w": f32(0.1, -0.0)}, clients_per_round=2)
    client = server.client
    client.push("a", {"w": f32(9, 9)}, weight=0)
    client.push("b", {}, weight=0)
    assert_same(client.pull(1), {"w": f32(0.1, -0.0)})
    assert "abstain" in server.log
    client.push("a", {"w": f32(9, 9)}, weight=0)
    client.push("b", {"w": f32(1, 2)}, weight=5)
    assert_same(client.pull(2), {"w": f32(1, 2)})
    history = client.status().history
    assert [(summary.accepted, summary.abstained, summary.weight) for summary in history] == [
        (2, 2, 0),
        (2, 1, 5),
    ]


def test_a_poisoned_update_leaves_no_trace(daemon):
    client = daemon({"w": f32(0, 0)}, clients_per_round=2).client
    client.push("a", {"w": f32(1, 1)})
    refusal = refusal_of(client.push, "c", {"w": f32(5, np.nan)})
    assert (refusal.reason, refusal.tensor) == ("non_finite", "w")
    assert "index 1" in refusal.message
    client.push("b", {"w": f32(3, 3)})
    assert_same(client.pull(1), {"w": f32(2, 2)})


def test_a_mask_is_frozen_and_may_be_sent_unchanged(daemon):
    mask = f32(0, -np.inf, np.inf, 0.1)
    server = daemon({"attn.mask": mask, "w": f32(0)}, clients_per_round=2)
    assert any("attn.mask" in line and "frozen" in line for line in server.log.splitlines())
    server.client.push("a", {"attn.mask": mask, "w": f32(1)}, weight=3)
    server.client.push("b", {"w": f32(5)})
    result = server.client.pull(1)
    assert_same(result, {"attn.mask": mask, "w": f32(2)})
    assert {tensor.name: tensor.frozen for tensor in result.header.tensors} == {"attn.mask": True, "w": False}


def test_counters_keep_their_shape_and_type(average):
    def counters(value):
        return {str(shape): np.full(shape, value, np.int64) for shape in [(), (1,), (0,), (3, 0)]}

    assert_same(average(counters(0), Update(counters(10), 1), Update(counters(20), 3)), counters(18))


def test_integers_are_full_values_even_in_a_delta(average):
    result = average(
        {"w": f32(1), "steps": np.array(100)}, Update({"w": f32(1), "steps": np.array(107)}, delta=True)
    )
    assert_same(result, {"w": f32(2), "steps": np.array(107)})


def test_integer_ties_go_to_even(average):
    def model(*values):
        return {
            name: np.array(np.abs(values) if name[0] == "U" else values, dtype)
            for name, dtype in INTEGERS.items()
        }

    result = average(
        model(0, 0, 0, 0, 0), Update(model(0, 1, 2, -1, -2), 3), Update(model(1, 2, 3, -2, -3), 3)
    )
    assert_same(result, model(0, 2, 2, -2, -2))


@pytest.mark.parametrize("accumulate", ["f64", "f32"])
def test_equal_integers_come_back_exactly_at_any_weight(average, accumulate):
    model = {}
    for name, dtype in INTEGERS.items():
        info = np.iinfo(dtype)
        model[name] = np.array([info.min, info.min + 1, info.max - 1, info.max], dtype)
    updates = [Update(model, weight) for weight in (2.0**-32, 0.1, 1 / 3, 2.0**53, 2.0**53 - 1)]
    zeros = {name: np.zeros_like(array) for name, array in model.items()}
    assert_same(average(zeros, *updates, accumulate=accumulate), model)


def test_integers_beyond_the_precision_of_f64_are_averaged_exactly(average):
    def model(offset):
        return {
            "i": np.array([2**62 + offset, -(2**62) - offset]),
            "u": np.array([2**64 - 9 + offset], np.uint64),
        }

    assert_same(average(model(0), Update(model(1), 1), Update(model(5), 3)), model(4))


def test_booleans_follow_the_weighted_majority(average):
    def flags(*values):
        return {"flags": np.array(values, bool)}

    votes = [Update(flags(1, 0, 1, 0), 5), Update(flags(0, 1, 1, 0), 2), Update(flags(0, 1, 0, 1), 2)]
    assert_same(average(flags(0, 1, 0, 1), *votes), flags(1, 0, 1, 0))


def test_half_precision_does_not_overflow_on_the_way(average):
    large = {"w": np.array([60000], np.float16)}
    assert_same(average({"w": np.zeros(1, np.float16)}, Update(large, 10000), Update(large, 10000)), large)


@pytest.mark.parametrize("backend", ["auto", "blas", "simd", "reference"])
def test_equal_floats_come_back_exactly(average, backend):
    rng = np.random.default_rng(1)
    model = {}
    for dtype in FLOATS[1:]:
        info = ml_dtypes.finfo(dtype)
        extremes = np.array([info.max, info.min, info.smallest_subnormal, info.smallest_normal], dtype)
        model[dtype.name] = np.concatenate([extremes, rng.normal(size=999).astype(dtype)])
    updates = [Update(model, weight) for weight in (2.0**-32, 0.1, 1 / 3, 7, 6000, 1e9, 2.0**53)]
    zeros = {name: np.zeros_like(array) for name, array in model.items()}
    assert_same(average(zeros, *updates, kernel_backend=backend), model)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_the_mean_is_rounded_once(average, dtype):
    # Just above a tie. Rounding to f32 first would make it a tie, which then goes down to 1.
    step = float(ml_dtypes.finfo(dtype).eps)
    result = average({"w": np.zeros(37, dtype)}, Update({"w": np.full(37, 1 + step / 2 + 2.0**-40)}))
    assert_same(result, {"w": np.full(37, 1 + step, dtype)})


def test_the_mean_of_a_thousand_clients_is_within_one_ulp(average):
    rng = np.random.default_rng(2)
    values = rng.uniform(0.5, 1.5, (1000, 50)).astype(np.float32)
    weights = rng.integers(1, 10_000, 1000)
    updates = [Update({"w": row}, float(weight)) for row, weight in zip(values, weights, strict=True)]
    result = average({"w": np.zeros(50, np.float32)}, *updates, durability="round")
    exact = weights.astype(np.longdouble) @ values.astype(np.longdouble) / weights.sum()
    assert ulp_distance(result["w"], exact).max() <= 1
