"""The comparison's workloads, arithmetic and report. None of this needs the peers."""

import math
from fractions import Fraction

import numpy as np
import pytest

from bench.comparison import report, windows
from bench.comparison.figures import Figure, Findings, Results, Spread, save
from bench.comparison.table import Row, judge
from bench.comparison.updates import Updates, error_in_ulps, weight
from bench.comparison.workloads import Workload, workload


def figure(unit, *samples, what="it"):
    return Figure(what, unit, Spread.of(samples))


@pytest.fixture
def updates(tmp_path):
    return Updates.create(tmp_path, Workload(9, {"a": (3, 70), "b": (1,), "c": (99,)}), rounds=2)


# The first two are the published sizes of ResNet-50 and GPT-2.
@pytest.mark.parametrize(
    ("letter", "clients", "tensors", "values"),
    [
        ("A", 16, 161, 25_557_032),
        ("B", 4, 148, 124_439_808),
        ("C", 10_000, 1, 1024),
        ("E", 16, 5000, 5_120_000),
    ],
)
def test_workloads_have_their_real_sizes(letter, clients, tensors, values):
    full = workload(letter)
    assert (full.clients, len(full.shapes), full.values) == (clients, tensors, values)
    assert full.flattened().shapes == {"values": (values,)}
    assert workload(letter, quick=True).shapes.keys() == full.shapes.keys()


def test_updates_differ_by_client_and_by_round(updates):
    assert len({updates.flat(1, client).tobytes() for client in updates.clients}) == 9
    assert error_in_ulps(updates.mean(1), updates.mean(2)) > 1000
    tensors = Updates(updates.folder).dense(2, 8)
    assert {name: tensor.shape for name, tensor in tensors.items()} == updates.workload.shapes
    assert np.array_equal(updates.join(dict(reversed(tensors.items()))), updates.flat(2, 8))


def test_the_expected_means_agree_with_exact_arithmetic(updates):
    dense, sparse = [Fraction(0)] * 310, [Fraction(0)] * 310
    for client in updates.clients:
        share = Fraction(weight(client), sum(map(weight, range(9))))
        for position, value in enumerate(updates.flat(2, client)):
            dense[position] += share * Fraction(float(value))
        positions, deltas = updates.sparse(2, client)
        assert list(positions // 100) == [0, 1, 2]
        for position, value in zip(positions, deltas, strict=True):
            sparse[position] += share * Fraction(float(value))
    assert list(updates.mean(2)) == pytest.approx(list(map(float, dense)), rel=1e-15)
    assert list(updates.mean_delta(2)) == pytest.approx(list(map(float, sparse)), rel=1e-15)


def test_one_reference_serves_every_tensor_of_a_large_model():
    model = windows.Windows(80 * 4 * 50)
    means, medians = model.expected(windows.mean), model.expected(windows.median)
    for name in model.names:
        sent = np.float64([model.update(client)[name] for client in range(4)])
        assert sent.shape == (4, 50)
        assert means[name] == pytest.approx(np.dot([100, 150, 200, 250], sent) / 700, rel=1e-15)
        assert np.array_equal(medians[name], np.sort(sent, axis=0)[1:3].mean(axis=0))


def test_errors_are_counted_in_ulps_and_nothing_slips_through():
    expected = np.array([1.5, 4.0])
    assert error_in_ulps(np.float32([1.5 + 2**-23, 4 + 3 * 2**-21]), expected) == 3
    assert error_in_ulps(np.float32([1.5, np.nan]), expected) == math.inf
    assert error_in_ulps(np.float32([1.5]), np.array([1.5, 1.5])) == math.inf


def test_a_ratio_is_of_medians_and_spans_the_extremes():
    assert Spread.of([12, 6, 8, 10]).over(Spread.of([2, 4, 3])) == Spread(3, 1.5, 6)


def test_a_peer_is_judged_by_its_best_way():
    figures = {
        "ours": figure("s", 1),
        "time.slow": figure("s", 9),
        "time.fast": figure("s", 4),
        "rate.slow": figure("GB/s", 2),
        "rate.fast": figure("GB/s", 5),
    }
    assert judge(Row("", "time.*", "ours"), figures).ratio.median == 4
    assert judge(Row("", "ours", "rate.*"), figures).ratio.median == 0.2


@pytest.mark.parametrize(
    ("samples", "at_most", "verdict"),
    [
        ((3, 4, 5), False, "yes"),
        ((2, 3, 5), False, "yes, within the spread"),
        ((1, 2, 5), False, "**no**, within the spread"),
        ((1, 2), False, "**no**"),
        ((1, 2), True, "yes"),
        ((4, 5), True, "**no**"),
    ],
)
def test_verdicts(samples, at_most, verdict):
    figures = {"top": figure("s", *samples), "bottom": figure("s", 1)}
    assert report.verdict(judge(Row("", "top", "bottom", 3, at_most), figures)) == verdict


def test_a_missing_side_never_meets_a_target():
    outcome = judge(Row("", "top", "bottom", 3), {"top": figure("s", 100)})
    assert (outcome.met, report.verdict(outcome)) == (False, "not measured")


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (0.012345, "0.0123"), (2.5, "2.50"), (10712.4, "10,712")]
)
def test_numbers_have_three_digits(value, text):
    assert report.number(value) == text


def test_results_survive_storage_and_the_report_hides_no_failure(tmp_path):
    results = Results(
        {"Processor": "abacus"},
        {
            "python": Findings(
                {"python.update.first.wall": figure("s", 1, 2, 4, what="ours")}, {"fedagg": 0.5}
            ),
            "flower": Findings({"flower.start_server.first.wall": figure("s", 20, what="a | b")}),
            "superlink": Findings(notes={"progress": "It was half done."}, failure="it ran out of time"),
        },
    )
    save(results, tmp_path / "results.json")
    assert Results.load(tmp_path / "results.json") == results

    lines = report.markdown(results).splitlines()
    row = r"10.0 (5.00 to 20.0) | 8 | yes, within the spread | 20.0 s: a \| b | 2.00 s (1.00 to 4.00): ours"
    assert f"| Flower's wall time for A, to ours (update) | {row} |" in lines
    assert "The group `superlink` did not finish: it ran out of time. It was half done." in lines
    assert "| fedagg | 0.500 |" in lines
