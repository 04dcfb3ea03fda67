"""What a user gives is read as it was meant, or refused by name. Nothing is ignored in silence."""

import pytest

from tests.harness import f32, run_cli

MODEL = {"w": f32(0)}


def check(tmp_path, *flags):
    return run_cli("serve", "--state-dir", tmp_path / "state", "--clients-per-round", 9, "--check", *flags)


def task_config(server):
    return {key: value.ListFields()[0][1] for key, value in server.client.wait("a").task.config.items()}


@pytest.mark.parametrize(
    ("flag", "needs"),
    [
        ("--trim-fraction=0.2", "--aggregator=trimmed-mean"),
        ("--byzantine=1", "--aggregator=krum"),
        ("--krum-keep=2", "--aggregator=multi-krum"),
        ("--population=20", "--aggregator=scaffold"),
        ("--max-staleness=3", "--mode=async"),
        ("--staleness-exponent=1", "--mode=async"),
        ("--over-select=2", "--cohort"),
        ("--abandon-after=1m", "--hold"),
        ("--dp-delta=1e-6", "--dp-noise=1 --dp-epsilon=9 --clip-norm=1"),
        ("--min-improvement=0.1", "--stop-after-stalled=2 --keep-best=acc:max"),
        ("--seed=1", None),
        ("--cluster-name=x", None),
        ("--cluster-lease=5s", None),
        ("--away-limit=5s", None),
        ("--cost-log-limit=1G", None),
    ],
)
def test_an_option_with_no_effect_is_refused(tmp_path, flag, needs):
    refused = check(tmp_path, flag)
    assert refused.returncode == 2
    assert f"{flag.partition('=')[0]} has no effect without" in refused.stderr
    assert needs is None or check(tmp_path, flag, *needs.split()).returncode == 0


def test_one_that_is_remembered_or_inherited_is_set_aside(daemon):
    server = daemon(MODEL, cohort=True, over_select=2, optimizer="adam", server_lr=0.5, bias_correction=True)
    server.restart(cohort=None, over_select=None, reset=["cohort"])
    assert server.cli("run", "stop").returncode == 0
    start = ["run", "start", "plain", "--model", server.model_path(0), "--optimizer", "none"]
    assert "--byzantine has no effect" in server.cli(*start, "--byzantine", 2).stderr
    assert server.cli(*start).returncode == 0
    server.client.push("a", {"w": f32(4)})
    assert server.client.pull(1)["w"].tolist() == [4]


def test_a_start_says_when_the_run_keeps_its_own_value(daemon):
    server = daemon(None)
    assert server.cli("run", "start", "next", "--rounds", 3).returncode == 0
    server.restart(rounds=50)
    assert "run 'next' keeps the --rounds=3 that `fedagg run start` gave it" in server.log


@pytest.mark.parametrize(
    "value", ["0,01", "no", "On", "1_500", "1,500,000", "1 500", "1.234,5", "\N{MINUS SIGN}1"]
)
def test_an_unclear_setting_is_refused_with_its_line(tmp_path, value):
    (tmp_path / "fedagg.yaml").write_text(f"set:\n  fine: 1\n  key: {value}\n")
    refused = check(tmp_path, "--config", tmp_path / "fedagg.yaml")
    assert f"fedagg.yaml, line 3: set: clients would get key as the text '{value}'" in refused.stderr
    assert f"as the text '{value}'" in check(tmp_path, "--set", f"key={value}").stderr


def test_admins_settings_are_checked_alike_and_text_stays_text(daemon):
    texts = {"sizes": "8,16,32", "release": "1.2.3", "note": "no more", "betas": "0.9,0.99"}
    server = daemon(MODEL, set=['lang="no"', *(f"{key}={value}" for key, value in texts.items())])
    assert "write false for a boolean" in server.cli("adjust", "--set", "augment=no").stderr
    assert task_config(server) == texts | {"lang": "no"}
    assert server.cli("run", "stop").returncode == 0
    assert "write a number like" in server.cli("run", "start", "next", "--set", "lr=0,01").stderr


def test_a_roster_from_a_spreadsheet_or_with_comments(daemon, tmp_path):
    lines = [
        "sep=;",
        "# sites",
        '"a"',
        "b,,",
        ";c;",
        "d # big, too",
        "Clinic #2",
        '"e, ""f""",  # g',
        '""',
        "h#i",
    ]
    (tmp_path / "roster.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    server = daemon(MODEL, roster=tmp_path / "roster.csv", over_select=20)
    assert sorted(server.client.status().awaited) == ["Clinic #2", "a", "b", "c", "d", 'e, "f"', "h#i"]


@pytest.mark.parametrize(
    "line", ["Name", "a,b", "a;100", "a\tb", '"a","b"', '"a', "'a'", "\u201ca\u201d", "- a", "a #big"]
)
def test_an_unclear_line_in_a_roster_is_refused(tmp_path, line):
    (tmp_path / "roster").write_text(f"\n{line}\n" + "\n".join("stuvwxyzq"))
    refused = check(tmp_path, "--roster", tmp_path / "roster")
    assert (refused.returncode, "roster: line 2: " in refused.stderr) == (1, True)
