"""Dicts of other things than writable NumPy arrays, on the way in and on the way out."""

import json

import fedagg
import numpy as np
import pytest

from tests.harness import assert_same, f32

pytestmark = pytest.mark.filterwarnings("error")


class Variable:
    """Has the part of a Keras variable's interface that concerns its values."""

    def __init__(self, value):
        self.value, self.shape, self.dtype = value, value.shape, value.dtype.name

    def __array__(self, dtype=None, copy=None):
        return self.value.copy()

    def assign(self, value):
        self.value = value


def test_keras_variables_are_assigned_to_and_pushed(serve, connect):
    kernel = Variable(f32(0, 0))
    variables = {"dense/kernel": kernel}
    client = connect(serve({"dense/kernel": f32(1, 2)}, rounds=1), "a")
    task = next(client.rounds())
    task.load_into(variables)
    assert variables["dense/kernel"] is kernel
    kernel.value += 1
    assert task.model["dense/kernel"].tolist() == [1, 2]
    task.push(variables, weight=1)
    assert_same(client.final_model(), {"dense/kernel": f32(2, 3)})


def test_what_cannot_be_written_to_is_replaced(serve, connect):
    class Holder:
        shape = (2,)

    model = connect(serve({"w": f32(1, 2)})).pull()
    for slot in [np.broadcast_to(f32(0), (2,)), [0, 0], None]:
        target = {"w": slot}
        model.load_into(target)
        assert_same(target, model)
    with pytest.warns(UserWarning, match="cannot write into a Holder.*'w'"):
        model.load_into({"w": Holder()})


@pytest.mark.parametrize("slot", [np.array([0, 0]), np.array([True, True]), Variable(np.int32([0, 0]))])
def test_fractions_are_not_cut_off(serve, connect, slot):
    first = f32(0)
    with pytest.raises(fedagg.ModelMismatch, match=r"'w' is float32 in the model.*floating-point type"):
        connect(serve({"first": f32(1), "w": f32(0.5, 1.5)})).pull().load_into({"first": first, "w": slot})
    assert first == 0


def test_what_is_not_a_tensor_is_explained(serve, connect):
    client = connect(serve({"dense": f32(0)}), "a")
    calls = [client.init, lambda tensors: client.push(tensors, weight=1), fedagg.fingerprint, serve]
    for tensors, words, is_target in [
        ({"dense": [[1.0, 2.0], [3.0]]}, "'dense' is a list.*give each", True),
        ({0.5: f32(0)}, "key to be a str or an int, got 0.5", True),
        (object(), "expected a PyTorch module, a Keras 3 model.*got object.*register_adapter", True),
        ({"dense": "adam"}, "'dense' is a str.*a dict without it", False),
    ]:
        for call in [*calls, client.pull().load_into] if is_target else calls:
            with pytest.raises((TypeError, fedagg.ModelMismatch), match=words):
                call(tensors)


def test_strict_false_is_not_advised_for_tensors_under_other_names(serve, connect):
    model = connect(serve({"a.weight": f32(1), "b.weight": f32(2)})).pull()
    with pytest.raises(fedagg.ModelMismatch, match="same layers and parametrisations"):
        model.load_into({"a.weight": f32(0), "b.parametrizations.weight.original": f32(0)})
    with pytest.warns(UserWarning, match=r"skips 'b\.weight'.*extra prefix 'net\.'"):
        model.load_into({"a.weight": f32(0), "net.b.weight": f32(0)}, strict=False)


def test_a_push_does_not_wait_for_a_first_model(serve, connect):
    with pytest.raises(fedagg.Refused) as refused:
        connect(serve(), "a").push({"w": f32(1)}, weight=1)
    assert refused.value.reason == "no_model"


def test_a_model_from_numpy_claims_no_format(serve, connect, tmp_path):
    client = connect(serve(), "a")
    client.init({"w": f32(1)})
    client.pull().save(tmp_path / "model")
    data = (tmp_path / "model").read_bytes()
    assert "format" not in json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]


def test_a_model_is_saved_with_a_warning_under_another_formats_name(serve, connect, tmp_path):
    client = connect(serve(), "a")
    client.init({"w": f32(1)})
    with pytest.warns(UserWarning, match="safetensors, not as .npz"):
        client.pull().save(tmp_path / "model.npz")
    assert (tmp_path / "model.npz").read_bytes().endswith(f32(1).tobytes())
