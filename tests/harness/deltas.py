"""Downloads under --download-compression, rebuilt as docs/reference/protocol.md says."""

import math

import numpy as np

from .client import read_download
from .reference import assert_same
from .stubs import pb
from .tensors import DTYPES


def add_delta(values, scales, codes, block):
    wide = np.float64 if values.dtype == np.float64 else np.float32
    change = np.repeat(scales, block)[: values.size] * codes.astype(np.float32)
    return (values.astype(wide) + change.reshape(values.shape)).astype(values.dtype)


def rebuild(held, header, payload):
    """The arrays that a download makes of those held."""
    arrays, offset = dict(held), 0

    def take(dtype, count):
        nonlocal offset
        array = np.frombuffer(payload, dtype, count, offset)
        offset += array.nbytes
        return array

    for tensor in header.tensors:
        count = math.prod(tensor.shape)
        if tensor.tied_to:
            arrays[tensor.name] = arrays[tensor.tied_to]
        elif tensor.layout == pb.DENSE:
            arrays[tensor.name] = take(DTYPES[pb.DType.Name(tensor.dtype)], count).reshape(tensor.shape)
        else:
            for _ in range(header.deltas):
                scales, codes = take("<f4", -(-count // tensor.block)), take("i1", count)
                arrays[tensor.name] = add_delta(arrays[tensor.name], scales, codes, tensor.block)
    assert offset == len(payload) == header.payload_bytes
    return arrays


def catch_up(client, held, version, **fields):
    """Checks that a site which holds that Model rebuilds `version` exactly. Gives the download's header."""
    whole = client.pull(version)
    fields = {"delta_base": held.version, "since_version": held.version} | fields
    header, payload = read_download(client.start_pull(version, **fields))
    assert_same(rebuild(held, header, payload), whole)
    assert header.deltas in (0, version - held.version)
    assert fields.get("takes_roles") or header.digest == whole.header.digest
    return header
