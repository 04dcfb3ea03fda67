"""LoRA of mixed ranks, against NumPy's SVD of the full products."""

import json

import fedagg
import numpy as np
import pytest

from tests.harness import BF16, Daemon, blocks, eventually, f32, refusal_of, run_cli, save_model
from tests.scale.gauges import peak_memory

A, B = "layer.lora_A.weight", "layer.lora_B.weight"


def pair(rng, rank, inputs=6, outputs=5, names=(A, B), dtype=np.float32):
    shapes = (rank, inputs), (outputs, rank)
    return {name: rng.normal(size=shape).astype(dtype) for name, shape in zip(names, shapes, strict=True)}


def matrices(tensors, names=(A, B)):
    return (np.float64(tensors[name]).reshape(len(tensors[name]), -1) for name in names)


def product(tensors, names=(A, B)):
    a, b = matrices(tensors, names)
    return b @ a


def reference(updates, weights, rank, names=(A, B)):
    """The best approximation of the mean at that rank, and all the singular values of the mean."""
    mean = np.average([product(update, names) for update in updates], axis=0, weights=weights)
    u, values, vt = np.linalg.svd(mean, full_matrices=False)
    return u[:, :rank] * values[:rank] @ vt[:rank], values


def push_all(server, updates, weights=None, order=None):
    for site in range(len(updates)) if order is None else order:
        server.client.push(f"site-{site}", updates[site], 1 if weights is None else weights[site])


def row_length(matrix):
    return np.sqrt(np.mean(np.sum(matrix**2, axis=1)))


def test_the_products_are_averaged_and_not_the_factors(daemon):
    server = daemon({A: np.eye(2), B: np.zeros((2, 2))}, aggregator="lora", clients_per_round=2)
    push_all(server, [{A: np.eye(2)[[site]], B: np.eye(2)[:, [site]]} for site in (0, 1)])
    np.testing.assert_allclose(product(server.client.pull(1)), np.eye(2) / 2, atol=1e-15)
    assert server.client.pull().header.lora
    assert server.client.wait("site-0").task.lora


