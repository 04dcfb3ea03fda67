"""The curves that a history draws."""

import fedagg
import pytest
from matplotlib import pyplot

pytestmark = pytest.mark.ml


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
