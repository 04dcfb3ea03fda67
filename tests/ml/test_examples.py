"""The Python examples, in short forms. test_flower.py has the Flower app."""

import json
import re
import time
import urllib.request
from pathlib import Path

import fedagg
import matplotlib.image
import numpy as np
import pytest
import torch
from peft import PeftModel
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.harness import eventually

from .programs import EXAMPLES, output_of, python, started

pytestmark = pytest.mark.ml


def train_cnn(*options):
    short = ["--sites", 4, "--rounds", 4, "--steps", 25, "--evaluate-every", 2, "--out", "run"]
    python(EXAMPLES / "pytorch_cnn/cnn.py", *short, *options)
    history = json.loads(Path("run/history.json").read_text())
    return history, load_file("run/model.safetensors")


def accuracies(history):
    return {row["version"]: row["metrics"]["accuracy"] for row in history["evaluations"]}


def bytes_of_an_update(history):
    return max(row["payload_bytes"] / row["accepted"] for row in history["rounds"])


def test_the_cnn_learns_and_draws_its_curve():
    history, model = train_cnn()

    accuracy = accuracies(history)
    assert list(accuracy) == [0, 2, 4]
    assert accuracy[0] < 0.25 < 0.65 < accuracy[4]
    assert {row["weight"] for row in history["rounds"]} == {60_000}
    assert {row["weight"] for row in history["evaluations"]} == {10_000}
    counter = model["norm1.num_batches_tracked"]
    assert (counter.dtype, counter.shape, counter.item()) == (np.int64, (), 4 * 25)
    red, _, blue, _ = matplotlib.image.imread("run/accuracy.png").transpose(2, 0, 1)
    assert (blue - red > 0.3).any(axis=0).mean() > 0.7, "a blue curve should cross the picture"


def test_robust_rules_withstand_the_attack_that_ruins_fedavg():
    python(EXAMPLES / "attack/attack.py", "--rounds", 3, "--steps", 25, "--out", "run")

    final = {name: curve[-1] for name, curve in json.loads(Path("run/curves.json").read_text()).items()}
    assert final.pop("FedAvg") < 0.3
    assert len(final) == 4
    assert min(final.values()) > 0.55
    assert Path("run/curves.png").stat().st_size > 0


def test_the_cnn_learns_from_a_hundredth_of_each_update_under_fedbn():
    history, model = train_cnn("--compression", "top-1%", "--fedbn")

    assert accuracies(history)[4] > 0.55
    assert 30 * bytes_of_an_update(history) < sum(array.nbytes for array in model.values())
    assert model["norm1.num_batches_tracked"] == 0
    assert (model["norm2.running_var"] == 1).all()


def test_lora_sends_only_adapters_and_they_load_with_peft():
    with fedagg.Server(rounds=2, clients_per_round=2, config={"steps": 2}) as server:
        python(EXAMPLES / "lora/lora.py", "--server", server.address, "--out", "run")
        with fedagg.Client(server.address) as client:
            final, history = client.final_model(), client.history()

        base = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.bfloat16)
        with fedagg.Client(server.address, name="same", base=base) as client:
            assert list(client.rounds()) == []
        weight = base.transformer.ln_f.weight.data
        weight[0] *= 2
        with pytest.raises(fedagg.BaseMismatch), fedagg.Client(server.address, name="x", base=base) as client:
            list(client.rounds())
        weight[0] /= 2

    losses = [evaluation.metrics["loss"] for evaluation in history.evaluations]
    assert losses[-1] < losses[0]
    assert len(final) == 12
    assert all(".lora_" in name and array.dtype == np.float32 for name, array in final.items())
    assert [row.payload_bytes for row in history.rounds] == [2 * 6 * 8 * (768 + 2304) * 4] * 2
    for site in ("bakery", "harbour"):
        saved = load_file(f"run/{site}/adapter_model.safetensors")
        assert saved.keys() == final.keys()
        assert all(np.array_equal(saved[name], final[name]) for name in final)

    # What the bakery saved has learned a line that only the harbour has.
    model = PeftModel.from_pretrained(base, "run/bakery")
    line = (EXAMPLES / "lora/texts/harbour.txt").read_text().splitlines()[0]
    tokens = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(line, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        tuned = model(tokens, labels=tokens).loss
        with model.disable_adapter():
            assert tuned < model(tokens, labels=tokens).loss - 0.5


def metric(server, name, **labels):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{server.http_address}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = (sample for family in families for sample in family.samples if sample.name == f"fedagg_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_a_thousand_clients_share_two_connections_and_their_downloads():
    rounds, connections = 3, []
    with fedagg.Server(rounds=rounds, clients_per_round=1000) as server:
        with started(EXAMPLES / "simulation/simulate.py", "--server", server.address) as process:
            while process.poll() is None:
                count = metric(server, "connections")
                if metric(server, "open_round") > 0:
                    connections.append(count)
                time.sleep(0.05)
            output = output_of(process)
        eventually(lambda: metric(server, "connections") == 0)
        pushes = metric(server, "requests_total", call="Push")
        pulls = metric(server, "requests_total", call="Pull")

    assert max(connections) == 3, "one for each process, and one for the progress bar"
    assert pushes == 1000 * rounds
    assert pulls == 2 * rounds + 1, "each process fetches each version, and the report the last"
    assert output.count("1000 updates") == rounds
    # Each round takes four fifths of the way to the truth, whose weights lie within 3 of zero.
    error = float(re.search(r"Largest error in a weight: (\S+)", output)[1])
    assert error < 2 * 3 * 0.2**rounds
