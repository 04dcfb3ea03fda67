"""Usage: seeds.py FOLDER

Writes the first inputs of each fuzz target to FOLDER/TARGET/. The comment that opens fuzz_TARGET.c gives
their form. An input that once showed a fault is kept here as `finding-...`. This uses only the standard
library, so that the C tests need no virtualenv.
"""

import base64
import hashlib
import io
import json
import math
import shutil
import struct
import sys
import zipfile
from pathlib import Path

F64, F32, F16, BF16, I64, I32, I16, I8, U64, U32, U16, U8, BOOL, EXACT, BINNED = range(1, 16)
I4 = 16
DENSE, SPARSE, ROWS, BLOCKS, SUM = range(5)
F6_E2M3, C64 = 25, 28
SITES = [F64, F32] * 3 + [BINNED] * 3  # what each one sums floats in

# The model of support/site.c, in the daemon's order: each tensor's type, shape, and a valid element.
MODEL = {
    "f64": (F64, [4], struct.pack("<d", 1e280)),
    "i64": (I64, [], struct.pack("<q", -(2**63))),
    "u64": (U64, [2], struct.pack("<Q", 2**64 - 1)),
    "c64": (C64, [3], b"\0"),
    "f32": (F32, [5, 7], struct.pack("<f", 1e20)),
    "mask": (F32, [3], struct.pack("<3f", math.inf, 1, -math.inf)),
    "local": (F32, [2], struct.pack("<f", math.nan)),
    "i32": (I32, [3], struct.pack("<i", 2**31 - 1)),
    "f16": (F16, [40], struct.pack("<e", 65504)),
    "bf16": (BF16, [3, 6], b"\x80\x3f"),
    "wide": (F16, [2, 32773], struct.pack("<e", -2)),
    "i8": (I8, [9], b"\x80"),
    "bool": (BOOL, [3], b"\1"),
    "f6": (F6_E2M3, [2, 6], b"\0"),
    "empty": (F32, [0, 3], b""),
}

