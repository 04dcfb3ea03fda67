"""Nested dicts, lists and tuples, and adapters that users write."""

import collections
import re
import types

import fedagg
import numpy as np
import pytest
from fedagg import _adapters

from tests.harness import ROOT, assert_same, f32

pytestmark = pytest.mark.filterwarnings("error")

Pair = collections.namedtuple("Pair", "weight bias")


def tree(value):
    return {"layers": [Pair(f32(value, value), None), (f32(value), {})], "by_id": {7: f32(value)}}


def read_only(*values):
    return np.broadcast_to(f32(*values), (len(values),))


def test_a_tree_is_averaged_under_the_names_of_its_paths(serve, connect):
    client = connect(serve(rounds=1, clients_per_round=2), names=["a", "b"])
    client.init(tree(1))
    for task, step in zip(client.rounds(), [2, 4], strict=True):
        own = tree(0)
        weight = own["layers"][0].weight
        task.load_into(own)
        weight += step
        task.push(own, weight=1)
    expected = {"layers.0.weight": f32(4, 4), "layers.1.0": f32(1), "by_id.7": f32(1)}
    assert_same(client.final_model(), expected)


def test_a_nested_dict_matches_the_same_dict_flattened():
    assert fedagg.fingerprint({"a": {"b.c": [f32(1)]}}) == fedagg.fingerprint({"a.b.c.0": f32(1)})


@pytest.mark.parametrize("numbers", [[1.0, 2.0], (1, 2), [[1.0], [2.0]], [np.float32(1)], []])
def test_a_list_of_numbers_is_one_tensor(numbers):
    assert fedagg.fingerprint({"w": numbers}) == fedagg.fingerprint({"w": np.array(numbers)})


def test_load_like_gives_the_same_structure_and_types_and_changes_nothing(serve, connect):
    model = connect(serve([{"w": f32(1, 2), "sizes": (3, 4)}, Pair(f32(5), 6.0)])).pull()
    old = (types.MappingProxyType({"w": np.zeros(2, np.float16), "sizes": (0, 0)}), Pair(f32(0), 0.0))
    first, second = new = model.load_like(old)
    assert [type(each) for each in (new, *new)] == [tuple, types.MappingProxyType, Pair]
    assert (first["w"].dtype, first["w"].tolist(), first["sizes"]) == (np.float16, [1, 2], (3, 4))
    assert (second.weight, second.bias, type(second.bias)) == (5, 6, float)
    assert not old[0]["w"].any()
    assert old[1] == (0, 0)


def test_what_is_immutable_is_replaced_in_its_container_or_else_refused(serve, connect):
    model = connect(serve([f32(1), (f32(2),)])).pull()
    first = f32(0)
    with pytest.raises(TypeError, match=r"tuple is immutable.*load_like"):
        model.load_into((first, (read_only(0),)))
    assert first == 0
    target = [first, (read_only(0),)]
    model.load_into(target)
    assert (first, target) == (1, [1, (2,)])


def test_load_like_gives_each_name_its_own_local_tensors(serve, connect):
    params = {"body": f32(0), "head": (f32(0),)}
    client = connect(serve(rounds=2, clients_per_round=2, local="head.*"), names=["1", "2"])
    client.init(params)
    for task in client.rounds():
        params = task.load_like(params)
        assert params["head"][0] == (task.round - 1) * int(task.name)
        params = {"body": params["body"] + 1, "head": (params["head"][0] + int(task.name),)}
        task.push(params, weight=1)
    assert client.final_model()["body"] == 2


def test_trees_without_clear_names_are_refused():
    loop, deep = [], f32(0)
    loop.append({"again": loop})
    for _ in range(100):
        deep = [deep]
    fedagg.fingerprint(deep)
    for bad, words in [
        ({"a.b": f32(0), "a": {"b": f32(0)}}, r"both be named 'a\.b'"),
        ({1: f32(0), "1": f32(0)}, "both be named '1'"),
        (loop, r"'0\.again' refers to a container that holds it"),
        ([deep], "more than 100 levels"),
    ]:
        with pytest.raises(ValueError, match=words):
            fedagg.fingerprint(bad)


def test_scaffold_corrects_a_tree_as_it_does_a_flat_dict(serve, connect):
    def in_place(scaffold, gradients):
        scaffold.correct(gradients)
        return gradients

    def run(correct):
        server = serve({"a.0": f32(0)}, rounds=3, clients_per_round=2, aggregator="scaffold")
        client, seen = connect(server, names=["1", "3"]), []
        for task in client.rounds():
            scaffold, weight = fedagg.Scaffold(task), task.model["a.0"]
            gradient = correct(scaffold, int(task.name) * (weight - 1))
            seen.append(gradient.item())
            scaffold.push({"a": [weight - gradient / 8]}, weight=1)
        return sorted(seen)

    def of_tuple(scaffold, gradient):
        frozen = types.MappingProxyType({"a": (read_only(*gradient),)})
        with pytest.raises(TypeError, match=r"immutable.*corrected"):
            scaffold.correct(frozen)
        return scaffold.corrected(frozen)["a"][0]

    flat = run(lambda scaffold, gradient: in_place(scaffold, {"a.0": gradient})["a.0"])
    assert {-1.75, -1.25} <= set(flat)  # in round 2, -0.75 and -2.25 are corrected by -1 and 1
    assert run(lambda scaffold, gradient: in_place(scaffold, {"a": (read_only(*gradient),)})["a"][0]) == flat
    assert run(of_tuple) == flat


def test_the_guides_adapter_works(serve, connect, monkeypatch):
    monkeypatch.setattr(_adapters, "_ADAPTERS", list(_adapters._ADAPTERS))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/frameworks.md").read_text(), re.DOTALL)
    guide = {"fedagg": fedagg, "np": np}
    exec(next(block for block in blocks if "register_adapter" in block), guide)
    first, second = guide["Centroids"](2, 3), guide["Centroids"](2, 3)
    client = connect(serve(first, rounds=1), "a")
    first.centres += 1
    first.radius = 2.5
    next(client.rounds()).push(first, weight=1)
    client.final_model().load_into(second)
    assert (second.centres.sum(), second.radius) == (6, 2.5)
    assert client.final_model().statistics == {"radius"}


def test_an_incomplete_adapter_is_explained(serve, connect):
    class Partial(fedagg.Adapter):
        def tensors(self):
            return {"w": 0.0}

    class ReadOnly(Partial):
        accepts = staticmethod(callable)

    with pytest.raises(TypeError, match="Partial must define accepts"):
        fedagg.register_adapter(Partial)
    with pytest.raises(TypeError, match=r"'w' cannot be written in place.*needs a load method"):
        connect(serve({"w": 1.0})).pull().load_into(ReadOnly(None))