@pytest.mark.parametrize("backend", [pytest.param("auto", marks=pytest.mark.threads), "reference"])
def test_rounds_of_mixed_ranks_and_types_agree_with_the_svd(daemon, backend):
    rng = np.random.default_rng(1)
    embedding = ("words.lora_embedding_A", "words.lora_embedding_B")
    convolution = ("conv.lora_A.weight", "conv.lora_B.weight")
    wide = ("wide.lora_A", "wide.lora_B")  # B takes more than one read
    sizes = {(A, B): (70, 50), embedding: (90, 11), convolution: (27, 10), wide: (9, 9001)}
    others = ["layer.lora_magnitude_vector", "layer.lora_B.bias", "head"]

    def adapter(rank, dtype):
        tensors = {name: rng.normal(size=50).astype(dtype) for name in others}
        for names, (inputs, outputs) in sizes.items():
            tensors |= pair(rng, rank if names != wide else max(rank - 1, 1), inputs, outputs, names, dtype)
        tensors[convolution[0]] = tensors[convolution[0]].reshape(rank, 3, 3, 3)
        tensors[convolution[1]] = tensors[convolution[1]].reshape(10, rank, 1, 1)
        return tensors

    first = adapter(8, np.float64)
    options = {"kernel_backend": backend, "threads": 3, "max_weight": 60}
    server = daemon(first, aggregator="lora", clients_per_round=5, **options)
    for version in (1, 2):
        updates = list(map(adapter, [8, 1, 4, 8, 3], [np.float32, BF16, np.float16, np.float64, np.float32]))
        weights = np.array([100, 3, 0.5, 20, 50])
        push_all(server, updates, weights)
        weights = np.minimum(weights, 60)
        model, lost, whole = server.client.pull(version), 0, 0
        for names in sizes:
            rank = len(first[names[0]])
            best, values = reference(updates, weights, rank, names)
            np.testing.assert_allclose(product(model, names), best, rtol=0, atol=1e-11)
            lost, whole = lost + np.sum(values[rank:] ** 2), whole + np.sum(values**2)

            (a, b), (first_a, first_b) = matrices(model, names), matrices(first, names)
            basis, other, began = (b.T, a, first_b.T) if names == embedding else (a, b.T, first_a)
            length = row_length(began)
            np.testing.assert_allclose(basis @ basis.T / length**2, np.eye(rank), atol=1e-12)
            np.testing.assert_allclose(np.linalg.norm(other, axis=1) * length, values[:rank], rtol=1e-12)
            assert np.array_equal(basis.max(axis=1), np.abs(basis).max(axis=1))
        for name in others:
            mean = np.average([np.float64(update[name]) for update in updates], axis=0, weights=weights)
            np.testing.assert_allclose(model[name], mean, atol=1e-14)
        error = np.sqrt(lost / whole)
        assert server.client.history().round[-1].truncation_error == pytest.approx(error, rel=1e-12)
    with fedagg.Client(server.address, "reader") as client:
        assert client.history().rounds[-1].truncation_error == pytest.approx(error, rel=1e-12)
    assert f"(truncation error {error:.2%})" in server.cli("history").stdout
    eventually(lambda: f"truncation error {error:.2%}" in server.log)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_where_the_mean_has_a_lower_rank_a_keeps_rows_that_can_learn(daemon, backend):
    rng = np.random.default_rng(2)
    zero, narrow = ("zero.lora_A", "zero.lora_B"), ("narrow.lora_A", "narrow.lora_B")
    first = pair(rng, 4, dtype=np.float64) | pair(rng, 4, 3, 2, narrow, np.float64)
    first |= {zero[0]: np.zeros((4, 6)), zero[1]: np.zeros((5, 4))}
    server = daemon(first, aggregator="lora", clients_per_round=3, kernel_backend=backend)
    for version, scale in enumerate([1, 0, 1e300, 1e-300], start=1):
        update = pair(rng, 1) | pair(rng, 1, names=zero) | pair(rng, 1, 3, 2, narrow)
        update = {
            name: np.float64(np.sign(x) if scale > 1 else x) * min(scale, 1e200) for name, x in update.items()
        }
        push_all(server, [update] * 3)
        model = server.client.pull(version)
        for names in (A, B), zero, narrow:
            a, b = matrices(model, names)
            length = row_length(first[names[0]]) or 1
            np.testing.assert_allclose(np.linalg.norm(a, axis=1), length, rtol=1e-12)
            assert np.linalg.matrix_rank(a) == min(a.shape)
            assert np.isfinite(b).all()
            assert not b[:, 1:].any()
            if scale <= 1:
                np.testing.assert_allclose(b @ a, product(update, names), atol=1e-13)
        assert server.client.history().round[-1].truncation_error < 1e-14


@pytest.mark.parametrize(("dtype", "accumulate"), [(BF16, "f64"), (np.float16, "f32")])
def test_narrow_factors_are_rounded_once_and_carry_nothing_over(daemon, dtype, accumulate):
    rng = np.random.default_rng(3)
    first = {A: np.eye(3, 40).astype(dtype), B: np.zeros((30, 3), dtype)}
    server = daemon(first, aggregator="lora", clients_per_round=2, accumulate=accumulate)
    for version in (1, 2):
        length = row_length(np.float64(server.client.pull()[A]))
        updates = [pair(rng, rank, 40, 30) for rank in (2, 3)]
        push_all(server, updates)
        rows = np.linalg.svd(reference(updates, [1, 1], 3)[0])[2][:3]
        assert np.array_equal(np.abs(server.client.pull(version)[A]), np.abs(rows * length).astype(dtype))


def test_order_threads_and_a_kill_do_not_change_the_bits(daemon):
    rng = np.random.default_rng(4)

    def adapter(rank):
        return pair(rng, rank, 40, 30, dtype=np.float64) | pair(rng, rank, names=("lora_A", "lora_B"))

    first, updates = adapter(4), list(map(adapter, [1, 4, 2, 3]))
    steady = daemon(first, aggregator="lora", clients_per_round=4, threads=1)
    push_all(steady, updates)
    killed = daemon(first, aggregator="lora", clients_per_round=4, threads=2)
    push_all(killed, updates, order=[2, 0, 3])
    killed.kill()
    assert run_cli("verify", killed.state_dir).returncode == 0
    killed.restart()
    push_all(killed, updates, order=[1])
    assert killed.client.pull(1).payload == steady.client.pull(1).payload


