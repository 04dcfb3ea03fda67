"""--cohort and --roster: who gets a place, what the rest are told, and that the counts add up."""

import collections
import json
import re

import fedagg
import pytest

from tests.harness import ROOT, Daemon, eventually, f32, push_messages, refusal_of, run_cli

MODEL = {"w": f32(0)}
NAMES = [f"device-{number}" for number in range(12)]


def order(names, seed, round):
    """By the code on the page."""
    scope = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/cohorts.md").read_text(), re.DOTALL)[1], scope
    )
    return scope["order"](names, seed, round)


@pytest.fixture
def roster(tmp_path):
    path = tmp_path / "roster.txt"
    path.write_text("\n".join(NAMES))
    return path


def ask(server, name, **fields):
    return server.client.wait(name, comes_back=True, **fields).WhichOneof("answer")


def counts(record):
    """Selected, accepted, refused, abandoned and still out."""
    parts = record.accepted, record.refused, record.abandoned, getattr(record, "outstanding", 0)
    assert record.selected == sum(parts)
    return record.selected, *parts


def test_a_roster_gives_the_documented_cohorts(daemon, roster):
    server = daemon(MODEL, roster=roster, seed=7, clients_per_round=2, over_select=1.5)
    for round in (1, 2, 3):
        cohort = order(NAMES, 7, round)[:3]
        assert sorted(server.client.status().awaited) == sorted(cohort)
        assert {name for name in [*NAMES, "stranger"] if ask(server, name) == "task"} == set(cohort)
        server.client.push(cohort[0], {"w": f32(round)})
        server.client.push(cohort[2], {"w": f32(3 * round)})
        assert server.client.pull(round)["w"].tolist() == [2 * round]
    history = server.client.history().round
    assert [counts(summary) for summary in history] == [(3, 2, 0, 1, 0)] * 3
    assert history[-1].missing == [cohort[1]]
    assert "'stranger' asks for a task, but is not on the roster" in server.log


def test_a_push_without_a_place_is_refused_from_its_header(daemon, roster):
    server = daemon(MODEL, roster=roster, over_select=1)
    for name, why in ((order(NAMES, 0, 1)[1], "other clients"), ("stranger", "not on the roster")):
        with server.client.upload(push_messages(name, MODEL)[0]) as upload:
            refusal = refusal_of(upload.admission)
        assert (refusal.reason, refusal.retry_after_ms) == ("not_selected", 0)
        assert why in refusal.message
    assert "1 selected: 0 accepted, 0 refused, 0 abandoned, 1 still out" in server.cli("status").stdout


@pytest.mark.threads
def test_lost_places_pass_down_the_order_and_survive_a_crash(daemon, roster):
    server = daemon(MODEL, roster=roster, clients_per_round=2, over_select=1)
    first, second, third, fourth, fifth = order(NAMES, 0, 1)[:5]
    server.client.push(first, {"w": f32(1)})
    waiting = server.client.start_wait(third)  # as a client that does not know `later`
    assert next(waiting).HasField("heartbeat")
    assert refusal_of(server.client.push, second, {"w": f32(float("nan"))}).reason == "non_finite"
    assert list(waiting)[-1].task.round == 1
    assert counts(server.client.status()) == (3, 1, 1, 0, 1)

    eventually(lambda: (server.state_dir / "rounds/cohort.log").read_bytes().count(third.encode()) >= 2)
    server.kill()
    assert run_cli("verify", server.state_dir).returncode == 0
    server.start()
    assert counts(server.client.status()) == (3, 1, 1, 0, 1)
    assert [ask(server, name) for name in (second, third, fourth)] == ["later", "task", "later"]

    assert refusal_of(server.client.push, third, {"v": f32(0)}).reason == "unknown_tensor"
    assert [ask(server, name) for name in (fifth, fourth)] == ["later", "task"]
    assert refusal_of(server.client.push, third, MODEL).reason == "not_selected"
    server.client.push(fourth, {"w": f32(5)})
    assert server.client.pull(1)["w"].tolist() == [3]
    assert counts(server.client.status().history[0]) == (4, 2, 2, 0, 0)


def test_the_only_client_online_gets_an_abandoned_place(daemon, tmp_path):
    names = [f"device-{number}" for number in range(20_000)]
    (tmp_path / "many").write_text("\n".join(names))
    server = daemon(MODEL, roster=tmp_path / "many", over_select=1, abandon_after="100ms", rounds=1)
    with fedagg.Client(server.address, name=order(names, 0, 1)[-1]) as client:
        assert [task.push(MODEL, weight=1).accepted for task in client.rounds()] == [True]
        summary = client.history().rounds[0]
    assert 2 <= counts(summary)[3] < 100