# From `fedagg keygen site-a`, whose private key was thrown away.
REQUEST = """\
MIHLMHMCAQAwETEPMA0GA1UEAwwGc2l0ZS1hMFkwEwYHKoZIzj0CAQYIKoZIzj0D
AQcDQgAE3xU3+yFvj5+fOo6KdosXFKJAIzuhptP0b7Idi/W0bvbMbxE+YaptqHJh
krbFweyixE4HwyapF/fjjoBwMK5XJKAAMAoGCCqGSM49BAMCA0gAMEUCIQCtTIQU
gBEs3sGa65tRjKwbggk57FNweuWgTyWVA1wkhwIgGw9R/e7ASLGfOiF3qXOpzJPn
TDB6WRSdjzw+jORgdAY="""


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One protobuf field, or one for each item of a list."""
    match value:
        case list():
            return b"".join(field(number, item) for item in value)
        case int():
            return varint(number << 3) + varint(value)
        case float():
            return varint(number << 3 | 1) + struct.pack("<d", value)
        case str():
            return field(number, value.encode())
    return varint(number << 3 | 2) + varint(len(value)) + value


def message(*values):
    """Fields 1, 2, 3 and so on, but for those that are None."""
    return b"".join(field(number, value) for number, value in enumerate(values, 1) if value is not None)


def blobs(*bodies):
    return b"".join(struct.pack("<H", len(body)) + body for body in bodies)


def tensor(name, dtype=None, layout=DENSE, index_dtype=0, entries=0, block=0):
    return message(name, dtype or MODEL[name][0], MODEL[name][1], layout, index_dtype, entries, block)


def push_header(*tensors, weight=3.0, delta=False, clients=0):
    header = message("site", None, 1, None, weight, delta, message("loss", 0.5), list(tensors))
    return header + (field(120, message(clients, message("loss", 1.0))) if clients else b"")


def update(payload, *tensors, **options):
    return b"\4" + blobs(push_header(*tensors, **options), payload)


def one_sum(dtype, whole):
    """A whole number as a sum. Level 32 counts it in units of 2^-21, in the middle bin."""
    if dtype == BINNED:
        return struct.pack("<2qQ", 0, whole << 21, 1 << 63 | 32 << 57)
    if dtype == EXACT:
        return (whole << 84).to_bytes(32, "little", signed=True)
    return struct.pack("<f" if dtype == F32 else "<d", whole)


def partial_sums(floats):
    """Of two clients, with a weight of 3 between them."""
    integers = BINNED if floats == BINNED else F64
    for name, dtype, deltas, whole, entries in [
        ("f16", floats, 1, -900, 40),
        ("f64", floats, 0, 7, 4),
        ("f32", floats, 3, 0, 0),
        ("i8", integers, 0, -384, 9),
        ("bool", integers, 0, 2, 3),
        ("i64", EXACT, 0, -3 * 2**63, 1),
        ("u64", EXACT, 0, 3 * (2**64 - 1), 2),
    ]:
        totals = struct.pack("<ddQ", 3, deltas, 2) + one_sum(EXACT, 3) + one_sum(BINNED, 3)
        payload = totals + one_sum(BINNED, deltas) + one_sum(dtype, whole) * entries
        yield update(payload, tensor(name, dtype, SUM, entries=entries), clients=2)


def update_seeds():
    for name, (_, _, element) in MODEL.items():
        yield (
            f"dense-{name}",
            b"\0" + update(element, tensor(name)) + update(element, tensor(name), weight=0.5),
        )
    yield "wide-rows", b"\0" + update(b"\0" * 4, tensor("wide", None, ROWS, I32, 1))
    masked = push_header(tensor("f64", U64), tensor("i8", U64), tensor("f16", U32), tensor("empty", U32))
    yield "masked", b"\0\4" + blobs(masked + field(140, b"\x09" + struct.pack("<Q", 7)), b"\xff")
    yield "abstention", b"\0" + update(b"", weight=0.0)
    yield "two-tensors", b"\0" + update(b"\1\0", tensor("bf16"), tensor("bool"))
    for site, floats in enumerate(SITES):
        mixed = [
            update(struct.pack("<d", 65504), tensor("f16", F64), weight=2.0**53),
            update(struct.pack("<6e", -65504, 9, 65504, 9, 9, 9), tensor("f16"), delta=True),
            update(struct.pack("<2i2f", 4, 0, 2, -8), tensor("f16", F32, SPARSE, I32, 2), weight=2.0**-32),
            update(struct.pack("<2q14f", 3, 1, *range(14)), tensor("f32", None, ROWS, I64, 2)),
            update(struct.pack("<2f18b", 0.5, 2, *range(18)), tensor("bf16", I8, BLOCKS, block=16)),
            update(struct.pack("<3f18B", 0.5, 2, 1, *range(0, 252, 14)), tensor("f32", I4, BLOCKS, block=16)),
            update(struct.pack("<f", 1), tensor("f64", F32), delta=True),
            *partial_sums(floats),
        ]
        for number, one in enumerate(mixed):
            yield f"site{site}-kind{number}", bytes([site]) + one
        yield f"site{site}-mixed", bytes([site]) + b"".join(mixed * 2)


def ledger_entry(position):
    return message(position, "site", 3.0, None, bytes(16), 8, message("loss", 0.5), 1000)


def stored_update(position, name, payload, dtype=None, layout=DENSE, index_dtype=0, entries=0, block=0):
    part = [list(MODEL).index(name), dtype or MODEL[name][0], layout, index_dtype, entries, block]
    return message(ledger_entry(position), False, part, payload)


def journal_seeds():
    damage, segment, ledger, checkpoint = (bytes([0, test]) for test in range(4))
    records = blobs(b"first", b"", b"second" * 9, b"third")
    yield "cut", damage + struct.pack("<H", 150) + blobs(b"") + records
    yield "overwritten", damage + struct.pack("<H", 34) + blobs(b"FAr1") + records
    yield "ledger", ledger + blobs(ledger_entry(1), ledger_entry(2), b"")
    sums = bytes(56) + b"\1" + bytes(7 + 64 * (len(MODEL) - 1))
    yield "checkpoint", checkpoint + blobs(message(1, 2, 100, 1), sums, bytes(32))
    updates = [
        ("f64", struct.pack("<4d", 1, 2, 3, 4)),
        ("i64", bytes(8)),
        ("bool", b"\1\0\1"),
        ("mask", MODEL["mask"][2]),
        ("f16", struct.pack("<2i2f", 4, 0, 2, -8), F32, SPARSE, I32, 2),
        ("f32", struct.pack("<q7f", 3, *range(7)), F32, ROWS, I64, 1),
        ("bf16", struct.pack("<2f18b", 0.5, 2, *range(18)), I8, BLOCKS, 0, 0, 16),
    ]
    totals = struct.pack("<ddQ", 3, 0, 2) + one_sum(EXACT, 3) + bytes(48)
    relayed = ledger_entry(1) + field(120, 2)
    yield (
        "segment-sum",
        segment + blobs(message(relayed, False, [0, F64, SUM, U64, 4, 0], totals + bytes(32))),
    )
    for one in updates:
        yield f"segment-{one[0]}", segment + blobs(stored_update(1, *one))
    yield "segment", segment + blobs(*(stored_update(n, *one) for n, one in enumerate(updates, 1)))
    yield "finding-no-tensors", segment + blobs(message(ledger_entry(1)))
    yield "finding-no-payload", segment + blobs(stored_update(1, "f64", None))
    yield "finding-stored-nan", segment + blobs(stored_update(1, "f64", b"\xff" * 32))
    beyond = struct.pack("<if", 2**31 - 1, 1)
    yield "finding-stored-index", segment + blobs(stored_update(1, "f16", beyond, F32, SPARSE, I32, 1))


def framed(*bodies):
    return b"".join(struct.pack(">BI", 0, len(body)) + body for body in bodies)


def grpc_seeds():
    metric = message("loss", 0.5)
    chunks = [
        field(2, b"0123456789" * 20),
        field(2, b""),
        field(2, b"lost") + field(2, b"kept") + field(9, 1),
    ]
    summary = message(1, 2, 0, 6.0, metric, 0.25, 64, True, ["late"], 1)
    streams = [  # the requests and then the responses, of each method in fuzz_grpc.c
        [
            field(1, push_header(tensor("f32"), tensor("f16", F32, SPARSE, I32, 2))),
            *chunks,
            field(3, bytes(16)),
        ],
        [field(1, message(1, 200)), field(3, message("busy", "later", 1, 1000, "w", message(metric)))],
        [message("run", 1, 0, ["f32", "é"], 5, True)],
        [field(3, message(1, 2, 3)), field(1, message("run", 1, tensor("f32"), message("k", "v"))), *chunks],
        [message("site", "run", 1, 1, True)],
        [field(2, message("run", 2, 1, 9, message("lr", field(3, 0.1))))],
        [b""],
        [message("run", "open", 1, 2) + field(11, ["a", "b"]) + field(15, summary)],
        [field(1, message("site", tensor("f32"), message("format", "pt"))), *chunks],
        [field(2, message("run", True))],
        [message("site", "run", 1, 2.0, metric)],
        [message(True)],
        [message(True)],
        [field(1, summary), field(3, message(1, "site", 2.0, metric, 8))],
        [message("site", "run", 1) + field(8, field(1, [message(1, bytes(80)), message(2, bytes(80))]))],
        [field(1, b""), field(5, message([0, 1, 2])), field(7, message(1, "summed", 3))],
    ]
    for number, stream in enumerate(streams):
        yield f"stream{number}", bytes([number, 2, 6]) + framed(*stream)
    for number, value in enumerate(
        ["14", "99999999H", "250m", "application/grpc+proto", "caf%C3%A9 100%25 %0"]
    ):
        yield f"header{number}", b"\xff" + value.encode()


def secure_seeds():
    def forged(test, step, site, where=0, change=b"\0", more=b""):
        return struct.pack("<3B2H", test, step, site, 65535, where) + blobs(change) + more

    for step in range(6):
        for test, kind in enumerate(["request", "answer"]):
            yield f"{kind}{step}", forged(test, step, step % 4, 40)
    for step in 2, 5:
        yield f"record{step}", forged(2, step, 0, 20, b"\1")
    yield "leave", forged(0, 3, 4, more=field(12, "no\nmore"))
    yield "extra-share", forged(0, 2, 1, more=field(8, field(1, message(127, bytes(80)))))
    yield "both-shares", forged(0, 5, 1, more=field(11, field(2, message(0, bytes(32)))))


def keys_seeds():
    def fields(*items):
        return b"".join(struct.pack(">I", len(item)) + item for item in items)

    sites = {"a": b"\4" + bytes(64), "é": b"\4" + bytes(range(64))}
    listed = (fields(name.encode(), key) for name, key in sites.items())
    fingerprint = hashlib.sha256(fields(b"fedagg secure 1", b"peers", *listed)).hexdigest()
    peers = {
        "format": 1,
        "fingerprint": fingerprint,
        "sites": {name: key.hex() for name, key in sites.items()},
    }
    yield "peers", b"\0" + json.dumps(peers).encode()
    yield "request", b"\1" + base64.b64decode(REQUEST)
    yield (
        "request-text",
        b"\2-----BEGIN CERTIFICATE REQUEST-----\n"
        + REQUEST.encode()
        + b"\n-----END CERTIFICATE REQUEST-----\n",
    )


def safetensors_file(header, data):
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors_seeds():
    def entry(dtype, shape, *offsets):
        return {"dtype": dtype, "shape": shape, "data_offsets": offsets}

    yield "one", safetensors_file({"w": entry("F32", [2, 3], 0, 24)}, bytes(24))
    unordered = {
        "__metadata__": {"format": "pt"},
        "é": entry("BF16", [3], 9, 15),
        "scalar": entry("I64", [], 1, 9),
        "empty": entry("F64", [0, 2**40], 1, 1),
        "flag": entry("BOOL", [1], 0, 1),
    }
    yield "unordered", safetensors_file(unordered, bytes(15))
    yield "f8", safetensors_file({"w": entry("F8_E4M3", [1], 0, 1)}, bytes(1))
    packed = {"a": entry("F4", [2, 3], 0, 3), "b": entry("F6_E3M2", [4], 3, 6), "c": entry("C64", [], 6, 14)}
    yield "packed", safetensors_file(packed, bytes(14))
    yield "pointer", b"version https://git-lfs.github.com/spec/v1\n"
    yield "page", b"\xef\xbb\xbf <!DOCTYPE html>"
    yield "pickle", b"\x80\x02}q\0."


def npy_file(descr, shape, fortran=False, version=1):
    text = f"{ {'descr': descr, 'fortran_order': fortran, 'shape': shape} }\n".encode()
    length = struct.pack("<H" if version == 1 else "<I", len(text))
    return b"\x93NUMPY" + bytes([version, 0]) + length + text + bytes(math.prod(shape) * int(descr[2:]))


def npz_seeds():
    arrays = {
        "plain": npy_file("<f4", (2, 3)),
        "turned": npy_file(">i2", (2, 3, 4), fortran=True),
        "scalar": npy_file("|b1", (), version=2),
        "empty": npy_file("<f8", (0, 5), fortran=True, version=3),
    }
    yield from arrays.items()
    for name, compression, zip64 in (
        ("stored", zipfile.ZIP_STORED, False),
        ("deflated", zipfile.ZIP_DEFLATED, True),
    ):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", compression) as archive:
            for key, array in arrays.items():
                with archive.open(f"{key}.npy", "w", force_zip64=zip64) as member:
                    member.write(array)
        yield name, file.getvalue()


def config_seeds():
    text = (
        "model: ~/m.npz\nstate-dir: 'a\\b'\nmemory-budget: 2 GiB\nhold: yes\nfreeze: [a, '*.b']\n"
        'local:\n  - c\ncost-accessors: [request, none]\nset:\n  lr: 0.1 # a comment\n  code: "007"\n'
    )
    yield "plain", text.encode()
    yield "windows", text.replace("\n", "\r\n").encode("utf-16")
    yield "flow", b"---\n{model: &m m, set: [a=1], roster: *m}\n...\n"


def main(root):
    for seeds in (
        grpc_seeds,
        update_seeds,
        journal_seeds,
        secure_seeds,
        keys_seeds,
        safetensors_seeds,
        npz_seeds,
        config_seeds,
    ):
        folder = root / seeds.__name__.removesuffix("_seeds")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for name, data in seeds():
            (folder / name).write_bytes(data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
