"""docs/reference/protocol.md tells the truth."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.harness import ROOT, f32, failure_of, init_messages, pb, pb_grpc
from tests.harness.stubs import generate_stubs

PAGE = (ROOT / "docs/reference/protocol.md").read_text()


def test_the_client_on_the_page_takes_part_in_a_whole_run(daemon, tmp_path):
    source = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0]
    (tmp_path / "client.py").write_text(source)
    generate_stubs(tmp_path)
    model = {"bias": np.array(10, np.float32), "weight": np.zeros((1100, 1000), np.float32)}
    server = daemon(model, rounds=3, clients_per_round=2)

    def run_client(name):
        command = [sys.executable, tmp_path / "client.py", server.address, name]
        return subprocess.check_output(command, text=True, timeout=60)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run_client, "abc")) == ["{'bias': 13.0, 'weight': 3.0}\n"] * 3


def test_the_page_lists_every_reason_for_a_refusal():
    codes = re.findall(r'X\(FA_\w+, "(\w+)"\)', (ROOT / "include/fedagg/error.h").read_text())
    listed = set(re.findall(r"^\| `(\w+)` \|", PAGE.partition("\n## Refusals")[2], re.MULTILINE))
    # The codes before "malformed" are for the program's own errors, and few of them reach a client.
    assert set(codes[codes.index("malformed") :]) <= listed <= set(codes)


def test_calls_fail_with_the_statuses_on_the_page(daemon):
    client = daemon({"w": f32(0)}).client
    failures = [
        failure_of(client.pull, run_id="another"),
        failure_of(client.pull, 99),
        failure_of(client.pull, tensors=["v"]),
        failure_of(client.pull, offset=5),
        failure_of(client.wait, ""),
        failure_of(client.report, "a", 0, -1),
        failure_of(client.report, "a", 0, loss=np.inf),
    ]
    empty = daemon(None).client
    with empty.start_init(*init_messages("a", {"w": f32(0)})) as first:
        first.admission()
        failures += [failure_of(empty.report, "b", 0), failure_of(empty.init, "b", {"w": f32(0)})]
    private = daemon({"w": f32(0)}, dp_noise=1, clip_norm=1, dp_epsilon=100)
    guarded = pb_grpc.AdminStub(private.client.channel)
    failures.append(failure_of(next, guarded.AwaitClose(pb.CloseRequest())))
    listed = re.findall(r"^\| `([a-z_]+)` \| `([A-Z_]+)` \|", PAGE, re.MULTILINE)
    assert [(reason, status.name) for status, reason in failures] == listed
