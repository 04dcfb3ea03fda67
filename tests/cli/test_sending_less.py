"""push's compression. NumPy works out each payload, and the receipt's digest shows that it was sent."""

from fractions import Fraction

import numpy as np
import pytest
import xxhash

from tests.harness import (
    BF16,
    Update,
    assert_mean,
    assert_same,
    blocks,
    dense,
    f32,
    load_model,
    rows,
    save_model,
    sparse,
)

from .results import json_of, output_of

SHAPE = (20, 35)  # two blocks, and a short one


def noise(seed, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=SHAPE).astype(dtype)


def largest(delta, fraction):
    magnitudes = np.abs(delta.astype(np.float64)).ravel()
    count = min(max(1, round(Fraction(fraction) * delta.size)), np.count_nonzero(magnitudes))
    return np.sort(np.argsort(-magnitudes, kind="stable")[:count])


def top_k(delta, fraction, wire=None):
    indices = largest(delta, fraction)
    return sparse(indices, delta.ravel()[indices].astype(wire or delta.dtype), delta.shape)


def non_zero_rows(delta, wire):
    indices = np.flatnonzero(delta.any(axis=1))
    return rows(indices, delta[indices].astype(wire), delta.shape)


def quantize(delta, block, largest):
    """Each block's scale, each value's scale, and the steps."""
    flat = delta.ravel().astype(np.float64)
    scales = (np.maximum.reduceat(np.abs(flat), range(0, flat.size, block)) / largest).astype(np.float32)
    spread = np.repeat(scales, block)[: flat.size].astype(np.float64)
    steps = np.rint(flat / np.where(spread > 0, spread, 1))
    return scales, spread.reshape(delta.shape), steps.reshape(delta.shape)


def int8(delta):
    scales, _, steps = quantize(delta, 256, 127)
    return blocks(scales, steps, 256)


def int4(delta):
    scales, _, steps = quantize(delta, 128, 7)
    return blocks(scales, steps, 128, "I4")


def assert_sent(result, tensor):
    receipt = json_of(result)
    assert receipt["payload_bytes"] == len(tensor.payload)
    assert receipt["digest"] == xxhash.xxh3_128_hexdigest(tensor.payload)
    return receipt


WAYS = {
    "--top-k 0.07": lambda delta: top_k(delta, "0.07"),
    "--top-k 1e-9": lambda delta: top_k(delta, "1e-9"),
    "--top-k 0.9": lambda delta: top_k(delta, "0.9"),  # more than are not zero
    "--top-k 0.1 --wire bf16": lambda delta: top_k(delta, "0.1", BF16),
    "--sparse --wire f16": lambda delta: top_k(delta, 1, np.float16),
    "--rows": lambda delta: non_zero_rows(delta, np.float32),
    "--rows --wire f16": lambda delta: non_zero_rows(delta, np.float16),
    "--wire f16": lambda delta: dense(delta.astype(np.float16)),
    "--wire bf16": lambda delta: dense(delta.astype(BF16)),
    "--wire int8": int8,
    "--wire int4": int4,
}


def test_each_way_sends_the_right_bytes_and_they_mix_in_a_round(daemon, push):
    base = {"w": noise(0)}
    server = daemon(base, clients_per_round=len(WAYS))
    updates = []
    for number, (flags, reference) in enumerate(WAYS.items(), 1):
        delta = noise(number)
        delta[:8] = 0  # the whole first block
        delta[12, :-1] = delta[15] = -0.0
        result = push(
            server, f"site-{number}", {"w": delta}, "--delta", "--json", *flags.split(), weight=number
        )
        assert_sent(result, reference(delta))
        updates.append(Update({"w": reference(delta)}, number, delta=True))
    assert_mean(server.client.pull(1), base, updates)