def test_a_client_that_lost_its_place_is_told_and_can_be_needed_again(daemon):
    server = daemon(MODEL, cohort=True, over_select=1, rounds=1)
    with fedagg.Client(server.address, name="a") as client:
        tasks = client.rounds()
        task = next(tasks)
        with pytest.raises(fedagg.Refused):
            task.push({"v": f32(1)}, weight=1)
        assert ask(server, "b") == "task"
        with pytest.warns(fedagg.UpdateWarning, match="gone to another client"):
            assert task.push(MODEL, weight=1).reason == "not_selected"
        server.restart(abandon_after="300ms")  # b never comes back
        assert [task.push(MODEL, weight=1).accepted for task in tasks] == [True]
    assert counts(server.client.status().history[0])[1:3] == (1, 1)


def test_without_a_roster_the_slow_to_ask_take_turns_with_the_fast(daemon):
    server = daemon(MODEL, cohort=True, clients_per_round=2, over_select=1)
    cohorts = []
    for round in range(1, 5):
        cohorts.append("".join(name for name in "abcdef" if ask(server, name) == "task"))
        for name in cohorts[-1]:
            server.client.push(name, MODEL)
        server.client.pull(round)
    assert cohorts == ["ab", "cd", "ef", "ab"]


@pytest.mark.parametrize("drawn", [False, True])
def test_many_names_in_one_process(daemon, roster, drawn):
    options = {"roster": roster} if drawn else {"cohort": True, "durability": "round"}
    server = daemon(MODEL, clients_per_round=3, over_select=1, rounds=4, **options)
    trained = collections.defaultdict(set)
    with fedagg.Client(server.address, names=NAMES) as client:
        for task in client.rounds():
            assert task.push({"w": task.model["w"] + 1}, weight=1).accepted
            trained[task.round].add(task.name)
        assert client.final_model()["w"].tolist() == [4]
    if drawn:
        assert trained == {round: set(order(NAMES, 0, round)[:3]) for round in range(1, 5)}
    else:  # a round may open just as any name asks, but its other two places go to names that have had none
        assert len(set().union(*trained.values())) >= 9


def test_rosters_as_people_save_them(daemon, tmp_path):
    names = ["Zürich 1", "b", "東京", "d", "e", "f"]
    text = "\r\n".join(["", f" {names[5]}\t", *names, "  ", "b\N{NO-BREAK SPACE}", ""])
    forms = [text.encode("utf-8-sig"), ("\ufeff" + text).encode("utf-16-be"), text.encode("utf-16")]
    forms.append("\r".join(reversed(names)).encode())
    for number, form in enumerate(forms):
        (tmp_path / str(number)).write_bytes(form)
        server = daemon(MODEL, roster=tmp_path / str(number), over_select=10)
        assert list(server.client.status().awaited) == order(names, 0, 1)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\r\n\r\nZürich\r\n".encode("latin-1"), {}, "line 3: it is neither UTF-8 nor UTF-16"),
        ("a\nb".encode("utf-16-le"), {}, "line 1: it is neither UTF-8 nor UTF-16"),
        ("a\nb\n".encode("utf-16") + b"\x00\xd8", {}, "line 3: it is neither UTF-8 nor UTF-16"),
        (b"a\nb\a7\n", {}, "line 2: expected a client name"),
        (b"", {}, "has 0 distinct names"),
        (b"a\na\n", {"clients_per_round": 2}, "has 1 distinct name, one to a line, but a round needs 2"),
        (b"a", {"over_select": 0.3}, "--over-select must be from 1 to 100"),
    ],
)
def test_a_start_that_could_not_work_is_refused(tmp_path, content, options, message):
    (tmp_path / "roster").write_bytes(content)
    server = Daemon(tmp_path, MODEL, roster=tmp_path / "roster", **options)
    result = run_cli(*server.arguments())
    assert result.returncode != 0
    assert message in result.stderr
    assert not server.state_dir.exists()


@pytest.mark.release
def test_a_million_names_stay_within_the_plan(daemon, tmp_path):
    path = tmp_path / "million"
    path.write_text("".join(f"device-{number}\n" for number in range(1_000_000)))
    server = daemon(MODEL, roster=path, over_select=1)
    server.client.push(server.client.status().awaited[0], MODEL)
    server.client.pull(1)
    with open(f"/proc/{server.process.pid}/status") as status:
        peak = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) * 1024
    plan = run_cli("plan", "--model", server.options["model"], "--roster", path, "--json")
    assert peak < json.loads(plan.stdout)["memory"]["algorithm"]
