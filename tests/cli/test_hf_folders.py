"""Hugging Face folders, in and out. The command and the Python package must write the same.
tests/ml/test_hf_folders.py loads such folders with the real libraries."""

import base64
import json
import math
import random
import resource
import warnings
import zlib
from pathlib import Path

import fedagg
import numpy as np
import pytest

from tests.harness import assert_same, f32, load_model, run_cli, save_model
from tests.python.relay import DOWN, Relay

from .results import metadata_of, output_of

MODEL = {"a": f32(1, 2), "b": f32(3, 4), "none": f32(), "c": f32(5, 6)}
CONFIG = {"hf.file.config.json": '{"model_type": "gpt2"}'}
FILES = {
    "config.json": b'{"model_type": "gpt2", "limit": Infinity, "eps": 1e-05}\n',
    "tokenizer_config.json": b'{"model_max_length": 1000000000000000019884624838656}',
    "spiece.model": random.Random(0).randbytes(900_000),  # it takes three parts
    "merges.txt": b"",
}


def make_folder(folder, files=FILES):
    folder.mkdir()
    save_model(folder / "model.safetensors", MODEL)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


def other_files(folder):
    return {name: content for name, content in contents(folder).items() if not name.startswith("model")}


def packed(name, content):
    return {
        f"hf.packed.{name}.0": base64.b64encode(zlib.compress(content)).decode(),
        "hf.tokenizer": "packed",
    }


def by_command(server, folder, size=None):
    result = server.cli("pull", folder, "--format", "hf", *(["--max-shard-size", size] if size else []))
    if result.returncode:
        raise fedagg.Error(result.stderr)
    return result.stderr


def by_python(server, folder, size=None):
    with fedagg.Client(server.address, "reader") as client, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        client.pull().save_pretrained(folder, max_shard_size=size or "5GB")
    return " ".join(str(warning.message) for warning in said)


@pytest.fixture(params=[by_command, by_python])
def save(request):
    return request.param


@pytest.fixture
def serve(daemon, tmp_path):
    def start(metadata, model=MODEL, **options):
        save_model(tmp_path / "first", model, metadata)
        return daemon(tmp_path / "first", **options)

    return start


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_cache_snapshot_keeps_its_files_across_a_round_and_a_restart(daemon, save, tmp_path, out):
    blobs = make_folder(tmp_path / "blobs", FILES | {"modeling.py": b"pass", "training_args.bin": b"\x80"})
    (snapshot := tmp_path / "snapshot").mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(Path("..", "blobs", blob.name))
    server = daemon(snapshot)
    server.client.push("a", {"b": f32(7, 8)})
    header = server.client.pull(1).header
    assert header.ByteSize() < 1000, "a site's download has no tokenizer"
    (blobs / "spiece.model").unlink()
    server.restart()

    assert save(server, out) == ""
    assert other_files(out) == FILES
    assert_same(load_model(out / "model.safetensors"), MODEL | {"b": f32(7, 8)})
    metadata = metadata_of(out / "model.safetensors")
    assert metadata == {"format": "pt", "fedagg.run": header.run_id, "fedagg.version": "1"}


@pytest.mark.parametrize("source", ["folder", "pulled file", "saved file", "Model"])
def test_the_next_run_has_the_files_too(daemon, tmp_path, out, source):
    server, start = daemon(make_folder(tmp_path / "in")), tmp_path / "start"
    with fedagg.Admin(server.address) as admin:
        model = admin.pull()
        admin.stop_run()
        if source == "Model":
            admin.start_run("next", model)
        else:
            if source == "saved file":
                model.save(start)
            else:
                output_of(server.cli("pull", start, *(["--format", "hf"] if source == "folder" else [])))
            output_of(server.cli("run", "start", "next", "--model", start))
    by_command(server, out)
    assert metadata_of(out / "model.safetensors")["fedagg.run"] != model.run_id
    assert other_files(out) == FILES


