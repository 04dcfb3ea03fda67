"""Draws a story from a seed, plays it, and shrinks it if it fails."""

import random
import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import fedagg
import numpy as np

from . import ending
from .events import EVENTS
from .plan import Plan, draw_plan
from .scene import Scene

PATIENCE = 60  # seconds for which honest sites wait for progress; only a failing story waits this long


@dataclass(frozen=True)
class Story:
    seed: int
    plan: Plan
    events: tuple[tuple[str, int], ...]  # each with a seed of its own, so it draws the same if others go


@dataclass(frozen=True)
class Outcome:
    story: Story
    failure: str | None = None  # where it failed, which tells one failure from another
    account: str = ""
    published_versions: int = 0
    checked_versions: int = 0  # the others were removed before the story could download them


def draw_story(seed):
    rng = random.Random(seed)
    plan = draw_plan(rng)
    weights = {name: event.weight for name, event in EVENTS.items() if event.suits(plan)}
    names = rng.choices(list(weights), list(weights.values()), k=rng.randint(10, 50))
    return Story(seed, plan, tuple((name, rng.getrandbits(32)) for name in names))


def play(story, etcd_endpoints, patience=PATIENCE):
    warnings.simplefilter("ignore", fedagg.UpdateWarning)  # stock sites are often late
    narration = []
    with (
        tempfile.TemporaryDirectory(prefix="scenario-") as folder,
        Scene(Path(folder), story.plan, etcd_endpoints, patience, narration) as scene,
    ):
        try:
            scene.begin()
            for name, seed in story.events:
                scene.random = np.random.default_rng(seed)
                scene.say(f"[{name}]")
                EVENTS[name].play(scene)
                scene.observe()
            ending.finish(scene)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if Path(frame.filename).parent == Path(__file__).parent]
            return Outcome(story, f"{ours[-1].name}:{ours[-1].lineno}", _account(story, scene, error))
        return Outcome(story, None, "", scene.published_versions, scene.checked_versions)


def _ends(lines, count):
    return lines if len(lines) <= 2 * count else [*lines[:count], "...", *lines[-count:]]


def _account(story, scene, error):
    lines = [f"Seed {story.seed} fails with these {len(story.events)} events.", str(story.plan), ""]
    lines += _ends([" ".join(map(str, words)) for words in scene.narration], 150)
    for node in scene.deployment.nodes:
        if (node.folder / "stderr").exists():
            lines += ["", f"---- log of {node}", *_ends(node.log.splitlines(), 25)]
    return "\n".join([*lines, "", *traceback.format_exception(error)])


def shrink(outcome, attempt, seconds):
    """Leaves out events while `attempt(story)` fails in the same place, and gives the last Outcome."""
    deadline = time.monotonic() + seconds
    size = max(len(outcome.story.events) // 2, 1)
    while size:
        start = 0
        while start < len(events := outcome.story.events) and time.monotonic() < deadline:
            shorter = attempt(replace(outcome.story, events=events[:start] + events[start + size :]))
            if shorter.failure == outcome.failure:
                outcome = shorter
            else:
                start += size
        size //= 2
    return outcome


def play_seed(seed, etcd_endpoints, shrinking_seconds):
    outcome = play(draw_story(seed), etcd_endpoints)
    if outcome.failure:
        return shrink(outcome, lambda story: play(story, etcd_endpoints, patience=8), shrinking_seconds)
    return outcome
