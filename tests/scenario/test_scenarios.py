"""A minute of stories, and tests that the stories can fail."""

import re
import time
from dataclasses import replace

import pytest

from tests.harness import f32, run_cli

from . import reference
from .deployment import Deployment
from .events import EVENTS
from .story import Outcome, draw_story, play, play_seed, shrink

SECONDS_EACH = 20

# Options that events give at a restart, and that are therefore in no plan.
GIVEN_AT_RESTARTS = {"check", "exit-when-done", "reset"}

# Options that change neither a version nor who takes part in it, and the folder that tests each.
IRRELEVANT = {
    "advertise": "another address for the same port: tests/cluster",
    "allow-relay": "who may send a sum where nobody is enrolled: tests/cluster",
    "behind-ingress": "only lifts a check of the listening address: tests/operate",
    "cost-log-limit": "only rotates a log: tests/observe",
    "etcd-ca": "how etcd is reached: tests/etcd",
    "etcd-cert": "how etcd is reached: tests/etcd",
    "etcd-key": "how etcd is reached: tests/etcd",
    "etcd-password-file": "how etcd is reached: tests/cluster",
    "etcd-user": "how etcd is reached: tests/cluster",
    "idle-timeout": "concerns one stalled connection: tests/transport",
    "insecure": "only lifts a check of the listening address: tests/operate",
    "max-connections": "concerns connections, not rounds: tests/scale",
    "metrics-token-file": "concerns only the HTTP port: tests/operate",
    "upstream-ca": "how the parent is reached: tests/cluster",
    "upstream-key": "how the parent is reached: tests/operate",
}


def seeds_of(topology):
    return (seed for seed in range(1, 100_000) if draw_story(seed).plan.topology == topology)


@pytest.mark.threads
@pytest.mark.timeout(900)  # only a failure takes long, as it is shrunk
@pytest.mark.parametrize("topology", ["single", "relay", "cluster"])
def test_stories_end_well(topology, shared_etcd):
    deadline, published, checked = time.monotonic() + SECONDS_EACH, 0, 0
    for seed in seeds_of(topology):
        outcome = play_seed(seed, shared_etcd.endpoints, shrinking_seconds=120)
        if outcome.failure:
            pytest.fail(f"{outcome.account}\nTo play it again: scripts/test-scenarios {seed}", pytrace=False)
        published += outcome.published_versions
        checked += outcome.checked_versions
        if published >= 10 and time.monotonic() > deadline:
            break
    assert checked >= published / 2


def test_every_option_is_exercised_or_irrelevant(tmp_path):
    options = set(re.findall(r"^  --([a-z0-9-]+)", run_cli("serve", "--help").stdout, re.MULTILINE)) - {
        "help"
    }
    exercised = set(GIVEN_AT_RESTARTS)
    for seed in range(1, 201):
        plan, folder = draw_story(seed).plan, tmp_path / str(seed)
        folder.mkdir()
        with Deployment(folder, plan, {"w": f32(0)}, "127.0.0.1:1") as deployment:  # it is never started
            given = [
                name for node in deployment.nodes for name, value in node.options.items() if value is not None
            ]
        exercised |= {name.replace("_", "-") for name in given}
    assert options - exercised - IRRELEVANT.keys() == set(), (
        "add these to plan.py, or say why they are irrelevant"
    )
    assert (exercised | IRRELEVANT.keys()) - options == set(), "these are not options"
    assert exercised & IRRELEVANT.keys() == set()


def test_every_event_is_drawn():
    assert {name for seed in range(1, 201) for name, _ in draw_story(seed).events} == EVENTS.keys()


def test_a_version_that_differs_from_the_reference_fails_its_story(monkeypatch):
    """The reference is made to ignore weights, which is how a daemon that ignored them would look."""
    weighted = reference._mean
    monkeypatch.setattr(
        reference, "_mean", lambda points: weighted([each._replace(weight=1) for each in points])
    )
    story = draw_story(next(seeds_of("single")))
    size = {"clients_per_round": 4, "min_clients": 4, "rounds": 3, "set": ["lr=0.5"]}
    plan = replace(story.plan, fixed={"aggregator": "fedavg"}, adjustable=size, exits_when_done=False)

    outcome = play(replace(story, plan=plan, events=(("fill_the_round", 1),)), etcd_endpoints=None)

    assert f"Seed {story.seed} fails" in outcome.account
    assert "version 1 differs from the reference" in outcome.account


def test_a_failing_story_shrinks_to_the_events_that_matter():
    story = next(story for story in map(draw_story, range(1, 100)) if len(story.events) > 30)
    needed = (story.events[3], story.events[17], story.events[18])

    def attempt(shorter):
        if all(event in shorter.events for event in needed):
            return Outcome(shorter, "the failure")
        return Outcome(shorter, "another failure" if len(shorter.events) % 2 else None)

    assert shrink(attempt(story), attempt, seconds=60).story.events == needed
