"""What a whole federation stored with 0.1.0 still works: identities, credentials, later runs and a residual.

In the archive, the run `first` has finished with the model [1, 2, 3, 4]. The run `second` began from zeros
with `--rounds 2 --clients-per-round 2 --set lr=0.5`, and an admin then set `epochs=3`. In its first round,
site-a has pushed the delta [8, 0, 2, 0] with `--top-k 0.25`, so its residual file holds the 2.
"""

from pathlib import Path

import fedagg

from tests.harness import f32, load_model, save_model

from .stored_run import extract

ARCHIVE = Path(__file__).with_name("enrolled-sites.tar.xz")


def test_a_later_run_finishes_with_its_sites_own_files(daemon, tmp_path):
    extract(ARCHIVE, tmp_path)
    server = daemon(None, state_dir=tmp_path / "state", identities=tmp_path / "identities", rounds=1)
    with (
        fedagg.Client(server.address, credentials=tmp_path / "site-b.credentials") as site_b,
        fedagg.Admin(server.address, credentials=tmp_path / "admin.credentials") as admin,
    ):
        assert [(run.name, run.state) for run in admin.list_runs()] == [
            ("first", "finished"),
            ("second", "running"),
        ]
        for task in site_b.rounds():
            assert task.config == {"lr": 0.5, "epochs": 3}
            task.push({"w": f32(0, 0, 0, 2)}, weight=1, delta=True)
            if task.round == 2:
                save_model(tmp_path / "delta.safetensors", {"w": f32(1, 0, 0, 0)})
                pushed = server.cli(
                    *(
                        "push",
                        tmp_path / "delta.safetensors",
                        "--delta",
                        "--weight=1",
                        "--round=2",
                        "--top-k=0.25",
                    ),
                    *(
                        "--residual",
                        tmp_path / "site-a.residual",
                        "--credentials",
                        tmp_path / "site-a.credentials",
                    ),
                )
                assert pushed.returncode == 0, pushed.stderr
        assert site_b.final_model()["w"].tolist() == [4, 0, 1, 2]
    assert load_model(server.model_path(1))["w"].tolist() == [1, 2, 3, 4]
