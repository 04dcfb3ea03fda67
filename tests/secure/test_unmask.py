"""From masked words to the next version: the headers that are refused, and sums of any words at all."""

import json

import numpy as np
import pytest

from tests.harness import BF16, f32, push_messages, refusal_of, run_cli, save_model, sparse
from tests.harness.secure import SecureSite, outcomes, play

BACKENDS = pytest.mark.parametrize("backend", ["auto", "reference"])


class WordSite(SecureSite):
    """Masks the words that it is given, by tensor name, whatever they are."""

    def __init__(self, server, name, words):
        super().__init__(server, name)
        self.words = [words[tensor] for tensor in sorted(words)]

    def _mask(self, words, number):
        return super()._mask(self.words[number - 1] if number else words, number)


def wrapped(sums, word):
    return np.array([int(total) % 2 ** (8 * word().itemsize) for total in sums], word)


def sum_to(server, words):
    """Plays a round of three sites of weight 1, whose words add up to these, and gives the next version."""
    zeros = {name: np.zeros_like(values) for name, values in words.items()}
    sites = [WordSite(server, name, own) for name, own in zip("abc", [words, zeros, zeros], strict=True)]
    play(sites)
    assert outcomes(sites) == ["COUNTED"] * 3
    return server.client.pull(1)


@BACKENDS
@pytest.mark.parametrize("accumulate", ["f64", "f32"])
def test_every_word_of_every_tile_is_unmasked(secure, backend, accumulate):
    random = np.random.default_rng(1)
    sizes = {"c": 2 * 32768 + 5, "a": 32768, "d": 1, "b": 32768 + 3}
    model = {name: np.zeros(size, "f8" if name == "b" else "f4") for name, size in sizes.items()}
    steps = {name: random.integers(-(2**20), 2**20, size) for name, size in sizes.items()}
    words = {name: values.astype("u4") << 10 for name, values in steps.items()}
    words["b"] = steps["b"].astype("u8") << 42
    server = secure(model=model, threads=2, kernel_backend=backend, accumulate=accumulate)
    result = sum_to(server, words)
    for name, values in steps.items():
        assert np.array_equal(result[name], values * 8 / 2**20)


@BACKENDS
@pytest.mark.parametrize(("dtype", "word"), [("f4", np.uint32), ("f8", np.uint64)])
@pytest.mark.parametrize("is_private", [False, True])
def test_a_private_run_reflects_sums_that_are_out_of_range(secure, backend, dtype, word, is_private):
    eighth = 2 ** (8 * word().itemsize - 5)  # of the scale S, so it stands for 1 in the default range of 8
    sums = [0, 3, 8, 9, 15, 16, 17, 23, 24, 31]
    signed = [0, 3, 8, 9, 15, -16, -15, -9, -8, -1]
    reflected = [0, 3, 8, 7, 1, 0, -1, -7, -8, -1]
    privacy = {"clip_norm": 1, "dp_noise": 0.001, "dp_epsilon": 1e9, "dp_delta": 1e-5} if is_private else {}
    server = secure(model={"w": np.zeros(len(sums), dtype)}, kernel_backend=backend, **privacy)
    result = sum_to(server, {"w": wrapped([total * eighth for total in sums], word)})
    assert result["w"].tolist() == pytest.approx(reflected if is_private else signed, abs=0.01)


def test_wild_words_leave_every_type_within_its_range(secure):
    integers = ["i1", "u1", "i4", "u4", "i8", "u8"]
    model = {name: np.array([np.iinfo(name).max] * 2 + [5], name) for name in integers}
    model |= {name: np.array([np.finfo(name).max / 2] * 2 + [5], name) for name in ("f2", "f4", "f8")}
    model["bool"] = np.array([False, True, True])
    words = {name: wrapped([2**63 - 1, 2**63, 0], np.uint64) for name in model}
    words |= dict.fromkeys(["f2", "f4"], wrapped([2**31 - 1, 2**31, 0], np.uint32))
    result = sum_to(secure(model=model), words)
    for name in integers:
        assert result[name].tolist() == [np.iinfo(name).max, np.iinfo(name).min, 5]
    assert result["bool"].tolist() == [True, False, True]
    for name in ("f2", "f4", "f8"):
        up, down, same = result[name].tolist()
        assert (np.isfinite([up, down]).all(), up > model[name][0] > down, same) == (True, True, 5)


def test_a_masked_header_needs_the_words_of_exactly_the_tensors_that_train(secure):
    server = secure(model={"w": f32(0, 0), "n": np.int32([7]), "ice": f32(1)}, freeze="ice")
    good = {"w": np.zeros(2, "u4"), "n": np.zeros(1, "u8")}
    sites = [WordSite(server, name, good) for name in "abc"]
    play(sites, last="share")
    masked = sites[0].upload_messages()[0].header.masked
    for tensors, reason in [
        ({"w": good["w"]}, "incomplete"),
        (good | {"w": f32(0, 0)}, "type_mismatch"),
        (good | {"w": np.zeros(2, "u8")}, "type_mismatch"),
        (good | {"n": np.zeros(1, "u4")}, "type_mismatch"),
        (good | {"w": sparse([0], f32(1), (2,))}, "type_mismatch"),
        (good | {"w": np.zeros(3, "u4")}, "shape_mismatch"),
        (good | {"ice": np.zeros(1, "u4")}, "frozen_tensor"),
    ]:
        messages = push_messages("a", tensors, round=1, masked=masked)
        assert refusal_of(server.client.send, messages).reason == reason
    play(sites, "uploaded")
    assert outcomes(sites) == ["COUNTED"] * 3
    assert server.client.pull(1)["n"].tolist() == [7]


def test_the_plan_counts_words_and_messages(tmp_path):
    model = {
        "half": np.zeros(1000, BF16),
        "flag": np.zeros(10, bool),
        "bn.running_var": f32(1),
        "ice": f32(1),
    }
    save_model(tmp_path / "model", model)

    def plan(*flags):
        options = "--model", tmp_path / "model", "--clients-per-round=100", "--freeze=ice"
        return json.loads(run_cli("plan", "--json", *options, *flags).stdout)

    plain, secure = plan(), plan("--secure-aggregation")
    assert secure["payload_bytes"] == secure["disk"]["each_upload"] == 4000 + 80 + 8
    assert secure["disk"]["journal"] == 100 * 4088
    assert secure["memory"]["algorithm"] >= plain["memory"]["algorithm"] + 100 * 128 * (80 + 32)
    assert {tensor["name"]: tensor["kernel"] for tensor in secure["tensors"]} == {
        "half": "MaskedSum(u32, u32, dense)",
        "flag": "MaskedSum(u64, u64, dense)",
        "bn.running_var": "MaskedSum(u64, u64, dense)",
        "ice": None,
    }
