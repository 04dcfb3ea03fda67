"""Sending less, and what error feedback carries forward."""

import fedagg
import numpy as np
import pytest
from fedagg._blocks import INT4

from tests.harness import BF16, assert_same, f32
from tests.harness.tensors import Packed, unpack_blocks

ONE_OF_FOUR = fedagg.TopK(0.25)


def step(task, *delta):
    return task.push({"w": task.model["w"] + f32(*delta)}, weight=1)


@pytest.mark.parametrize(("compression", "dtype"), [("f16", np.float16), ("bf16", BF16)])
def test_floats_travel_narrow_and_integers_as_they_are(serve, connect, compression, dtype):
    update = {"w": np.random.default_rng(3).standard_normal(100, np.float32), "n": np.array(100_001)}
    client = connect(serve(update), "a", compression=compression)
    assert client.push(update, weight=1).payload_bytes == 208
    assert_same(client.pull(1), update | {"w": update["w"].astype(dtype).astype(np.float32)})


def test_a_value_beyond_f16_is_named_and_leaves_no_trace(serve, connect):
    client = connect(serve({"w": f32(0)}), "a")
    with pytest.raises(ValueError, match="'w' has a value too large for float16"):
        client.push({"w": f32(1e6)}, weight=1, compression="f16")
    assert client.push({"w": f32(1e6)}, weight=1, compression="bf16").round == 1


@pytest.mark.parametrize("delta", [False, True])
def test_top_k_sends_the_largest_changes(serve, connect, delta):
    size = 2_500_000  # several slabs
    change = np.random.default_rng(4).permutation(size).astype(np.float32) * np.resize(f32(1, -1), size)
    client = connect(serve({"w": np.ones(size, np.float32)}), "a", compression=fedagg.TopK(0.01))
    receipt = client.push({"w": change + (not delta)}, weight=1, delta=delta)
    assert receipt.payload_bytes == change.nbytes // 50
    assert np.array_equal(client.pull(1)["w"], 1 + np.where(np.abs(change) >= 2_475_000, change, 0))


