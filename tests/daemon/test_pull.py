"""Downloads."""

import grpc
import numpy as np
import pytest
import xxhash

from tests.harness import DTYPES, Model, assert_same, f32, failure_of, read_download, save_model

MODEL = {"a": f32(1, 2), "b": f32(3), "c": f32(4, 5, 6)}


def test_every_type_is_served_widest_first_with_the_digest_of_its_bytes(daemon):
    model = {name: np.arange(3).astype(dtype) for name, dtype in sorted(DTYPES.items())}
    client = daemon(model).client
    client.push("a", {"F32": f32(7, 8, 9)})
    for version, expected in [(1, model | {"F32": f32(7, 8, 9)}), (0, model)]:
        pulled = client.pull(version)
        assert_same(pulled, expected)
        widths = [array.itemsize for array in pulled.values()]
        assert widths == sorted(widths, reverse=True)
        assert (pulled.version, pulled.header.run_id) == (version, client.status().run_id)
        assert pulled.header.digest == xxhash.xxh3_128_digest(pulled.payload)


def test_the_header_can_be_had_alone(daemon):
    client = daemon(MODEL).client
    assert read_download(client.start_pull(header_only=True)) == (client.pull().header, b"")


def test_the_initial_metadata_stays_with_the_model(daemon, tmp_path):
    metadata = {"format": "pt", "note": 'a "quoted" é\nand a second line'}
    save_model(tmp_path / "model.safetensors", MODEL, metadata)
    client = daemon(tmp_path / "model.safetensors").client
    client.push("a", MODEL)
    assert metadata.items() <= dict(client.pull(1).header.metadata).items()


def test_a_pull_waits_for_a_version_that_is_still_to_come(daemon):
    client = daemon(MODEL).client
    pulling = client.start_pull(2)
    assert next(pulling).heartbeat.open_round == 1
    for number in (1, 2, 3):
        client.push("a", {"b": f32(number)}, round=number)
    pulled = Model(*read_download(pulling))
    assert (pulled.version, pulled["b"].tolist()) == (2, [2])


def test_a_version_beyond_the_end_of_the_run_is_not_waited_for(daemon):
    client = daemon(MODEL, rounds=3).client
    assert failure_of(client.pull, 4) == (grpc.StatusCode.NOT_FOUND, "not_found")


def test_a_pull_can_choose_its_tensors(daemon):
    client = daemon(MODEL).client
    assert_same(client.pull(tensors=["c", "a"]), {"a": MODEL["a"], "c": MODEL["c"]})
    assert failure_of(client.pull, tensors=["a", "nowhere"])[1] == "unknown_tensor"


def test_chosen_tensors_come_with_the_digest_of_their_own_bytes(daemon):
    model = {
        name: np.arange(size, dtype=np.float32) for name, size in [("a", 5 << 20), ("b", 9), ("c", 70_001)]
    }
    client = daemon(model).client
    client.push("site", {"b": model["b"] + 1})
    for version in (0, 1):
        pulled = client.pull(version, tensors=["c", "a"])
        assert pulled.header.digest == xxhash.xxh3_128_digest(model["a"].tobytes() + model["c"].tobytes())


def test_a_pull_leaves_out_only_what_the_client_holds(daemon):
    client = daemon(MODEL).client
    client.push("a", {"a": f32(0, 0)}, round=1)
    client.push("a", {"b": f32(0)}, round=2)
    assert [sorted(client.pull(2, since_version=held)) for held in (0, 1, 2)] == [["a", "b"], ["b"], []]
    assert client.pull(1, since_version=2)["b"].tolist() == [3]


@pytest.mark.parametrize("fields", [{}, {"tensors": ["a", "c"]}])
def test_a_download_continues_from_any_offset(daemon, fields):
    client = daemon(MODEL).client
    whole = client.pull(0, **fields).payload
    for offset in range(len(whole) + 1):
        header, rest = read_download(client.start_pull(0, offset=offset, **fields))
        assert (header.payload_bytes, rest) == (len(whole), whole[offset:])
    for offset in (len(whole) + 1, 2**64 - 1):
        assert failure_of(client.pull, 0, offset=offset, **fields)[0] == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.threads
def test_a_slow_download_is_one_whole_version_even_if_that_is_pruned(daemon):
    size = 6_000_000  # more than the windows and buffers between the two ends can hold
    model = {"w": np.arange(size, dtype=np.float32)}
    client = daemon(model, keep_versions=1, durability="round").client
    pulling = client.start_pull()
    header = next(pulling)
    for number in (1, 2, 3):
        client.push("a", {"w": np.full(size, number, np.float32)}, round=number)
    assert client.pull(3)["w"][-1] == 3
    assert_same(Model(*read_download([header, *pulling])), model)


def test_a_header_over_the_message_limit_travels_both_ways(daemon):
    names = [f"{number:01000}" for number in range(4500)]
    client = daemon({name: f32(0) for name in names}).client
    update = {name: f32(number) for number, name in enumerate(names)}
    client.push("a", update, per_header=500)
    assert_same(client.pull(1), update)
