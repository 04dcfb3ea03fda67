"""The example notebook, and the plot that it draws."""

import os
import re

import fedagg
import nbclient
import nbformat
import pytest
from matplotlib import pyplot

from tests.harness import ROOT

pytestmark = pytest.mark.ml

FAILING_CELL = """
def train(task):
    return 1 / len([])

try:
    fedagg.simulate(train, 1, {"w": [0.0]}, rounds=1, progress=False)
except fedagg.SimulationError as error:
    print(error)
"""


def test_the_notebook_trains_and_plots(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, os.fspath(tmp_path / name))
    notebook = nbformat.read(ROOT / "examples/notebook/digits.ipynb", 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(FAILING_CELL))

    *cells, failing = nbclient.execute(notebook).cells

    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    text = "".join(output.get("text", "") for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert "Round 20/20: 100%" in text
    assert "Warning" not in text
    assert float(re.search(r"Together: (.*)%", text)[1]) > 90
    assert float(re.search(r"alone: (.*)%", text)[1]) < 80
    assert "in train\n    return 1 / len([])" in "".join(output.text for output in failing.outputs)


def test_a_plot_has_a_panel_for_each_metric():
    def trained(round, metrics):
        return fedagg.RoundSummary(round, 1, 0, 1.0, metrics, 0.0, 0, False, [], 0)

    def evaluated(version, metrics):
        return fedagg.EvaluationSummary(version, 1, 1.0, metrics, False, False)

    def curves(axes):
        return {line.get_label(): line.get_xydata().tolist() for line in axes.lines}

    odd = r"$\not math$"
    rounds = [trained(1, {"loss": 3.0}), trained(2, {}), trained(3, {"loss": 1.0})]
    history = fedagg.History(rounds, [evaluated(0, {"loss": 5.0, odd: 0.5})], [])

    panels = history.plot()
    pyplot.savefig("curves.png")
    assert {axes.get_title(): curves(axes) for axes in panels} == {
        "loss": {"training": [[1, 3], [3, 1]], "evaluation": [[0, 5]]},
        odd: {"evaluation": [[0, 0.5]]},
    }
    assert [axes.get_title() for axes in history.plot("loss")] == ["loss"]
    pyplot.close("all")
    with pytest.raises(ValueError, match=r"no metric 'los', only .*'loss'"):
        history.plot(["los"])
    with pytest.raises(ValueError, match="has no metrics"):
        fedagg.History([], [], []).plot()