def test_int8_is_within_half_a_step_and_the_rest_follows(serve, connect):
    change = np.random.default_rng(5).uniform(-1, 1, 1000).astype(np.float32)
    change[:256] *= 1000
    change[512:768] = 0
    half_step = np.repeat([1000, 1, 0, 1], 256)[:1000] / 254
    tasks = connect(serve({"w": np.zeros_like(change)}), "a", compression="int8").rounds()
    assert step(next(tasks), *change).payload_bytes == 1000 + 4 * 4
    task = next(tasks)
    assert np.all(np.abs(task.model["w"] - change) <= half_step)
    step(task, 0)
    assert np.all(np.abs(next(tasks).model["w"] - change) <= half_step / 200)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_int4_sends_the_nearest_step_at_every_length(serve, connect, dtype):
    random = np.random.default_rng(6)
    sizes = [1, 2, 127, 128, 129, 65_536, 140_001]
    change = {f"w{size}": random.normal(size=size).astype(dtype) for size in sizes}
    client = connect(serve({name: 0 * values for name, values in change.items()}), "a", compression="int4")
    receipt = client.push(change, weight=1, delta=True)
    assert receipt.payload_bytes == sum(-(-size // 2) + 4 * -(-size // 128) for size in sizes)
    model = client.pull(1)
    for name, values in change.items():
        for first in range(0, len(values), 128):
            block = values[first : first + 128]
            scale = np.float32(np.abs(block).max() / 7)
            assert np.array_equal(model[name][first : first + 128], np.rint(block / scale) * scale)


def changes(rounds):
    """None exceeds 1, so int4's residual is at most (1 + the last residual) / 14, and never above 1 / 13."""
    random = np.random.default_rng(7)
    steady = np.resize([1, 0.01, -0.003, 0.07], 128)  # rounding alone would never send the small ones
    for _ in range(rounds):
        spiky = np.clip(random.standard_cauchy(129) / 100, -1, 1)
        yield np.concatenate([steady, random.uniform(-1, 1, 128), spiky])


def test_the_model_keeps_up_with_a_site_that_sends_int4(serve, connect):
    total = np.zeros(385)
    client = connect(serve({"w": total}, durability="round"), "a", compression="int4")
    for change, task in zip(changes(30), client.rounds(), strict=False):
        assert np.abs(task.model["w"] - total).max() <= 1.00001 / 13
        total = total + change
        task.push({"w": change}, weight=1, delta=True)


def test_the_residual_of_int4_stays_bounded_for_thousands_of_rounds():
    residual, behind = np.zeros(385, np.float32), np.zeros(385)
    for change in changes(2000):
        residual += change
        scales, packed = INT4.take(residual)
        sent = Packed({"dtype": "I4", "shape": [385], "block": 128}, scales.tobytes() + packed.tobytes())
        behind += change - np.multiply(*unpack_blocks(sent))
        assert np.abs(behind).max() <= 1 / 13 + 2000 * 2**-23


@pytest.mark.parametrize("compression", ["int8", "int4"])
def test_blocks_of_extreme_values(serve, connect, compression):
    client = connect(serve({"w": f32(0, 0, 0)}), "a", compression=compression)
    for poison in np.nan, -np.inf:
        with pytest.raises(fedagg.Refused, match="finite"):
            client.push({"w": f32(1, poison, 0)}, weight=1, delta=True)
    least = np.finfo(np.float32).smallest_subnormal
    for version, peak in enumerate([1, 10, 180], 1):  # their scales round to 0, or to far too little
        client.push({"w": f32(peak, -peak, 0) * least}, weight=1, delta=True)
        up, down, _ = client.pull(version)["w"] / least
        assert 0 <= up == -down <= 200


def test_what_was_left_unsent_arrives_in_later_rounds(serve, connect):
    client = connect(serve({"w": f32(0, 0, 0, 0)}, rounds=4), "a", compression=ONE_OF_FOUR)
    seen = []
    for task in client.rounds():
        seen.append(task.model["w"].tolist())
        step(task, *([1, -4, 3, 2] if task.round == 1 else [0]))
    assert seen == [[0, 0, 0, 0], [0, -4, 0, 0], [0, -4, 3, 0], [0, -4, 3, 2]]
    assert client.final_model()["w"].tolist() == [1, -4, 3, 2]


def test_only_an_update_that_counts_changes_the_residual(serve, connect):
    server = serve({"w": f32(0, 0, 0, 0)})
    tasks = connect(server, "a", compression=ONE_OF_FOUR).rounds()

    task = next(tasks)
    with pytest.raises(fedagg.Refused):
        step(task, 50, 50, 50, np.nan)
    step(task, 4, 3, 0, 0)
    assert step(task, 4, 3, 0, 0).repeated
    with pytest.warns(fedagg.UpdateWarning, match="different update"):
        step(task, 60, 60, 60, 60)

    task = next(tasks)
    connect(server, "b").push({}, weight=0)
    with pytest.warns(fedagg.UpdateWarning, match="has closed"):
        step(task, 70, 70, 70, 70)
    next(tasks).push({"w": f32(80, 80, 80, 80)}, weight=0)

    for _ in range(2):
        step(next(tasks), 0)
    assert next(tasks).model["w"].tolist() == [4, 3, 0, 0]


def test_each_name_has_its_own_residual(serve, connect):
    client = connect(
        serve({"w": f32(0, 0, 0, 0)}, clients_per_round=2), names=["a", "b"], compression=ONE_OF_FOUR
    )
    for round, deltas in enumerate([([8, 2, 0, 0], [8, 0, 4, 0]), ([0] * 4, [0] * 4)], 1):
        for name, delta in zip("ab", deltas, strict=True):
            client.push({"w": f32(*delta)}, weight=1, round=round, delta=True, name=name)
    assert client.pull(2)["w"].tolist() == [8, 1, 2, 0]


def test_statistics_and_counters_are_sent_exactly(serve, connect):
    update = {"bn.running_var": f32(0.001, 3, 4, 5), "bn.num_batches_tracked": np.array(3), "empty": f32()}
    client = connect(serve({name: np.ones_like(array) for name, array in update.items()}), "a")
    client.push(update, weight=1, compression=ONE_OF_FOUR)
    assert_same(client.pull(1), update)


def test_an_unknown_compression_lists_the_known_ones():
    with pytest.raises(ValueError, match='"int8", "int4" or TopK'):
        fedagg.Client("127.0.0.1:0", compression="topk")
    with pytest.raises(ValueError, match="at most 1"):
        fedagg.TopK(10)
