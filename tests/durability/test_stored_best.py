"""A stored run keeps its best version, though today's comparison would have chosen another.

The archive has a finished run from a fedagg that compared whole means. Site a scored 0.6, 0.7, 0.8 and 0.8.
Site b scored 0.2, nothing, 0.4 and 0.5, so version 2 was the best.
"""

from pathlib import Path

import pytest

from .stored_run import extract


@pytest.mark.parametrize("goal", ["acc:max", None])
def test_the_best_version_is_not_deleted(daemon, tmp_path, goal):
    extract(Path(__file__).with_name("best-by-whole-means.tar.xz"), tmp_path)
    options = {"rounds": 4, "clients_per_round": 2, "keep_versions": 1, "keep_best": goal}
    server = daemon(None, state_dir=tmp_path / "best", **options)
    server.restart()
    server.stop()
    assert server.kept_versions() == [2, 4]
    assert (server.state_dir / "models/best.safetensors").resolve() == server.model_path(2)
