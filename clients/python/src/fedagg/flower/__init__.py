"""Runs a Flower app's client against a fedagg daemon, with no change to the app.

    with fedagg.Client("host:7070", name="site-a") as client:
        fedagg.flower.run(app, client, node_config={"partition-id": 0})

`python -m fedagg.flower --help` shows the same from the shell. Only Flower's public modules are imported.
"""

from . import _versions  # noqa: F401  # first, since the other modules fail obscurely on an old Flower
from ._differences import StrategyError
from ._node import AppError
from ._plan import Plan
from ._project import Project
from ._run import run

__all__ = ["AppError", "Plan", "Project", "StrategyError", "run"]
