"""NumPy tensors as they come, and models as they come back."""

import tracemalloc

import fedagg
import numpy as np
import pytest
import xxhash

from tests.harness import BF16, DTYPES, assert_same, f32, load_model


def test_every_type_and_shape_comes_back_bit_for_bit(serve, connect):
    values = np.random.default_rng(1).uniform(0, 100, 6)
    shapes = [(), (1,), (0,), (2, 0, 3), (2, 3)]
    update = {
        f"{name} {shape}": values[: int(np.prod(shape))].reshape(shape).astype(dtype)
        for name, dtype in DTYPES.items()
        for shape in shapes
    }
    client = connect(serve({name: np.zeros_like(array) for name, array in update.items()}), "a")
    client.push(update, weight=1)
    assert_same(client.pull(1), update)


def test_strides_and_byte_order_make_no_difference(serve, connect):
    grid = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    large = np.arange(2_200_002, dtype=np.float32)  # so that it is read in several slabs
    update = {
        "big-endian": grid.astype(">f4"),
        "big-endian integers": grid.astype(">i8"),
        "fortran": np.asfortranarray(grid),
        "reversed": grid[::-1, :, ::-2],
        "broadcast": np.broadcast_to(f32(1, 2), (3, 2)),
        "unaligned": np.frombuffer(b"\0" + grid.tobytes(), np.float32, offset=1),
        "bf16 transposed": grid.astype(BF16).T,
        "long rows": large.reshape(-1, 2).T,
        "many rows": large.astype(">f4").reshape(2, -1).T,
        "scalar": np.float32(2.5),
        "list": [1.5, 2.5],
    }
    arrays = {name: np.asarray(value) for name, value in update.items()}
    expected = {name: np.array(array, array.dtype.newbyteorder("=")) for name, array in arrays.items()}
    client = connect(serve({name: np.zeros_like(array) for name, array in expected.items()}), "a")
    client.push(update, weight=1)
    assert_same(client.pull(1), expected)


def test_the_widest_types_go_first_and_the_receipt_has_their_digest(serve, connect):
    update = {"flag": np.array([True]), "half": np.float16([1, 2]), "wide": np.float64([3])}
    receipt = connect(serve(update), "a").push(update, weight=2)
    payload = b"".join(update[name].tobytes() for name in ["wide", "half", "flag"])
    assert (receipt.digest, receipt.payload_bytes) == (xxhash.xxh3_128_digest(payload), 13)
    assert (receipt.accepted, receipt.round, receipt.position, receipt.weight) == (True, 1, 1, 2)
    assert receipt.cost.bytes["in"] > 13


def test_thousands_of_tensors_and_long_metadata_span_header_messages(serve, connect):
    model = {f"{'layer.' * 60}{i}": f32(i, 0) for i in range(3500)}  # a header of over 1 MiB
    metadata = {f"key {i}": "é" * 20_000 for i in range(3)}
    client = connect(serve(), "a")
    assert client.init(model, metadata)
    update = {name: array + 1 for name, array in model.items()}
    client.push(update, weight=1)
    pulled = client.pull(1)
    assert_same(pulled, update)
    assert pulled.metadata == metadata


@pytest.mark.parametrize(("compression", "tensors"), [(None, 0.5), ("bf16", 0.5), ("int8", 2.5)])
def test_a_push_holds_a_bounded_amount_of_memory(serve, connect, compression, tensors):
    tensor = np.ones((2048, 4096), ">f4").T
    update = dict.fromkeys("abc", tensor)
    model = {name: np.zeros(tensor.shape, np.float16) for name in update}
    task = next(connect(serve(model, durability="round"), "a").rounds())
    tracemalloc.start()
    try:
        assert task.push(update, weight=1, compression=compression).accepted
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < tensors * tensor.nbytes


def test_sparse_entries_and_rows_are_deltas(serve, connect):
    client = connect(serve({"flat": np.ones((2, 2)), "rows": np.ones((3, 2)), "none": f32(1)}), "a")
    update = {
        "flat": fedagg.Sparse([3, 0], f32(5, 7), (2, 2)),
        "rows": fedagg.Sparse(np.uint8([2]), [[1.0, 2.0]], (3, 2)),
        "none": fedagg.Sparse([], [], [1]),
    }
    client.push(update, weight=1)
    assert {name: array.tolist() for name, array in client.pull(1).items()} == {
        "flat": [[8, 1], [1, 6]],
        "rows": [[1, 1], [1, 1], [2, 3]],
        "none": [1],
    }


@pytest.mark.parametrize("index", [-1, 2, 2**32])
def test_an_index_out_of_range_does_not_wrap_around(serve, connect, index):
    with pytest.raises(fedagg.Refused) as refused:
        connect(serve({"w": f32(0, 0)}), "a").push({"w": fedagg.Sparse([index], f32(1), [2])}, weight=1)
    assert refused.value.reason == "bad_index"


@pytest.mark.parametrize(
    ("indices", "values", "words"),
    [([0.5], [1], "integers"), ([[0, 1]], [1], "ravel_multi_index"), ([0], [[1, 2, 3]], r"shape \[1, 2\]")],
)
def test_a_sparse_tensor_that_makes_no_sense_says_why(indices, values, words):
    with pytest.raises(ValueError, match=words):
        fedagg.Sparse(indices, values, (2, 2))


def test_what_cannot_travel_is_named(serve, connect):
    client = connect(serve({"w": f32(0)}), "a")
    with pytest.raises(TypeError, match="'w' has the type complex128"):
        client.push({"w": np.array([1j])}, weight=1)
    with pytest.raises(TypeError, match="expected a PyTorch module"):
        client.push(f32(1), weight=1)
    assert client.status().version == 0


def test_a_saved_model_is_a_safetensors_file_that_knows_its_round(daemon, connect, tmp_path):
    model = {"byte": np.uint8([1]), "w": np.array([1.5], BF16), "n": np.array(7), "empty": f32()}
    server = daemon(model)
    connect(server).pull().save(tmp_path / "saved.safetensors")
    assert_same(load_model(tmp_path / "saved.safetensors"), model)
    server.client.push("b", model)
    late = server.cli("push", tmp_path / "saved.safetensors", "--name", "a", "--weight", 1)
    assert "round 1 has closed" in late.stderr


def test_load_into_fills_a_dict_in_place_or_says_what_differs(serve, connect):
    model = connect(serve({"fc.weight": f32(1, 2), "fc.bias": f32(3)})).pull()
    weight = np.zeros(2)
    for target, words in [
        ({"fc.weight": weight}, "the target lacks 'fc.bias'; pass strict=False"),
        (
            {"fc.weight": weight, "fc.bias": f32(0, 0)},
            r"'fc.bias' has the shape \[1\] in the model, but \[2\]",
        ),
        ({"fc.weight": weight, "fc.biass": f32(0)}, "is 'fc.biass' meant to be 'fc.bias'"),
        ({"net.fc.weight": weight, "net.fc.bias": f32(0)}, "extra prefix 'net.'"),
    ]:
        with pytest.raises(fedagg.ModelMismatch, match=words):
            model.load_into(target)
    with pytest.raises(fedagg.ModelMismatch, match="no name matches"):
        model.load_into({"other": weight}, strict=False)
    assert weight.tolist() == [0, 0]

    model.load_into({"fc.weight": weight, "other": f32(0)}, strict=False)
    assert weight.tolist() == [1, 2]
    empty = {}
    model.load_into(empty)
    assert_same(empty, model)
