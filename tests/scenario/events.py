"""What can happen in a story. Each event must work in any state, since shrinking leaves out others."""

import random
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from tests.harness import eventually

from . import checks
from .model import METADATA, initial_model
from .plan import RELAY_NAMES, SOLO, draw_rate, draw_size, draw_tuning
from .reference import configured_rate
from .updates import FAULTS


class Event(NamedTuple):
    play: Callable
    weight: float
    suits: Callable  # takes a Plan


EVENTS = {}


def event(weight, suits=lambda plan: True):
    def register(play):
        EVENTS[play.__name__] = Event(play, weight, suits)
        return play

    return register


def topology_is(*topologies):
    return lambda plan: plan.topology in topologies


def _a_site(scene):
    node = scene.choose(scene.running)
    return node, scene.choose(node.names)


def _a_root(scene):
    return scene.choose([node for node in scene.roots if node.process])


def _rng(scene):
    return random.Random(int(scene.random.integers(2**32)))


# ---- Sites


@event(12)
def push(scene):
    node, name = _a_site(scene)
    scene.push(node, scene.make_update(name, scene.choose([scene.open_round(node)] * 3 + [0])))


@event(5)
def push_from_an_old_version(scene):
    node, name = _a_site(scene)
    scene.push(node, scene.make_update(name, max(1, scene.open_round(node) - scene.choose([1, 1, 2, 5]))))


@event(3)
def abstain(scene):
    node, name = _a_site(scene)
    scene.push(node, scene.make_update(name, scene.open_round(node), weight=0, tensors={}))


@event(4)
def push_something_wrong(scene):
    node, name = _a_site(scene)
    fault = scene.choose(list(FAULTS))
    update = scene.make_update(name, scene.open_round(node), spoil=FAULTS[fault])
    update.fault = fault
    scene.push(node, update)


@event(2)
def hang_up_in_a_push(scene):
    node, name = _a_site(scene)
    update = scene.make_update(name, scene.open_round(node))
    update.fault = "no end to its stream"
    scene.say(f"to {node}:", update)
    scene.raw.cut_off(node, update)


@event(3)
def push_the_same_again(scene):
    sent = [each for each in list(scene.updates.values()) if each.messages and each.round and each.receipts]
    if sent:
        update = scene.choose(sent[-5:])
        if nodes := [node for node in scene.running if update.name in node.names]:
            scene.push(scene.choose(nodes), update)


@event(3)
def push_all_at_once(scene):
    for _ in range(5):
        node, name = _a_site(scene)
        update = scene.make_update(name, scene.open_round(node))
        scene.say(f"to {node}, with no wait:", update)
        scene.raw.send(node, update)


@event(8)
def take_a_task(scene):
    scene.take_task(*_a_site(scene), evaluates=bool(scene.random.integers(2)), comes_back=True)


@event(6)
def evaluate(scene):
    node = scene.choose(scene.running)
    for name in node.names[:2]:
        scene.take_task(node, name, evaluates=True, after_round=2**31)


@event(8)
def let_a_stock_site_train(scene):
    site = scene.choose(scene.stock)
    scene.say(f"it is the turn of {site}")
    site.give_turn(timeout=0.1)


@event(6, lambda plan: plan.is_masked)
def let_every_stock_site_train(scene):
    """The story goes on meanwhile, so the next event meets the groups in any phase. Gives their round."""
    round = scene.open_round(scene.root)
    scene.say("it is the turn of every stock site")
    for turn in range(2):
        for site in scene.stock:
            if turn < len(site.names):
                site.give_turn(timeout=0.05 if turn + 1 < len(site.names) else 0)
    time.sleep(scene.random.random() * 0.1)
    return round


def _fill_round(scene, send):
    scene.release()
    round = scene.open_round(scene.root)
    if scene.relay in scene.running and scene.random.integers(3):
        for name in RELAY_NAMES:
            send(scene.relay, name, round)
        time.sleep(0.02)
    for name in scene.random.permutation(scene.root.names):
        node = _a_root(scene)
        if scene.status(node).open_round != round:
            break
        send(node, str(name), round)
    scene.publish()
    scene.await_version(round, timeout=0.1)


@event(14)
def fill_the_round(scene):
    if scene.plan.is_masked:
        scene.release()
        round = let_every_stock_site_train(scene)
        scene.await_version(round, timeout=0.5)
        return
    _fill_round(scene, lambda node, name, round: scene.push(node, scene.make_update(name, round)))


