"""The example notebook."""

import os
import re

import nbclient
import nbformat
import pytest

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