@pytest.mark.parametrize("by", ["deltas", "--since"])
def test_a_file_that_is_pulled_again_keeps_the_tokenizer_without_fetching_it(daemon, tmp_path, by):
    options = {"download_compression": "int8"} if by == "deltas" else {}
    server, file = daemon(make_folder(tmp_path / "in"), **options), tmp_path / "pulled"
    output_of(server.cli("pull", file))
    first = metadata_of(file)
    server.client.push("a", {"b": f32(7, 8)})
    with Relay(server.address) as link:
        since = ["--since", file] if by == "--since" else []
        output_of(run_cli("pull", file, "--version", 1, "--server", link.address, *since))
        assert link.bytes[DOWN] < 10_000
    assert metadata_of(file) == first | {"fedagg.version": "1"}


def test_only_a_tasks_model_lacks_the_tokenizer(daemon, tmp_path, out):
    server = daemon(make_folder(tmp_path / "in"), rounds=1)
    with fedagg.Client(server.address, "a") as client:
        for task in client.rounds():
            with pytest.warns(UserWarning, match="lacks the tokenizer"):
                task.model.save_pretrained(out)
            task.push({"b": f32(7, 8)}, weight=1)
        output_of(server.cli("run", "start", "next"))
        client.final_model().save_pretrained(out)
        with pytest.raises(fedagg.Error, match="only the tensors that were asked for"):
            client.pull(1, tensors=["a"]).save_pretrained(out)
    assert other_files(out) == FILES


def test_earlier_weights_go_and_other_files_stay(serve, save, out):
    server = serve(CONFIG)
    out.mkdir()
    mine = {"notes.txt": b"mine", "model-best.safetensors": b"mine too"}
    for name, content in mine.items():
        (out / name).write_bytes(content)
    for size, count in [(None, 1), (8, 3), (16, 2), (None, 1)]:
        save(server, out, size)
        shards = [f"model-{i:05}-of-{count:05}.safetensors" for i in range(1, count + 1)]
        weights = [*shards, "model.safetensors.index.json"] if count > 1 else ["model.safetensors"]
        assert sorted(contents(out)) == sorted([*mine, *weights, "config.json"])
        if count > 1:
            loaded = {shard: load_model(out / shard) for shard in shards}
            index = json.loads((out / weights[-1]).read_text())
            assert index["metadata"] == {"total_size": 24}
            assert_same({name: loaded[shard][name] for name, shard in index["weight_map"].items()}, MODEL)
    assert contents(out).items() >= mine.items()


def test_names_are_data_and_links_are_replaced(serve, save, tmp_path, out):
    names = ["../escaped.json", "..\\escaped.json", f"{tmp_path}/escaped.json", "modeling.py", "CON", "a.bin"]
    metadata = dict(CONFIG)
    for name in names:
        metadata |= {f"hf.file.{name}": "{}", f"hf.packed.{name}.0": packed("x", b"{}")["hf.packed.x.0"]}
    (victim := tmp_path / "victim").write_text("untouched")
    out.mkdir()
    for name in ("config.json", "model.safetensors"):
        (out / name).symlink_to(victim)
    save(serve(metadata), out)
    assert sorted(contents(out)) == ["config.json", "model.safetensors"]
    assert victim.read_text() == "untouched"
    assert not list(tmp_path.rglob("*escaped*"))


KEPT = {
    "limit": math.inf,
    "label2id": {"token": 0, 'a "quoted": {label},': 1},
    "base_model_name_or_path": "distilbert/distilgpt2",
    "attn_implementation": "eager",
}
UNSAFE = {
    "auto_map": {"AutoModel": "someone/repo--modeling.Model", "AutoTokenizer": ["a.B", None]},
    "_name_or_path": "/home/ann/model",
    **KEPT,
    "hf_token": "hf_secret",
    "tokenizer_file": "C:\\Users\\ann\\tokenizer.json",
    "inner": {"custom_pipelines": {}, "size": 3, "vision_path": "../ann", "parent_library": "os"},
    "_attn_implementation_internal": "someone/kernel",
    "transformers_weights": "adapter_model.bin",
}


@pytest.mark.parametrize("source", ["folder", "client"])
def test_code_paths_and_tokens_are_left_out(daemon, serve, save, tmp_path, out, source):
    text = json.dumps(UNSAFE, indent=2).replace("auto_map", "auto\\u005fmap")
    if source == "folder":
        files = dict.fromkeys(["config.json", "tokenizer_config.json"], text.encode())
        server = daemon(make_folder(tmp_path / "in", files))
        assert "does not keep custom code" in server.log
        assert json.loads(metadata_of(server.model_path(0))["hf.file.config.json"]) == KEPT | {
            "inner": {"size": 3}
        }
    else:
        server = serve({"hf.file.config.json": text} | packed("tokenizer_config.json", text.encode()))
    assert "custom code" in save(server, out)
    for name in ("config.json", "tokenizer_config.json"):
        assert json.loads((out / name).read_text()) == KEPT | {"inner": {"size": 3}}