@event(2)
def fill_the_round_with_abstentions(scene):
    _fill_round(
        scene,
        lambda node, name, round: scene.push(node, scene.make_update(name, round, weight=0, tensors={})),
    )


@event(2)
def let_time_pass(scene):
    scene.say("a third of a second passes")
    time.sleep(0.35)


# ---- Admins


@event(1)
def pause(scene):
    node = scene.choose(scene.running)
    if scene.demand(node, "pause"):
        assert scene.status(node).paused


@event(4)
def resume(scene):
    for node in scene.running:
        if scene.status(node).paused:
            scene.demand(node, "resume")


@event(3)
def close_the_round(scene):
    node = scene.choose(scene.running)
    before = scene.status(node)
    if (
        not scene.order(node, "close_round")
        and before.state == "open"
        and before.accepted >= before.min_clients
    ):
        assert scene.open_round(node) != before.open_round or len(scene.roots) > 1, (
            "a quorum could not be closed"
        )


@event(4)
def extend(scene):
    scene.demand(_a_root(scene), "extend", scene.choose([1, 3]))


@event(2)
def adjust_the_size(scene):
    node = scene.choose(scene.running)
    size = draw_size(_rng(scene), scene.plan.fixed)
    if node is scene.relay:
        scene.order(node, "adjust", clients_per_round=min(size["clients_per_round"], len(RELAY_NAMES)))
    elif not scene.has_named_cohort():
        with scene.changing_options(node):
            obeyed = scene.order(node, "adjust", **size)
        if obeyed:
            assert scene.ledger.options["clients_per_round"] == size["clients_per_round"]


@event(2)
def adjust_a_setting(scene):
    rate = scene.choose([0.125, 0.25, 0.75])
    with scene.changing_options() as options:
        if scene.demand(_a_root(scene), "adjust", config={"lr": rate}):
            options["set"] = [f"lr={rate}"]


@event(4, lambda plan: "optimizer" in plan.fixed)
def adjust_the_learning_rate(scene):
    """The answer names the first round with the new rate, so no round may have either."""
    node, rate = _a_root(scene), draw_rate(_rng(scene), scene.plan.fixed["optimizer"])
    if scene.ledger.is_stopped:
        return
    with node.admin() as admin:
        first_round = admin.adjust(server_lr=rate)
    scene.say(f"at {node}: adjust(server_lr={rate}) applies from round {first_round}")
    scene.ledger.change(scene.ledger.options | {"adjusted_lr": rate}, first_round, first_round - 1)
    running = [root for root in scene.roots if root.process]
    eventually(lambda: all(float(scene.status(root).settings["server-lr"]) == rate for root in running))


@event(2)
def block(scene):
    node = scene.choose(scene.running)
    names = [*RELAY_NAMES, SOLO] if node is scene.relay else scene.deployment.names_at_root
    name = scene.choose(names)
    scene.ledger.blocked.add(name)
    scene.demand(node, "block", name)


@event(2)
def unblock(scene):
    for node in scene.running:
        for name in scene.status(node).blocked:
            scene.demand(node, "unblock", name)


@event(3)
def roll_back(scene):
    version = max(0, scene.ledger.newest - scene.choose([0, 1, 2]))
    is_allowed = version == scene.ledger.newest and scene.plan.fixed["aggregator"] not in (
        "scaffold",
        "external",
    )
    (scene.demand if is_allowed else scene.order)(_a_root(scene), "roll_back", version)


@event(8, lambda plan: "hold" in plan.adjustable)
def release_to_a_cohort(scene):
    count = scene.random.integers(scene.status().min_clients, 9)
    scene.release([str(name) for name in scene.random.permutation(scene.deployment.names_at_root)[:count]])


@event(6, lambda plan: plan.fixed["aggregator"] == "external")
def publish(scene):
    scene.publish()


@event(2, topology_is("cluster"))
def drain_a_replica(scene):
    node = _a_root(scene)
    scene.demand(node, "drain")
    scene.push(scene.choose([each for each in scene.running if each is not node]), scene.make_update("a", 0))
    scene.demand(node, "drain", False)


@event(0.3)
def stop_the_run(scene):
    if scene.order(scene.root, "stop_run"):
        with scene.root.admin() as admin:  # a run that had finished is not stopped, and can still be extended
            scene.ledger.is_stopped = admin.list_runs()[-1].state == "stopped"


