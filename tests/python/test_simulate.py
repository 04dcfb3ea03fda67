"""fedagg.simulate, against NumPy. Name i pulls the model towards TARGETS[i], with the weight i + 1.

Each simulation starts processes, so a test checks several things at once.
"""

import os
import re
import signal
import struct
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import fedagg
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from tests.harness import BINARY, ROOT, eventually

NAMES = ["a", "St Mary's, Leeds", '# the "north"', "däy", "e"]
TARGETS = dict(zip(NAMES, np.random.default_rng(0).normal(size=(5, 4)), strict=True))
WEIGHTS = {name: number + 1 for number, name in enumerate(NAMES)}
ZEROS = {"w": np.zeros(4)}


@pytest.fixture(autouse=True)
def _like_a_script():
    """The workers get this module's functions by value, and so do not import pytest."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    with warnings.catch_warnings():
        warnings.simplefilter("error", fedagg.UpdateWarning)
        yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def step(name, w):
    return w + 0.5 * (TARGETS[name] - w)


def train(task):
    task.push({"w": step(task.name, task.model["w"])}, weight=WEIGHTS[task.name])


def evaluate(task):
    return WEIGHTS[task.name], {"error": np.abs(task.model["w"] - TARGETS[task.name]).sum()}


def mean(values):
    return np.average(list(values.values()), axis=0, weights=[WEIGHTS[name] for name in values])


def fedavg(cohorts):
    """Every version."""
    versions = [ZEROS["w"]]
    for cohort in cohorts:
        versions.append(mean({name: step(name, versions[-1]) for name in cohort}) if cohort else versions[-1])
    return versions


def descendants(pid):
    children = [
        int(n) for file in Path(f"/proc/{pid}/task").glob("*/children") for n in file.read_text().split()
    ]
    return {*children, *(each for child in children for each in descendants(child))}


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_random_cohorts_and_evaluations_match_numpy(capsys):
    def draw(round):
        seed = xxh3_64_intdigest(struct.pack("<QQ", 7, round))
        return sorted(NAMES, key=lambda name: xxh3_64_intdigest(name.encode(), seed))[:2]

    history, model = fedagg.simulate(
        train, NAMES, ZEROS, evaluate=evaluate, processes=2, rounds=4, clients_per_round=2, seed=7
    )

    versions = fedavg(map(draw, range(1, 5)))
    np.testing.assert_allclose(model["w"], versions[-1])
    assert [each.clients for each in history.evaluations] == [5] * 5
    errors = [mean({name: np.abs(w - TARGETS[name]).sum() for name in NAMES}) for w in versions]
    np.testing.assert_allclose([each.metrics["error"] for each in history.evaluations], errors)
    last_bar = capsys.readouterr().err.rpartition("\r")[2]
    assert last_bar.startswith("Round 4/4: 100%")
    assert f"error={errors[-1]:.4g}" in last_bar


def test_local_tensors_residuals_and_variables_stay_with_their_name():
    """The second worker has only one name. The daemon never gets the local tensor's first value."""
    names, seen = NAMES[:3], {}

    def train_with_state(task):
        task.load_into(model := dict(task.model))
        model["own"] += WEIGHTS[task.name]
        seen[task.name] = seen.get(task.name, 0) + 1
        metrics = {"own": model["own"][0], "seen": seen[task.name]}
        task.push(model | {"w": step(task.name, model["w"])}, weight=WEIGHTS[task.name], metrics=metrics)

    initial = ZEROS | {"own": np.full(1, 100.0)}
    with fedagg.Server(rounds=3, clients_per_round=3, local="own") as server:
        options = {"address": server.address, "processes": 2, "compression": fedagg.TopK(0.25)}
        history, model = fedagg.simulate(train_with_state, names, initial, **options)
        with pytest.raises(fedagg.SimulationError, match="already finished, at version 3"):
            fedagg.simulate(train_with_state, names, initial, **options)
        with server.admin() as admin:
            admin.extend(1)
        with pytest.raises(fedagg.SimulationError, match="local tensors and compression residuals from"):
            fedagg.simulate(train_with_state, names, initial, **options)

    w, residuals = np.zeros(4), dict.fromkeys(names, 0)
    for _ in range(3):
        deltas = {name: step(name, w) - w + residuals[name] for name in names}
        sent = {name: np.where(abs(delta) == abs(delta).max(), delta, 0) for name, delta in deltas.items()}
        w, residuals = w + mean(sent), {name: deltas[name] - sent[name] for name in names}
    np.testing.assert_allclose(model["w"], w, rtol=1e-5)
    assert {(each.client, each.version): each.metrics for each in history.clients} == {
        (name, round): {"own": 100 + round * WEIGHTS[name], "seen": round}
        for name in names
        for round in (1, 2, 3)
    }


