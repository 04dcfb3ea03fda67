"""The sites of test_other_systems.py. It needs only the package, so that Python for Windows can run it.

Usage: python portable_sites.py PLAIN_ADDRESS SECURE_ADDRESS, in the folder that has the sites' files.
It writes what it saw to report.json.
"""

import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedagg
import ml_dtypes
import numpy as np

NAMES = ["Zürich", "東京"]
STATE_DIR = Path("état 状態")


def failure(action):
    try:
        action()
    except fedagg.Error as error:
        return f"{type(error).__name__}: {error}"


def initial_model():
    return {
        "big": np.zeros(300_000, np.float32),  # more than one chunk, and one slot of the file of copies
        "half": np.zeros(3, ml_dtypes.bfloat16),
        "head": np.zeros(2),
        "steps": 0,
    }


def train(client, rounds):
    """The first name adds 1, and the second adds 5 with three times the weight."""
    net = initial_model() | {"steps": np.zeros((), np.int64)}
    for _, task in zip(range(2 * rounds), client.rounds(), strict=False):
        task.load_into(net)
        step, weight = (1, 1) if task.name == NAMES[0] else (5, 3)
        for name in "big", "half", "head":
            net[name] += step
        assert task.push(net | {"steps": 7}, weight=weight, metrics={"précision": step}).accepted
    return net["head"].tolist()


def plain_run(address):
    with fedagg.Client(address, names=NAMES) as client:
        client.init(initial_model())
        train(client, 1)
    fedagg._session._SMALL_MODEL = 0  # from here on, each version goes through a scratch file
    with fedagg.Client(address, names=NAMES) as client:
        client.init(initial_model())
        train(client, 1)
    for _ in range(2):  # the second client finds the first one's local tensors
        with fedagg.Client(address, names=NAMES, state_dir=STATE_DIR) as client:
            client.init(initial_model())
            head = train(client, 1)
            in_use = failure(lambda: fedagg.Client(address, "other", state_dir=STATE_DIR))
    with fedagg.Client(address, "reader") as client:
        client.pull(0).save("modèle.safetensors")
        client.final_model().save("modèle.safetensors")
        csv = client.history(per_client=True).to_csv("history.csv")
    return {"head": head, "in_use": in_use, "csv": csv}


def secure_run(address):
    def take_part(name, step):
        files = {"credentials": f"{name}.credentials", "key_file": f"{name}.key", "peers": "peers.json"}
        with fedagg.Client(address, state_dir=STATE_DIR / name, **files) as client:
            for task in client.rounds():
                assert task.push({"w": task.model["w"] + step}, weight=1).accepted
            return client.final_model()["w"].tolist()

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(take_part, "abc", [1, 2, 6]))


def main(plain, secure):
    warnings.filterwarnings("error", category=EncodingWarning, module="fedagg")
    mapped = []  # a descriptor for each mapping, or -1 for anonymous memory
    sys.addaudithook(lambda event, arguments: event == "mmap.__new__" and mapped.append(arguments[0]))
    report = plain_run(plain) | {
        "secure": secure_run(secure),
        "untrusted": failure(lambda: fedagg.Client(secure, "a", tls=True).status()),
        "mapped": mapped,
        "server": failure(fedagg.Server),
    }
    Path("report.json").write_text(json.dumps(report), encoding="ascii")


if __name__ == "__main__":
    main(*sys.argv[1:])
