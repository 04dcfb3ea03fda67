"""A secure round's mean, against exact arithmetic, within the bound of docs/guides/secure-aggregation.md.

The sites that stay are the real clients, in C and in Python. Those that drop out are the harness's.
"""

from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from fractions import Fraction

import fedagg
import ml_dtypes
import numpy as np
import pytest

from tests.harness import pb
from tests.harness.secure import PHASES, SecureSite, play, word_format
from tests.harness.tensors import DTYPES, is_float, save_model

VALUES = 24  # of each tensor
STATISTIC = "bn.running_var"
TERMS = pb.SecureTerms(range=8)
IN_C = 2  # sites
PATIENCE = 1200  # seconds, since one Python process does the cryptography of up to 1,000 sites


def first_model(random):
    """Most floats are small, so their own rounding hides no other error. The first widens the range."""
    model = {STATISTIC: random.uniform(1, 100, VALUES).astype(np.float32)}
    for name, dtype in DTYPES.items():
        if is_float(dtype):
            model[name] = np.append(3, random.normal(0, 0.01, VALUES - 1)).astype(dtype)
        else:
            model[name] = random.integers(0, 2 if name == "BOOL" else 60, VALUES).astype(dtype)
    model["I64"][0], model["U32"][0] = -(2**20), 2**20
    return model


def train(model, random):
    """Every site moves the first two floats by the whole range, which is the most that a sum must hold."""
    trained = {STATISTIC: (model[STATISTIC] * random.uniform(0.5, 50, VALUES)).astype(np.float32)}
    for name, dtype in DTYPES.items():
        if is_float(dtype):
            trained[name] = (model[name] + random.normal(0, 0.01, VALUES)).astype(dtype)
            trained[name][:2] = 27, -23.75
        elif name == "BOOL":
            trained[name] = random.random(VALUES) < 0.5
        else:
            steps = random.integers(-60 if dtype.kind == "i" else 0, 60, VALUES)
            trained[name] = model[name] + steps.astype(dtype)
    return trained


def exact(values):
    wide = values.astype(np.float64) if is_float(values.dtype) else values
    return np.array([Fraction(value) for value in wide.tolist()])


def rounding_of(values):
    """How far rounding to the tensor's own type may have moved each value."""
    if not is_float(values.dtype):
        return 0.5
    info = ml_dtypes.finfo(values.dtype)
    return np.maximum(np.abs(values.astype(np.float64)), float(info.tiny)) * float(info.eps) / 2


def assert_within_bound(model, published, survivors, sharers_weight, group_size):
    """`survivors` has each one's weight and trained model."""
    total = sum(Fraction(weight) for weight, _ in survivors)
    for name, base in model.items():
        mean = sum(Fraction(weight) * exact(trained[name]) for weight, trained in survivors) / total
        error = np.abs(exact(published[name]) - mean).astype(np.float64)
        _, scale, limit = word_format(TERMS, base, name == STATISTIC)
        bound = group_size * limit / (2 * scale) / (float(total) / sharers_weight)
        # Words of 64 bits are finer than the f64 in which a delta is weighed, and a sum is scaled back.
        largest = np.max(
            [np.abs(each[name].astype(np.float64)) for _, each in [*survivors, (0, model)]], axis=0
        )
        allowed = bound + 16 * 2.0**-53 * largest + rounding_of(published[name])
        assert (error <= allowed).all(), (name, error, allowed)


def push_in_c(server, name, weight, trained):
    path = server.folder / f"{name}.safetensors"
    save_model(path, trained)
    result = server.cli("push", path, "--name", name, "--weight", weight, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr


def push_in_python(server, updates):
    with fedagg.Client(server.address, names=list(updates)) as client:
        for task in client.rounds():
            weight, trained = updates[task.name]
            task.push(trained, weight=weight)


def drop_out(site, phase):
    site.deadline = PATIENCE
    play([site], last=PHASES[PHASES.index(phase) - 1])
    site.leave()


@pytest.mark.parametrize(
    ("size", "phases"),
    [
        (3, ()),
        *((4, (phase,)) for phase in PHASES[1:]),
        (16, ()),
        (16, PHASES[1:]),
        pytest.param(128, PHASES[1:], marks=pytest.mark.release),
        pytest.param(1000, PHASES[1:] * 3, marks=pytest.mark.slow),
    ],
    ids=lambda value: str(value) if isinstance(value, int) else "-".join(dict.fromkeys(value)) or "all",
)
def test_the_mean_is_within_the_bound(secure, size, phases):
    random = np.random.default_rng([size, *map(PHASES.index, phases)])
    model = first_model(random)
    server = secure(size, model, rounds=1, secure_timeout=f"{PATIENCE}s")
    weights = (10 ** random.uniform(0, 3, size)).tolist()
    updates = {f"site-{n}": (weights.pop(), train(model, random)) for n in range(size - len(phases))}
    dropouts = [(SecureSite(server, f"gone-{n}", 0, weights.pop()), phase) for n, phase in enumerate(phases)]

    names = list(updates)
    with ThreadPoolExecutor(1 + IN_C + len(dropouts)) as pool:
        work = [pool.submit(push_in_c, server, name, *updates[name]) for name in names[:IN_C]]
        work += [pool.submit(drop_out, *dropout) for dropout in dropouts]
        work.append(pool.submit(push_in_python, server, {name: updates[name] for name in names[IN_C:]}))
        done, waiting = wait(work, return_when=FIRST_EXCEPTION)
        if waiting:
            server.kill()  # or the others would wait for the site that has failed
        for each in done:
            each.result()

    survivors = [*updates.values()]
    survivors += [(site.weight, model) for site, phase in dropouts if phase in ("confirm", "unmask")]
    sharers_weight = sum(weight for weight, _ in survivors)
    sharers_weight += sum(site.weight for site, phase in dropouts if phase == "uploaded")
    published = server.client.pull(1)
    (summary,) = server.client.history().round
    assert (summary.accepted, {group.phase for group in summary.groups}) == (len(survivors), {"summed"})
    assert_within_bound(
        model, published, survivors, sharers_weight, max(group.sites for group in summary.groups)
    )