@pytest.mark.parametrize("fault", ["link", "not JSON"])
def test_a_file_that_cannot_be_kept_is_named(daemon, save, tmp_path, out, fault):
    folder = make_folder(tmp_path / "in")
    if fault == "link":
        (tmp_path / "secret").write_text("private")
        (folder / "vocab.txt").symlink_to(tmp_path / "secret")
    else:
        (folder / "special_tokens_map.json").write_text('{"cut": "sho')
    server = daemon(folder)
    assert "does not keep the tokenizer" in server.log
    assert "the tokenizer" in save(server, out)
    assert list(other_files(out)) == ["config.json"]


FAILURES = {
    "no config.json or adapter_config.json": {},
    "config.json": {"hf.file.config.json": '{"auto_map" "auto_map": 1, : {}}'},
    "vocab.txt.*damaged": CONFIG | {"hf.packed.vocab.txt.0": "eJwr", "hf.tokenizer": "packed"},
    "vocab.txt.*over the limit": CONFIG,
    "which is a folder": CONFIG | {"hf.file.generation_config.json": "{}"},
    "holds a peft adapter": CONFIG,
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failure_leaves_the_earlier_result(serve, save, out, message):
    make_folder(out)
    (out / "generation_config.json").mkdir()
    if "adapter" in message:
        (out / "adapter_config.json").write_text("{}")
    bomb = packed("vocab.txt", bytes(65 << 20)) if "limit" in message else {}
    server, before = serve(FAILURES[message] | bomb), contents(out)
    with pytest.raises(fedagg.Error, match=message):
        save(server, out, 8)
    assert contents(out) == before


def test_a_pull_that_a_signal_ends_leaves_the_earlier_result(serve, out):
    server = serve(CONFIG, MODEL | {"large": np.zeros(100_000, np.uint8)})
    before = contents(make_folder(out))

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    result = server.cli("pull", out, "--format", "hf", "--max-shard-size", 8, preexec_fn=limit_files)
    assert result.returncode != 0
    assert contents(out) == before


def test_python_undoes_its_moves_if_one_fails(serve, out, monkeypatch):
    """As on Windows, when another program has a file open."""
    server, before, replace = serve(CONFIG), contents(make_folder(out)), Path.replace

    def failing(source, target):
        if target == out / "model.safetensors.index.json":
            raise PermissionError("in use")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(PermissionError):
        by_python(server, out, 8)
    assert contents(out) == before


def test_tied_names_get_a_copy_unless_transformers_ties_them(serve, save, out):
    roles = json.dumps({"tied": {"copied": "a", "head": "c"}})
    save(serve(CONFIG | {"fedagg.roles": roles, "hf.tied": '["head", "b"]'}, aggregator="scaffold"), out, 8)
    index = json.loads((out / "model.safetensors.index.json").read_text())["weight_map"]
    found = {name: load_model(out / shard)[name] for name, shard in index.items()}
    assert_same(found, MODEL | {"copied": MODEL["a"]})


def test_local_tensors_are_never_saved_in_silence(daemon, serve, save, out):
    server = daemon(None, local="b")
    with fedagg.Client(server.address, "a") as client:
        client.init(MODEL, CONFIG)
        with pytest.raises(fedagg.Error, match="'b' is local"):
            client.pull().save_pretrained(out)
    with pytest.raises(fedagg.Error, match="'b' is local"):
        save(server, out)
    assert not out.exists()
    assert "first values" in save(serve(CONFIG, local="b"), out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "hf", "--tensor", "a"], "takes no --since or --tensor"),
        (["--max-shard-size", "1GB"], "needs --format hf"),
        (["--format", "hf"], "needs the name of a folder"),
    ],
)
def test_bad_usage(out, options, message):
    out.write_text("a file")
    result = run_cli("pull", out, *options)
    assert result.returncode != 0
    assert message in result.stderr