@pytest.mark.parametrize(
    ("options", "compression", "lost"),
    [({}, "int8", "compression residuals"), ({"aggregator": "scaffold"}, None, "control variates")],
)
def test_a_run_is_not_continued_without_what_its_names_kept(tmp_path, options, compression, lost):
    with (
        fedagg.Server(ZEROS, state_dir=tmp_path, rounds=2, clients_per_round=1, **options) as server,
        fedagg.Client(server.address, "a", compression=compression) as client,
    ):
        task = next(client.rounds())
        if options:
            (scaffold := fedagg.Scaffold(task)).correct({"w": np.ones(4)})
            scaffold.push({"w": np.full(4, -0.1)}, weight=1)
        else:
            train(task)
    with pytest.raises(fedagg.SimulationError, match=f"{lost} from then are gone"):
        fedagg.simulate(train, ["a"], ZEROS, state_dir=tmp_path, rounds=2, compression=compression)


def test_an_admins_credentials_start_a_new_run_for_each_simulation(tmp_path, closing):
    for command in ["init", ".", "--host=localhost", "--clients-per-round=1"], ["enroll", "a"]:
        subprocess.run([BINARY, *command], cwd=tmp_path, check=True, capture_output=True)
    files = {
        "tls_cert": "server.pem",
        "tls_key": "server.key",
        "client_ca": "ca.pem",
        "identities": "identities",
    }
    server = closing.enter_context(fedagg.Server(**{key: tmp_path / file for key, file in files.items()}))
    admin = {
        "address": server.address.replace("127.0.0.1", "localhost"),
        "credentials": tmp_path / "admin.credentials",
    }
    options = {"processes": 1, "rounds": 2, "clients_per_round": 2, "evaluate": evaluate} | admin

    with pytest.raises(fedagg.Refused, match="admin"):
        fedagg.simulate(train, NAMES, ZEROS, **options | {"credentials": tmp_path / "a.credentials"})
    with pytest.raises(fedagg.SimulationError, match="ZeroDivisionError"):
        fedagg.simulate(divide_by_zero, NAMES, ZEROS, **options)
    history, model = fedagg.simulate(train, NAMES, ZEROS, **options)

    cohorts = [
        [each.client for each in history.clients if (each.kind, each.version) == ("trained", round)]
        for round in (1, 2)
    ]
    assert len({*cohorts[0], *cohorts[1]}) == 4, "the names take turns"
    np.testing.assert_allclose(model["w"], fedavg(cohorts)[-1])
    assert [run.state for run in closing.enter_context(fedagg.Admin(**admin)).list_runs()[-2:]] == [
        "stopped",
        "finished",
    ]


def test_on_other_systems_it_gives_the_guides_docker_commands(monkeypatch):
    guides = "".join((ROOT / f"docs/guides/{name}.md").read_text() for name in ("systems", "simulation"))
    monkeypatch.setattr("fedagg._simulation.daemon.sys", SimpleNamespace(platform="darwin"))
    with pytest.raises(fedagg.ServerError, match="only on Linux") as raised:
        fedagg.simulate(train, NAMES, ZEROS, rounds=1)
    commands = re.findall(r"docker .*\n", str(raised.value))
    assert len(commands) == 4
    assert all(command in guides for command in commands)


def test_scaffold_keeps_a_control_variate_for_each_name():
    def train_corrected(task):
        scaffold, w = fedagg.Scaffold(task), task.model["w"]
        for _ in range(2):
            scaffold.correct(gradients := {"w": WEIGHTS[task.name] * (w - TARGETS[task.name])})
            w = w - 0.1 * gradients["w"]
        scaffold.push({"w": w}, weight=1)

    _, model = fedagg.simulate(train_corrected, NAMES, ZEROS, processes=2, rounds=3, aggregator="scaffold")

    rates, targets = np.array([[WEIGHTS[name]] for name in NAMES]), np.array(list(TARGETS.values()))
    x, own = np.zeros(4), np.zeros((5, 4))
    for _ in range(3):
        y, control = x, own.mean(axis=0)
        for _ in range(2):
            y = y - 0.1 * (rates * (y - targets) - own + control)
        x, own = y.mean(axis=0), own - control + (x - y) / (2 * 0.1)
    np.testing.assert_allclose(model["w"], x)


def test_asynchronous_rounds_match_the_updates_in_their_history():
    history, model = fedagg.simulate(train, NAMES, ZEROS, processes=2, rounds=8, mode="async")

    versions = [ZEROS["w"]]
    for version in range(1, 9):
        ages = {each.client: each.staleness for each in history.clients if each.version == version}
        bases = {name: versions[-1 - age] for name, age in ages.items()}
        assert len(ages) == 2
        deltas = {name: (step(name, base) - base) / np.sqrt(1 + ages[name]) for name, base in bases.items()}
        versions.append(versions[-1] + mean(deltas))
    np.testing.assert_allclose(model["w"], versions[-1])