def test_abstentions_and_rollbacks_report_no_truncation(daemon):
    rng = np.random.default_rng(5)
    server = daemon(pair(rng, 2), aggregator="lora", clients_per_round=2)
    update = pair(rng, 1)
    push_all(server, [update, pair(rng, 2)], [1, 0])
    np.testing.assert_allclose(product(server.client.pull(1)), product(update), atol=1e-6)
    push_all(server, [{}, pair(rng, 1)], [0, 0])
    assert server.client.pull(2).payload == server.client.pull(1).payload
    assert server.cli("rollback", "--to", "0").returncode == 0
    server.client.pull(3)
    assert [each.HasField("truncation_error") for each in server.client.history().round] == [
        True,
        False,
        False,
    ]


def test_an_update_that_does_not_fit_is_refused_by_name(daemon):
    rng = np.random.default_rng(6)
    server = daemon(pair(rng, 4) | {"head": np.zeros(16, np.float32)}, aggregator="lora", clients_per_round=1)
    good = pair(rng, 2) | {"head": blocks([0.5], np.arange(16), 16)}
    packed = blocks([1, 1], np.ones((4, 6)), 16)
    for tensors, options, reason, tensor, words in [
        (good | pair(rng, 5), {}, "shape_mismatch", A, "has rank 5, but this run takes ranks from 1 to"),
        (good | pair(rng, 0), {}, "shape_mismatch", A, "has rank 0"),
        (good | {B: pair(rng, 3)[B]}, {}, "shape_mismatch", B, f"has rank 3, but '{A}' has rank 2"),
        (good | pair(rng, 2, inputs=7), {}, "shape_mismatch", A, "expected shape"),
        ({name: good[name] for name in (A, "head")}, {}, "incomplete", B, "is missing"),
        (good, {"delta": True}, "type_mismatch", A, "needs their plain values"),
        (good | pair(rng, 4) | {A: packed}, {}, "type_mismatch", A, "turn compression off"),
        (good | {B: np.full((5, 2), np.nan, np.float32)}, {}, "non_finite", B, ""),
    ]:
        refusal = refusal_of(server.client.push, "site", tensors, **options)
        assert (refusal.reason, refusal.tensor) == (reason, tensor)
        assert words in refusal.message
    server.client.push("site", good)
    assert server.client.pull(1)["head"].tolist() == (np.arange(16) / 2).tolist()


def ones(*shape):
    return np.ones(shape, np.float32)


GOOD = {A: ones(4, 6), B: ones(5, 4)}


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ({"w": f32(0)}, {}, "the model has none"),
        (GOOD | {"w": f32(0)}, {"freeze": "*lora*"}, "the model has none"),
        (
            GOOD | {"x.lora_B": ones(5, 4)},
            {},
            "'x.lora_B' is half of a LoRA pair: the model has no 'x.lora_A'",
        ),
        (GOOD | {B: ones(5, 2)}, {}, "are not a LoRA pair"),
        (GOOD | {B: ones(5, 4, 3, 3)}, {}, "are not a LoRA pair"),
        (GOOD | {"lora_A.bias": ones(4, 6), "lora_B.bias": ones(5)}, {}, "are not a LoRA pair"),
        (GOOD | {"lora_A.bias": ones(4), "lora_B.bias": ones(5)}, {}, "must be a matrix of floats"),
        (GOOD | {"layer.lora_E": ones(4, 1)}, {}, "'layer.lora_E' looks like a factor of a kind"),
        (GOOD | {"delora_A": ones(4, 6), "delora_B": ones(5, 4)}, {}, "looks like a factor of a kind"),
        (GOOD, {"freeze": A}, f"'{A}' is frozen or local"),
        (GOOD, {"local": B}, f"'{B}' is frozen or local"),
        (GOOD, {"clients_per_round": 1025}, "rank of 4, --clients-per-round can be at most 1024"),
        (GOOD, {"optimizer": "adam"}, "cannot be combined with --optimizer"),
        (GOOD, {"clip_norm": 1}, "cannot be combined with --clip-norm"),
        (GOOD, {"mode": "async"}, "--mode async cannot be combined with --aggregator lora"),
        (GOOD, {"reproducible": True}, "--reproducible cannot be combined with --aggregator lora"),
        (
            GOOD,
            {"secure_aggregation": True},
            "--secure-aggregation cannot be combined with --aggregator lora",
        ),
        (GOOD, {"dp_noise": 1, "clip_norm": 1}, "--dp-noise cannot be combined with --aggregator lora"),
    ],
)
def test_what_cannot_work_is_refused_at_start(tmp_path, model, options, reason):
    server = Daemon(tmp_path, model, aggregator="lora", clients_per_round=3)
    result = run_cli(*server.arguments(**options))
    assert result.returncode != 0
    assert reason in result.stderr


