"""Models whose means are exact: a crowd sends multiples 1 and 3 of a pattern in equal numbers, and gets 2."""

import json
import struct

import numpy as np

from tests.harness import DTYPES, assert_same, load_model

from .crowd import Crowd


def patterned(values, multiple, tensors=1):
    pattern = np.resize(np.arange(1, 252, dtype=np.float32) * multiple, values)
    return {f"layers.{number}.weight": part for number, part in enumerate(np.array_split(pattern, tensors))}


def crowd_for(server, values, tensors=1, **options):
    return Crowd(server, patterned(values, 1, tensors), patterned(values, 3, tensors), **options)


def assert_published(server, values, tensors=1, version=1):
    list(server.client.start_pull(version, header_only=True, timeout=600))
    assert_same(load_model(server.model_path(version)), patterned(values, 2, tensors))


def write_zeros(path, dtype, elements):
    """A safetensors file with a hole for its data."""
    header, end, width = {}, 0, DTYPES[dtype].itemsize
    for name, count in elements.items():
        header[name] = {"dtype": dtype, "shape": [count], "data_offsets": [end, end + count * width]}
        end += count * width
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return path