@pytest.mark.parametrize("secure", [False, True])
def test_a_round_does_not_wait_for_names_that_sit_it_out(secure):
    cohorts = [NAMES, [], NAMES[1:], NAMES[:2]]

    def train_sometimes(task):
        if task.name in cohorts[task.round - 1]:
            train(task)

    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        history, model = fedagg.simulate(
            train_sometimes, NAMES, ZEROS, processes=2, rounds=4, secure_aggregation=secure
        )

    # A secure sum needs three updates.
    np.testing.assert_allclose(model["w"], fedavg(cohorts[:3] if secure else cohorts)[-1], atol=1e-6)
    assert [each.abstained for each in history.rounds[:3]] == [0, 5, 1]
    assert bool(history.rounds[0].groups) == secure


def test_workers_share_the_cores_and_pass_on_their_output(capsys, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MKL_NUM_THREADS", "5")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")

    def only_talk(task):
        print(task.name, *(os.environ[f"{each}_NUM_THREADS"] for each in ("OMP", "OPENBLAS", "MKL")))
        os.write(1, b"output of a C library\n")
        warnings.warn("take care", RuntimeWarning, stacklevel=1)

    with pytest.warns(RuntimeWarning, match="take care"), pytest.warns(match="nothing was trained"):
        fedagg.simulate(only_talk, 2, ZEROS, rounds=1, progress=False)
    output = capsys.readouterr()
    assert sorted(output.out.splitlines()) == ["client-0 1 1 5", "client-1 1 1 5"]
    assert not output.err


def divide_by_zero(task):
    return 1 / 0


@pytest.mark.parametrize(
    ("fault", "processes", "message"),
    [
        (divide_by_zero, 2, r"raised an exception.*in divide_by_zero\n +return 1 / 0.*ZeroDivisionError"),
        (lambda task: os.kill(os.getpid(), 9), 1, r"was ended by signal 9 .* use fewer `processes`"),
        (lambda task: [0.5], 1, r".*returned \[0.5\] and pushed nothing"),
    ],
    ids=["exception", "death", "no push"],
)
def test_a_failing_worker_stops_everything(fault, processes, message):
    before = descendants(os.getpid())

    def train_or_fail(task):
        return fault(task) if task.name == "a" else time.sleep(600)

    with pytest.raises(fedagg.SimulationError, match=f"(?s)while training 'a' in round 1, {message}"):
        fedagg.simulate(train_or_fail, NAMES, ZEROS, processes=processes, rounds=1)
    assert descendants(os.getpid()) <= before


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_no_process_outlives_an_interrupted_script(python, tmp_path, how):
    script = """
        import signal, time, fedagg
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def train(task):
            print("training")
            time.sleep(600)

        try:
            fedagg.simulate(train, 1, {"w": [0.0]}, rounds=1, progress=False)
        except KeyboardInterrupt:
            print("interrupted")
            time.sleep(600)
    """
    with (tmp_path / "errors").open("w") as errors:
        child = python(
            script, stderr=errors, start_new_session=True, env=os.environ | {"TMPDIR": str(tmp_path)}
        )
    assert child.stdout.readline() == "training\n"
    started = descendants(child.pid)
    assert len(started) >= 3, "the worker, the daemon and its guardian"

    if how == signal.SIGINT:
        os.killpg(child.pid, how)
        assert child.stdout.readline() == "interrupted\n"
        assert not any(map(is_running, started))
        assert os.listdir(tmp_path) == ["errors"]
    else:
        child.kill()
        eventually(lambda: not any(map(is_running, started)))
    assert (tmp_path / "errors").read_text() == ""


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"rounds": None}, TypeError, "as in rounds=10"),
        ({"clients_per_round": 6}, ValueError, "only 5 names"),
        ({"hold": True}, ValueError, "wait for an admin"),
        ({"names": 0}, ValueError, "`names` to be a whole number"),
        ({"names": "abc"}, ValueError, "`names` to be a number, or a list"),
        ({"names": ["a", "a"]}, ValueError, "given twice"),
        ({"processes": 0}, ValueError, "`processes` to be a whole number"),
        ({"train": None}, TypeError, "to be functions"),
        ({"train": lambda task, lock=threading.Lock(): lock}, TypeError, "cannot be copied.*lock"),  # noqa: B008
        ({"model": None}, ValueError, "has no model"),
        ({"round": 3}, fedagg.ServerError, "--rounds"),
    ],
)
def test_a_simulation_that_cannot_work_says_why(arguments, error, message):
    with pytest.raises(error, match=message):
        fedagg.simulate(**{"train": train, "names": NAMES, "model": ZEROS, "rounds": 1} | arguments)