def test_a_model_from_a_client_is_checked_and_may_share_only_whole_pairs(daemon):
    server = daemon(None, aggregator="lora", clients_per_round=1)
    rng = np.random.default_rng(7)
    first, update = pair(rng, 4), pair(rng, 2)
    with fedagg.Client(server.address, "site") as client:
        with pytest.raises(fedagg.Error, match="the model has none"):
            client.init({"w": f32(0)})
        with pytest.raises(fedagg.Error, match="in one pair only"):
            client.init(first | {"other.lora_A": first[A], "other.lora_B": ones(5, 4)})
        client.init(first | {"other.lora_A": first[A], "other.lora_B": first[B]})
    server.client.push("site", update | {"other.lora_A": update[A], "other.lora_B": update[B]})
    published = product(server.client.pull(1), ("other.lora_A", "other.lora_B"))
    np.testing.assert_allclose(published, product(update), atol=1e-6)
    grown = run_cli("adjust", "--server", server.address, "--clients-per-round", "1025")
    assert "can be at most 1024" in grown.stderr


def peft_folder(folder, r, lora_alpha, **config):
    folder.mkdir()
    save_model(folder / "adapter_model.safetensors", {A: ones(r, 6), B: ones(5, r)})
    (folder / "adapter_config.json").write_text(json.dumps({"r": r, "lora_alpha": lora_alpha} | config))
    return folder


def test_the_command_line_pushes_a_peft_folder_only_at_the_runs_scale(daemon, tmp_path):
    def push(path):
        return server.cli("push", path, "--name", "site", "--weight", 1)

    def start(name, model):
        assert server.cli("run", "start", name, "--model", model, "--aggregator", "lora").returncode == 0

    server = daemon(GOOD, aggregator="lora", clients_per_round=1, rounds=1)
    steep, even = peft_folder(tmp_path / "steep", 2, 8), peft_folder(tmp_path / "even", 1, 2, use_rslora=True)
    uneven = peft_folder(tmp_path / "uneven", 4, 8, alpha_pattern={"layer": 1})
    assert "began from bare tensors" in push(steep).stderr
    server.client.push("site", GOOD)
    server.client.pull(1)

    start("uneven", uneven)
    assert "may have other scales" in push(even).stderr
    assert push(uneven).returncode == 0
    server.client.pull(1)

    start("even", peft_folder(tmp_path / "first", 4, 8))
    for path in steep, steep / "adapter_model.safetensors":
        assert "its scale (alpha / r) is 4, and the run's is 2" in push(path).stderr
    assert "may have other scales" in push(uneven).stderr
    assert push(even).returncode == 0
    np.testing.assert_allclose(product(server.client.pull(1)), ones(5, 6), atol=1e-6)


def test_a_later_run_can_change_to_this_rule(daemon, tmp_path):
    server = daemon(GOOD, clients_per_round=1, rounds=1)
    assert not server.client.wait("site").task.lora
    server.client.push("site", GOOD)
    assert not server.client.pull(1).header.lora
    save_model(tmp_path / "adapter.safetensors", GOOD)
    server.cli("run", "start", "next", "--model", tmp_path / "adapter.safetensors", "--aggregator", "lora")
    assert server.client.wait("site").task.lora


@pytest.mark.release
def test_memory_stays_within_the_plan_when_the_round_does_not(daemon):
    rng = np.random.default_rng(8)
    layer = pair(rng, 4, 2048, 2048)
    model = {f"{number}.{name}": x.copy() for number in range(128) for name, x in layer.items()}
    options = {"aggregator": "lora", "clients_per_round": 24, "memory_limit": "160MiB", "threads": 2}
    server = daemon(model, durability="round", **options)
    push_all(server, [model] * 24)
    last = server.client.pull(1)
    np.testing.assert_allclose(last[f"127.{B}"][:9] @ last[f"127.{A}"], layer[B][:9] @ layer[A], atol=1e-4)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    plan = json.loads(run_cli("plan", "--json", "--model", server.options["model"], *flags).stdout)
    assert peak_memory(server) <= plan["memory"]["total"] <= 160 << 20 < 24 * len(last.payload)
