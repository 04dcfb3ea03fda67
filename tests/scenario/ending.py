"""The end of every story: whatever has happened, honest sites get further versions, and end with the run."""

import signal
import time

from . import checks, events
from .plan import RELAY


def finish(scene):
    scene.say("---- from here on, every site is honest")
    events.bring_all_up(scene)
    if not scene.ledger.is_stopped:
        events.resume(scene)
        events.unblock(scene)
        _make_further_versions(scene)
    _end_the_run(scene)
    scene.raw.wait_for_all(scene.patience)
    checks.check_run(scene)
    # A private run that has spent its budget keeps the open round, which a larger budget would publish.
    status = scene.status()
    may_keep_updates = status.HasField("privacy") and not (
        status.privacy.rounds_left or scene.ledger.is_stopped
    )
    for node in reversed(scene.deployment.nodes):
        scene.take_down(node, signal.SIGTERM)
        if not may_keep_updates:
            checks.check_updates_erased(node)
    # That switch is refused unless the run's own options, and the daemon's, give it an end.
    if scene.plan.exits_when_done and scene.ledger.options["rounds"] and scene.daemon_options["rounds"]:
        assert scene.bring_up(scene.roots[0], exit_when_done=True)
        scene.roots[0].wait_for_exit()


def _work_until(scene, goal, what):
    deadline = time.monotonic() + scene.patience
    while not goal(status := scene.observe()):
        assert time.monotonic() < deadline, f"honest sites wait in vain for {what}:\n{_state_of(scene)}"
        scene.release()
        scene.publish()
        yield status
        time.sleep(0.01)


def _state_of(scene):
    def brief(node):
        status = scene.status(node)
        for name in ("history", "evaluations", "settings"):
            status.ClearField(name)
        return f"{node}: {' '.join(str(status).split())}"

    sites = [f"{site}: tasks {site.newest_task}, ended {site.final_version}" for site in scene.stock]
    return "\n".join([*map(brief, scene.running), *sites])


def _take_turns(scene, nodes):
    """Lets each stock site of these daemons train, and each raw site until a round has closed."""
    for site in scene.stock:
        if site.node in nodes:
            site.give_turn()
    if roots := [node for node in nodes if node is not scene.relay]:
        _ask_for_tasks(scene, roots)
    if scene.relay:
        _ask_for_tasks(scene, [scene.relay])


def _ask_for_tasks(scene, nodes):
    round = scene.open_round(nodes[0])
    # Raw sites that cannot mask would fill each round with abstentions, so they only evaluate, unless an
    # admin has named the round's sites.
    after_round = 2**31 if scene.plan.is_masked and not scene.has_named_cohort() else 0
    for name in nodes[0].names:
        node = scene.choose(nodes)
        if scene.open_round(node) == round:
            scene.take_task(node, name, evaluates=True, comes_back=True, after_round=after_round)


def _make_further_versions(scene):
    """Extends the run until each stock name has had a task for a new version, and any relay has counted."""
    ledger, start = scene.ledger, scene.observe().version

    def relay_has_counted():
        records = scene.history(scene.root).trained
        return any(record.client == RELAY and record.version > start for record in records)

    def is_done(status):
        if status.HasField("privacy") and status.privacy.rounds_left == 0:
            return True
        tasks = [
            site.newest_task.get((ledger.run_id, name), 0) for site in scene.stock for name in site.names
        ]
        return min(tasks) > start and (not scene.relay or relay_has_counted())

    for status in _work_until(scene, is_done, "a further version"):
        if status.state == "finished" or 0 < status.rounds < status.version + 3:
            scene.order(scene.root, "extend", rounds=status.version + 6)
        # The parent's own sites are quicker than a relay, and would fill every round before its sum came.
        relay_is_busy = scene.relay and scene.status(scene.relay).upstream.state not in _WAITING_FOR_PARENT
        _take_turns(scene, [scene.relay] if relay_is_busy else scene.running)


_WAITING_FOR_PARENT = ("awaiting_task", "awaiting_version")


def _end_the_run(scene):
    run_id, last = scene.ledger.run_id, scene.observe().version + 2

    def is_over(status):
        others = [scene.status(node) for node in scene.running]
        joined = [site for site in scene.stock if any(run == run_id for run, _ in list(site.newest_task))]
        if any((each.state, each.version) != ("finished", status.version) for each in others):
            return False
        ends = {site.final_version.get(run_id) for site in joined}
        if None in ends:
            return False
        # A site may have left at an earlier end, which a rollback or a quick extension has since moved.
        # The last evaluation then waits for that site until its timeout.
        # So it does for a site that was still blocked when an admin stopped the run.
        is_waiting = any(each.evaluating and not each.blocked for each in others)
        return bool(ends - {status.version}) or not is_waiting

    for status in _work_until(scene, is_over, "the end of the run"):
        if status.state != "finished" and not 0 < status.rounds <= last:
            last = max(last, status.version + 2)
            scene.order(scene.root, "extend", rounds=last)
        _take_turns(scene, scene.running)
