"""Model files as people have them. NumPy and the safetensors package write them, and say what they hold."""

import gzip
import io
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy

from tests.harness import BF16, DTYPES, assert_same, f32, run_cli, save_model

INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
MODEL = {"a": f32(1, 2), "b": np.array(3), "c": f32(4, 5, 6)}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def bytes_of(save, *arguments, **arrays):
    file = io.BytesIO()
    save(file, *arguments, **arrays)
    return file.getvalue()


def zip_of(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def write_index(folder, weight_map):
    index = {
        "metadata": {"total_size": 28, "origin": "index"},
        "weight_map": weight_map,
    }
    (folder / INDEX).write_text(json.dumps(index, indent=2))


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "sharded"
    folder.mkdir()
    save_model(folder / FIRST, {"c": MODEL["c"]}, {"format": "pt"})
    save_model(folder / SECOND, {"a": MODEL["a"], "b": MODEL["b"]}, {"format": "pt"})
    write_index(folder, {"a": SECOND, "b": SECOND, "c": FIRST})
    (folder / "config.json").write_text("{}")
    return folder


def complaint_about(path):
    result = run_cli("plan", "--model", path)
    assert (result.returncode, result.stdout) == (1, "")
    assert str(path) in result.stderr
    return result.stderr


# A header of 123 bytes makes the file start with "{", of 60 with "<", and of 640 as a pickle does.
@pytest.mark.parametrize("length", [60, 123, 640])
def test_safetensors_with_any_padding(daemon, tmp_path, length):
    header = b'{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}'.ljust(length)
    content = struct.pack("<Q", length) + header + f32(1, 2).tobytes()
    (tmp_path / "model.pt").write_bytes(content)
    served = daemon(tmp_path / "model.pt").client.pull()
    assert_same(served, safetensors.numpy.load(content))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_of_every_type_and_order(daemon, tmp_path, save):
    values = np.random.default_rng(1).integers(0, 100, (7, 30, 41))
    expected, arrays = {}, {}
    for dtype in (dtype for dtype in DTYPES.values() if dtype != BF16):
        for style in ("<C", "<F", ">C", ">F"):
            name = f"é/{dtype}.{style}"
            expected[name] = values.astype(dtype)
            arrays[name] = values.astype(dtype.newbyteorder(style[0]), order=style[1])
    small = {"scalar": np.array(2.5), "empty": np.zeros((3, 0), order="F")}
    save(tmp_path / "model.npz", **arrays, **small)
    served = daemon(tmp_path / "model.npz").client.pull()
    assert_same(served, expected | small)


@pytest.mark.parametrize("shape", [(513, 1030), (2, 70_001), (70_001, 3), (5, 1, 700, 3, 130), (3,) * 12])
def test_fortran_order_across_tiles(daemon, tmp_path, shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    np.savez(tmp_path / "model.npz", w=np.asfortranarray(values))
    assert_same(daemon(tmp_path / "model.npz").client.pull(), {"w": values})


def test_an_npz_is_unpacked_in_memory_if_there_is_no_place_for_scratch_files(daemon, tmp_path):
    values = {"w": np.arange(5 << 20, dtype=np.float32)}
    np.savez(tmp_path / "update.npz", **values)
    server = daemon({"w": np.zeros_like(values["w"])})
    environment = os.environ | {"TMPDIR": str(tmp_path / "absent")}
    result = server.cli("push", tmp_path / "update.npz", "--name", "a", "--weight", 1, env=environment)
    assert result.returncode == 0, result.stderr
    assert_same(server.client.pull(1), values)


def test_zeros_that_compress_a_thousandfold_are_no_bomb(tmp_path):
    np.savez_compressed(tmp_path / "model.npz", w=np.zeros(1 << 23, np.float32))
    assert run_cli("plan", "--model", tmp_path / "model.npz").returncode == 0


def test_a_zip_bomb_is_refused(tmp_path):
    zeros = bytes_of(np.save, np.zeros(1 << 22, np.float32))
    (tmp_path / "bomb").write_bytes(zip_of({"w.npy": zeros}, zipfile.ZIP_BZIP2))
    assert "claims 16.0 MiB" in complaint_about(tmp_path / "bomb")


@pytest.mark.parametrize("name", ["", INDEX])
def test_shards_and_their_metadata(daemon, sharded, name):
    served = daemon(sharded / name).client.pull()
    assert_same(served, MODEL)
    assert served.header.metadata["format"] == "pt"
    assert served.header.metadata["origin"] == "index"


def test_an_index_that_was_saved_on_windows(daemon, sharded):
    (sharded / INDEX).write_text((sharded / INDEX).read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_same(daemon(sharded).client.pull(), MODEL)


@pytest.mark.parametrize("part", [b"{},", b"[0],", b'"\\"",'])
def test_json_that_would_take_gigabytes_is_not_parsed(tmp_path, part):
    text = b'{"a":[' + part * 8_000_000 + b"0]}"
    for content in (struct.pack("<Q", len(text)) + text, text):  # as a header, and as an index
        (tmp_path / "model").write_bytes(content)
        assert "more parts than a model needs" in complaint_about(tmp_path / "model")


def test_json_within_metadata_is_only_text(tmp_path):
    save_model(tmp_path / "model", MODEL, {str(key): '"' + "{" * 1_000_000 for key in range(4)})
    assert run_cli("plan", "--model", tmp_path / "model").returncode == 0


def test_a_cache_snapshot_made_of_links(daemon, sharded, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(sharded.iterdir())):
        file.rename(tmp_path / "blobs" / str(number))
        file.symlink_to(f"../blobs/{number}")
    assert_same(daemon(sharded).client.pull(), MODEL)


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_a_folder_with_one_file(daemon, tmp_path, name):
    save_model(tmp_path / name, MODEL)
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    assert_same(daemon(tmp_path).client.pull(), MODEL)


def test_push_takes_the_same_formats(daemon, sharded, tmp_path):
    np.savez(tmp_path / "update.npz", a=f32(3, 4))
    server = daemon(MODEL, clients_per_round=2)
    for path in (sharded, tmp_path / "update.npz"):
        result = server.cli("push", path, "--name", path.name, "--weight", 1)
        assert result.returncode == 0, result.stderr
    assert_same(server.client.pull(1), MODEL | {"a": f32(2, 3)})


NPY = bytes_of(np.save, f32(1, 2))
NPZ = bytes_of(np.savez, w=f32(1, 2))
SAFETENSORS = safetensors.numpy.save(MODEL)
TORCH_ZIP = zip_of({"model/data.pkl": pickle.dumps({}, 2), "model/data/0": b"1234"})

WRONG_FILES = {
    "empty": (b"", "it is empty"),
    "a few bytes": (SAFETENSORS[:5], "too short"),
    "cut header": (SAFETENSORS[:30], "cut short"),
    "cut data": (SAFETENSORS[:-1], "cut short"),
    "preallocated": (bytes(4096), "unfinished download"),
    "legacy pickle": (pickle.dumps({"w": [1.0]}, 2), "it is a pickle"),
    "new pickle": (pickle.dumps({"w": [1.0]}, 5), "it is a pickle"),
    "zipped pickle": (TORCH_ZIP, "safetensors.torch.save_file"),
    "lfs pointer": (LFS_POINTER, "git lfs pull"),
    "web page": (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "web page"),
    "json error": (b'{"error": "Entry not found"}', "no weight_map"),
    "cut index": (b'{"weight_map": {"a": "mod', "cut short"),
    "text": (b"Entry not found", "expected safetensors"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5"),
    "gguf": (b"GGUF\3\0\0\0" + bytes(100), "GGUF"),
    "gzip": (gzip.compress(SAFETENSORS, mtime=0), "gzip"),
    "other zip": (zip_of({"config.json": "{}"}), "with 'config.json' in it"),
    "lone npy": (NPY, "numpy.savez"),
    "cut npz": (NPZ[:-30], "cut short"),
    "npz without its last byte": (NPZ[:-1], "cut short"),
    "flipped npz": (NPZ.replace(f32(2).tobytes(), f32(3).tobytes()), "CRC"),
    "short member": (zip_of({"w.npy": NPY[:-1]}), "does not match its shape"),
    "long member": (zip_of({"w.npy": NPY + b"x"}), "does not match its shape"),
    "not an array": (zip_of({"w.npy": "just some words"}), "not a NumPy array"),
    "objects": (bytes_of(np.savez, w={"a": 1}), "array 'w': it holds Python objects"),
    "bfloat16": (bytes_of(np.savez, w=np.ones(2, BF16)), "use safetensors"),
    "complex": (bytes_of(np.savez, w=np.ones(2, np.complex64)), "type <c8"),
    "escape in a name": (zip_of({"\x1b[2J.npy": NPY}), "[2J"),
}


@pytest.mark.parametrize("kind", WRONG_FILES)
def test_a_wrong_file_is_named_for_what_it_is(kind, tmp_path):
    content, message = WRONG_FILES[kind]
    (tmp_path / "model.safetensors").write_bytes(content)
    complaint = complaint_about(tmp_path / "model.safetensors")
    assert message in complaint.replace(str(tmp_path), "")
    assert complaint.removesuffix("\n").isprintable()


def test_what_is_not_a_file(tmp_path):
    assert "no model.safetensors" in complaint_about(tmp_path)
    assert "No such file" in complaint_about(tmp_path / "absent")
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in complaint_about(tmp_path / "pipe")


def test_a_folder_with_the_wrong_files(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(TORCH_ZIP)
    assert "it is a pickle" in complaint_about(tmp_path)
    save_model(tmp_path / "one.safetensors", MODEL)
    save_model(tmp_path / "two.safetensors", MODEL)
    assert "several models" in complaint_about(tmp_path)


def test_an_incomplete_download_of_shards(sharded):
    (sharded / SECOND).write_bytes(LFS_POINTER)
    assert f"shard {SECOND}: it is a Git LFS pointer" in complaint_about(sharded)
    (sharded / SECOND).unlink()
    assert f"shard {SECOND} is missing" in complaint_about(sharded)
    (sharded / INDEX).unlink()
    assert "but no index" in complaint_about(sharded)


def test_shards_that_disagree_with_their_index(sharded):
    write_index(sharded, {"a": SECOND, "d": FIRST})
    assert f"tensor 'd' is not in shard {FIRST}" in complaint_about(sharded)
    save_model(sharded / FIRST, MODEL)
    assert "appears twice" in complaint_about(sharded)


def test_shards_must_be_inside_the_folder(sharded, tmp_path):
    save_model(tmp_path / "outside", MODEL)
    for name in ("../outside", "./../outside", str(tmp_path / "outside")):
        write_index(sharded, dict.fromkeys(MODEL, name))
        assert "not a file inside the model's folder" in complaint_about(sharded)
