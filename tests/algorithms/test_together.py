"""Several algorithms in one run."""

import threading

import fedagg
import numpy as np
import pytest

SITES = {"a": 3.0, "b": -1.0, "c": 100.0}  # each one's delta


@pytest.mark.threads
def test_a_private_run_with_momentum_is_steered_through_a_crash(daemon):
    noise, clip, rounds = 1e-3, 2, 3
    server = daemon(
        {"w": np.zeros(1)},
        rounds=rounds,
        clients_per_round=2,
        hold=True,
        optimizer="momentum",
        beta1=0.5,
        clip_norm=clip,
        dp_noise=noise,
        dp_epsilon=1e7,
    )

    def take_part():
        with fedagg.Client(server.address, names=list(SITES)) as client:
            for task in client.rounds():
                task.push(
                    {"w": task.model["w"] + SITES[task.name] * task.config["sign"]}, weight=ord(task.name)
                )

    sites = threading.Thread(target=take_part)
    sites.start()
    cohorts = {1: "ab", 2: "bc", 3: "ac"}
    with fedagg.Admin(server.address, token_file=server.state_dir / "admin.token") as admin:
        for turn in admin.rounds():
            if turn.round == 2:
                server.kill()
                server.start()
            turn.release(cohort=list(cohorts[turn.round]), config={"sign": (-1) ** turn.round})
        result = admin.pull()["w"]
    sites.join()

    x = velocity = 0
    for round, cohort in cohorts.items():
        velocity = 0.5 * velocity + np.mean(
            [np.clip(SITES[name] * (-1) ** round, -clip, clip) for name in cohort]
        )
        x += velocity
    assert result == pytest.approx(x, abs=10 * rounds * noise * clip)