def test_top_k_of_every_float_type_takes_the_first_of_equals(daemon, push):
    types = [np.dtype(np.float64), np.dtype(np.float32), np.dtype(np.float16), BF16]
    server = daemon({"w": noise(0)}, clients_per_round=len(types))
    for dtype in types:
        # Five neighbouring magnitudes, which differ in their last bits only.
        bits = np.dtype(f"u{dtype.itemsize}")
        nudges = np.random.default_rng(1).integers(0, 5, SHAPE).astype(bits)
        delta = (np.sign(noise(2)).astype(dtype).view(bits) + nudges).view(dtype)
        result = push(server, dtype.name, {"w": delta}, "--delta", "--top-k", 0.3, "--json")
        assert_sent(result, top_k(delta, "0.3"))


@pytest.mark.parametrize("flags", ["--top-k 0.5", "--rows", "--wire int8", "--wire int4", "--wire f16"])
def test_odd_tensors_and_poison(daemon, push, flags):
    base = {"scalar": np.array(1, np.float32), "empty": np.zeros((3, 0), np.float32), "steps": np.array(5)}
    server = daemon(base | {"w": np.zeros((2, 2), np.float32)})
    poisoned = {"w": f32(9, np.nan, 9, 9).reshape(2, 2)}
    refusal = json_of(push(server, "a", poisoned, "--delta", "--json", *flags.split()), 3)
    assert refusal["reason"] == "non_finite"

    delta = base | {"scalar": np.array(7 * 127, np.float32), "steps": np.array(7)}
    output_of(push(server, "a", delta, "--delta", *flags.split()))
    assert_same(server.client.pull(1, tensors=base), delta | {"scalar": np.array(1 + 7 * 127, np.float32)})


def test_full_weights_in_half_precision(daemon, push):
    server = daemon({"w": f32(5, 5)})
    too_large = push(server, "a", {"w": f32(1, 1e5)}, "--wire", "f16")
    assert output_of(too_large, 1) == ""
    assert "tensor 'w': 100000 at index 1 is too large for f16" in too_large.stderr
    output_of(push(server, "a", {"w": f32(0.1, 1e5)}, "--wire", "bf16"))
    assert_same(server.client.pull(1), {"w": f32(0.1, 1e5).astype(BF16).astype(np.float32)})


def test_a_base_turns_weights_into_a_delta_and_names_the_round(daemon, push, tmp_path):
    base, trained = noise(1), noise(2)
    server = daemon({"w": base})
    output_of(server.cli("pull", tmp_path / "base"))
    options = ["--base", tmp_path / "base", "--json"]
    assert_sent(push(server, "a", {"w": trained}, *options), dense(trained - base))
    assert_mean(server.client.pull(1), {"w": base}, [Update({"w": trained - base}, delta=True)])
    assert json_of(push(server, "b", {"w": trained}, *options), 3)["reason"] == "stale_round"

    for tensors, metadata, complaint in [
        ({"w": trained}, {"fedagg.version": "1"}, "was not trained from --base"),
        ({"w": trained.T}, None, "has shape [35, 20], but [20, 35] in the base"),
        ({"v": trained}, None, "has no tensor 'v'"),
    ]:
        result = push(server, "b", tensors, *options, metadata=metadata)
        assert output_of(result, 1) == ""
        assert complaint in result.stderr


def test_frozen_and_local_tensors_are_left_out(daemon, push, tmp_path):
    model = {"w": f32(1, 2), "mask": f32(0, -np.inf), "embed": f32(3), "bn.mean": f32(4), "bn.n": np.array(5)}
    server = daemon(model, freeze="embed", local="bn.*")
    save_model(tmp_path / "base", model)
    trained = model | {"w": f32(1, 7), "bn.mean": f32(9)}
    result = push(server, "a", trained, "--base", tmp_path / "base", "--sparse", "--json")
    assert_sent(result, sparse([1], f32(5), (2,)))
    assert_same(server.client.pull(1), model | {"w": f32(1, 7)})


# ---- Error feedback


