"""Trains on Fashion-MNIST at eight sites, two of them faulty, and takes pictures of the page.

scripts/page-picture runs it.
"""

import gzip
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.harness import Daemon, eventually, push_messages, refusal_of

from .browser import Browser

DATA = Path("/usr/share/datasets/fashion-mnist")
SITES = ["accra", "bergen", "cusco", "dublin", "kyoto", "lyon", "perth", "quebec"]
ROUNDS_PLAYED = 14
LOOKS = {
    "light": {},
    "dark": {"scheme": "dark"},
    "phone": {"width": 390},
}
RANDOM = np.random.default_rng(0)
SHARES = RANDOM.dirichlet([1] * len(SITES), 10)  # of each class, by site


def deal(part):
    def read(name, header_bytes):
        return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=header_bytes)

    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype("f4") / 255
    labels = read(f"{part}-labels-idx1-ubyte.gz", 8)
    owners = (RANDOM.random((len(labels), 1)) > SHARES.cumsum(axis=1)[labels]).sum(axis=1)
    return {name: (images[owners == site], labels[owners == site]) for site, name in enumerate(SITES)}


def predict(model, images):
    hidden = np.maximum(images @ model["hidden"], 0)
    scores = hidden @ model["output"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def score(model, images, labels):
    chances = predict(model, images)[1]
    loss = -np.log(chances[np.arange(len(labels)), labels] + 1e-9).mean()
    return {"loss": float(loss), "accuracy": float((chances.argmax(axis=1) == labels).mean())}


def train(model, images, labels):
    model = {name: values.copy() for name, values in model.items()}
    for batch in RANDOM.integers(len(labels), size=(30, 64)):
        hidden, errors = predict(model, images[batch])
        errors[np.arange(len(batch)), labels[batch]] -= 1
        step = errors * np.float32(0.1 / len(batch))
        model["hidden"] -= images[batch].T @ (step @ model["output"].T * (hidden > 0))
        model["output"] -= hidden.T @ step
    return model


def send(server, name, number, model, examples):
    trained = train(model, *examples)
    factor = -8 if name == "lyon" and number >= 11 else 1
    delta = {key: factor * (trained[key] - model[key]) for key in model}
    if name == "perth" and number in (6, 13):
        refusal_of(server.client.push, name, delta | {"output": delta["output"] * np.nan}, delta=True)
    if name == "cusco" and number == 9:
        refusal_of(server.client.push, name, delta | {"output": delta["output"].T.copy()}, delta=True)
    metrics = score(trained, examples[0][:1000], examples[1][:1000])
    server.client.send(push_messages(name, delta, len(examples[1]), delta=True, metrics=metrics))


def play(server):
    training, testing = deal("train"), deal("t10k")
    for name in SITES:
        server.client.wait(name, evaluates=True)
    for number in range(1, ROUNDS_PLAYED + 2):
        model = server.client.pull(number - 1)
        for name, examples in testing.items():
            server.client.report(name, number - 1, len(examples[1]), **score(model, *examples))
        for name in SITES if number <= ROUNDS_PLAYED else ["kyoto", "accra", "lyon", "dublin", "bergen"]:
            send(server, name, number, model, training[name])
        time.sleep(1)  # as if the sites had more to do


def main(out):
    first = {
        "hidden": RANDOM.normal(0, 0.05, (784, 200)).astype("f4"),
        "output": RANDOM.normal(0, 0.1, (200, 10)).astype("f4"),
    }
    options = {"rounds": 20, "clients_per_round": 8, "min_clients": 6, "aggregator": "median"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder), first, log_level="error", **options) as server,
        Browser(Path(folder)) as browser,
    ):
        server.start()
        play(server)
        eventually(lambda: '"norm":null' not in server.get("/board").text)
        for name, look in LOOKS.items():
            browser.open(f"http://{server.http_address}/", **look)
            assert browser.complaints() == []
            (out / f"{name}.png").write_bytes(browser.screenshot())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