@event(1.5, topology_is("single"))
def start_another_run(scene):
    stop_the_run(scene)
    checks.check_run(scene)
    rng, name = _rng(scene), f"run-{len(scene.ledgers) + 1}"
    own = (
        {"rounds": rng.choice([0, 4])} | draw_size(rng, scene.plan.fixed) | draw_tuning(rng, scene.plan.fixed)
    )
    model = initial_model(scene.plan, scene.random)
    with scene.root.admin() as admin:
        scene.say(f"the admin starts {name} with {own}")
        admin.start_run(name, model, metadata=METADATA, **own)
    scene.begin_ledger(name, model, scene.daemon_options | own, is_tied=True)
    scene.ledger.own_options = set(own)


@event(1, topology_is("single"))
def delete_an_old_run(scene):
    if len(scene.ledgers) > 1:
        scene.order(scene.root, "delete_run", scene.choose(scene.ledgers[:-1]).name)


# ---- Restarts


def _a_signal(scene):
    return scene.choose([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])


def _restart(scene, node, **changes):
    """Restarts it in a way that must leave the run's terms as they were."""
    before = scene.status(node)
    scene.take_down(node, _a_signal(scene))
    assert scene.bring_up(node, **changes)
    checks.check_terms_kept(before, scene.status(node))


@event(3)
def restart(scene):
    _restart(scene, scene.choose(scene.running))


@event(3)
def restart_with_options_left_out(scene):
    node = scene.choose(scene.running)
    given = scene.plan.at_relay if node is scene.relay else scene.daemon_options
    _restart(scene, node, **{name: None for name in sorted(given) if scene.random.integers(2)})


def _restart_the_roots(scene, changes, forgotten=()):
    scene.deployment.start()
    with scene.changing_options() as options:
        for node in scene.roots:
            scene.take_down(node, _a_signal(scene))
            if scene.bring_up(
                node, **changes, **dict.fromkeys(forgotten), reset=[*map(_flag, forgotten)] or None
            ):
                scene.daemon_options = _without(scene.daemon_options | changes, forgotten)
                rate = configured_rate(options)
                options |= _without(changes, scene.ledger.own_options)
                for name in set(forgotten) - scene.ledger.own_options:
                    options.pop(name, None)
                if "server_lr" in forgotten or configured_rate(options) != rate:
                    options.pop("adjusted_lr", None)
            node.options["reset"] = None
            while scene.plan.topology == "cluster" and scene.status(node).state == "publishing":
                time.sleep(0.2)  # a replica's changes wait until a round that is closing has been published


def _flag(name):
    return name.replace("_", "-")


def _without(options, names):
    return {name: value for name, value in options.items() if name not in names}


@event(3)
def restart_with_other_options(scene):
    rng = _rng(scene)
    size = draw_size(rng, scene.plan.fixed) if rng.random() < 0.5 and not scene.has_named_cohort() else {}
    _restart_the_roots(scene, draw_tuning(rng, scene.plan.fixed) | size)


@event(1)
def restart_with_an_option_reset(scene):
    tuned = scene.daemon_options.keys() & {"server_lr", "beta1", "beta2", "trim_fraction", "krum_keep"}
    _restart_the_roots(scene, {}, [scene.choose(["evaluate_every", *sorted(tuned)])])


@event(3)
def kill_during_pushes(scene):
    push_all_at_once(scene)
    time.sleep(scene.random.random() * 0.01)
    node = scene.choose(scene.running)
    scene.take_down(node, signal.SIGKILL)
    scene.bring_up(node)


@event(2, topology_is("relay"))
def push_while_the_parent_is_down(scene):
    if scene.relay.process:
        parent = scene.root
        scene.take_down(parent, _a_signal(scene))
        for name in RELAY_NAMES:
            scene.push(scene.relay, scene.make_update(name, scene.open_round(scene.relay)))
        scene.bring_up(parent)


@event(1.5, topology_is("relay", "cluster"))
def take_one_down(scene):
    """A relay or one replica, which stays down while the story goes on."""
    if scene.running == scene.deployment.nodes:
        scene.take_down(scene.relay or scene.choose(scene.roots), _a_signal(scene))


@event(5, topology_is("relay", "cluster"))
def bring_all_up(scene):
    for node in scene.deployment.nodes:
        if not node.process:
            scene.bring_up(node)