def left_by_top_k(owed):
    unsent = owed.copy()
    unsent.ravel()[largest(owed, "0.1")] = 0
    return top_k(owed, "0.1"), unsent


def left_by_int8(owed):
    _, scales, steps = quantize(owed, 256, 127)
    return int8(owed), (owed - scales * steps).astype(np.float32)


def left_by_int4(owed):
    _, scales, steps = quantize(owed, 128, 7)
    return int4(owed), (owed - scales * steps).astype(np.float32)


def left_by_rows_of_bf16(owed):
    return non_zero_rows(owed, BF16), owed - owed.astype(BF16).astype(np.float32)


@pytest.mark.parametrize(
    ("flags", "reference"),
    [
        ("--top-k 0.1", left_by_top_k),
        ("--wire int8", left_by_int8),
        ("--wire int4", left_by_int4),
        ("--rows --wire bf16", left_by_rows_of_bf16),
    ],
)
def test_what_is_left_unsent_goes_into_the_next_round(daemon, push, tmp_path, flags, reference):
    server = daemon({"w": noise(0)}, rounds=3)
    options = ["--delta", "--json", "--residual", tmp_path / "residual", *flags.split()]
    unsent = 0
    for round_ in (1, 2, 3):
        delta = noise(round_)
        expected, unsent = reference(delta + unsent)
        for repeated in (False, True):
            receipt = assert_sent(push(server, "a", {"w": delta}, *options, "--round", round_), expected)
            assert (receipt["round"], receipt["repeated"]) == (round_, repeated)
        server.client.pull(round_)
    assert np.array_equal(load_model(tmp_path / "residual")["after/w"], unsent)


def test_a_residual_changes_only_with_an_update_that_counted(daemon, push, tmp_path):
    server = daemon({"u": f32(0, 0), "w": f32(0, 0)})
    residual = tmp_path / "residual"

    def send(round_, tensors, weight=1):
        options = ["--delta", "--top-k", 0.5, "--residual", residual, "--round", round_]
        return push(server, "a", tensors, *options, weight=weight)

    output_of(send(1, {"w": f32(1, np.nan)}), 3)
    assert not residual.exists()
    output_of(send(1, {"u": f32(3, 4), "w": f32(1, 2)}))
    saved = residual.read_bytes()
    assert "already_counted" in send(1, {"w": f32(5, 6)}).stderr
    output_of(send(2, {"w": f32(5, 6)}, weight=0))
    assert residual.read_bytes() == saved

    output_of(send(3, {"w": f32(0, 0)}))  # and "u" keeps what it is owed
    residual.write_bytes(saved)  # as if the command had been killed just after its receipt
    assert "Already accepted" in output_of(send(3, {"w": f32(0, 0)}))
    output_of(send(4, {"u": f32(0, 0), "w": f32(0, 0)}))
    assert_same(server.client.pull(4), {"u": f32(3, 4), "w": f32(1, 2)})


def test_a_residual_is_for_one_client_in_one_run(daemon, push, tmp_path):
    first, second = daemon({"w": f32(0, 0)}), daemon({"w": f32(0, 0)})

    def send(server, name, file, *options):
        return push(
            server, name, {"w": f32(1, 2)}, "--delta", "--top-k", 0.5, "--residual", tmp_path / file, *options
        )

    for version in (1, 2):
        output_of(send(first, "a", "residual"))
        first.client.pull(version)
    for result, complaint in [
        (send(first, "a", "residual", "--round", 1), "has moved on to round 2"),
        (send(first, "b", "residual"), "belongs to client 'a'"),
        (send(second, "a", "residual"), "it is from run"),
        (send(first, "a", "update"), "not a residual"),
        (send(first, "a", "nowhere/residual"), "cannot create"),
    ]:
        assert output_of(result, 1) == ""
        assert complaint in result.stderr
    assert (first.client.status().version, second.client.status().version) == (2, 0)
