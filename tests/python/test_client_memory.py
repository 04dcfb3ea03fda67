"""The client's own memory: it is used again only once nothing refers to it, and holds no second model."""

import mmap

import numpy as np
import pytest

from tests.harness import BINARY

SIZE = 300_000


def filled(value):
    return {name: np.full(SIZE, value, np.float32) for name in "ab"}


def pulls(client, count):
    """Publishes versions whose values are their numbers, and pulls each."""
    for _ in range(count):
        version = client.status().version + 1
        client.push(filled(version), weight=1, round=version)
        yield client.pull(version)


def through_torch(model):
    import torch

    return torch.from_numpy(model["b"])[5:]


@pytest.mark.parametrize(
    "keep",
    [
        pytest.param(lambda model: model, id="model"),
        pytest.param(lambda model: model["b"], id="array"),
        pytest.param(lambda model: model["b"].reshape(3, -1).T[::2][1:], id="view"),
        pytest.param(lambda model: memoryview(model["b"])[5:], id="memoryview"),
        pytest.param(lambda model: np.frombuffer(model["b"].data, np.float32), id="frombuffer"),
        pytest.param(lambda model: np.from_dlpack(model["b"]), id="dlpack"),
        pytest.param(through_torch, id="torch", marks=pytest.mark.ml),
    ],
)
def test_what_the_user_kept_never_changes(serve, connect, keep):
    client = connect(serve(filled(0)), "a")
    kept = [keep(model) for model in pulls(client, 4)]
    assert [model["a"][0] for model in pulls(client, 3)] == [5, 6, 7]
    client.close()
    for version, each in enumerate(kept, 1):
        assert (np.asarray(each["b"] if hasattr(each, "version") else each) == version).all()


def test_memory_that_nothing_refers_to_is_used_again(serve, connect, monkeypatch):
    client, made, real = connect(serve(filled(0)), "a"), [], mmap.mmap
    monkeypatch.setattr(mmap, "mmap", lambda *given, **more: made.append(given) or real(*given, **more))
    assert [model["b"][-1] for model in pulls(client, 6)] == [1, 2, 3, 4, 5, 6]
    assert len(made) == 2  # the loop's variable holds one model while the next arrives


MEASURING = """
    import re, sys, fedagg, numpy as np
    def mebibytes(field):
        return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
    def start():
        open("/proc/self/clear_refs", "w").write("5")
        return mebibytes("VmRSS")
"""


def test_one_kept_tensor_does_not_keep_its_whole_model(serve, python):
    source = """
    client, before = fedagg.Client(sys.argv[1]), start()
    kept = [client.pull()["small"] for _ in range(20)]
    print(mebibytes("VmRSS") - before)
    """
    server = serve({"small": np.ones(20_000, np.float32), "large": np.ones(4 << 20, np.float32)})
    assert int(python(MEASURING + source, server.address).communicate()[0]) < 8 * 16


ROUNDS = """
    binary, library, layout, way = sys.argv[1:]
    shape = (1, 40 << 20)  # 160 MiB in one row of one tensor, which is more than is allowed
    values = np.ones(shape, np.float32) if layout == "plain" else np.ones((*shape, 2), np.float32)[..., 0]
    net = {"w": values}
    if library == "torch":
        import torch
        net = torch.nn.ParameterDict({"w": torch.from_numpy(values)})
    options = {"state_dir": {"state_dir": "site"}, "f16": {"compression": "f16"}}.get(way, {})
    evaluate = (lambda task: task.load_into(net) or (1, {})) if way == "evaluation" else None
    first = {"w": np.broadcast_to(np.float32(0), shape)}
    with (
        fedagg.Server(first, binary=binary, rounds=2, durability="round", keep_versions=2) as server,
        fedagg.Client(server.address, "a", **options) as client,
    ):
        before = start()
        for task in client.rounds(evaluate):
            task.load_into(net)
            values += 1
            task.push(net, weight=1)
        values[...] = 0
        client.final_model().load_into(net)
        print(mebibytes("VmHWM") - before, values.min(), values.max())
"""


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("numpy plain default", marks=pytest.mark.release),
        pytest.param("numpy strided evaluation", marks=pytest.mark.release),
        pytest.param("torch plain state_dir", marks=pytest.mark.ml),
        pytest.param("torch strided f16", marks=pytest.mark.ml),
    ],
)
def test_rounds_need_no_second_copy_of_the_model(python, tmp_path, case):
    extra, *ends = python(MEASURING + ROUNDS, BINARY, *case.split(), cwd=tmp_path).communicate()[0].split()
    assert ends == ["2.0", "2.0"]
    assert int(extra) < 128
