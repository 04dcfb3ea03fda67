"""What must be true of a run, whatever its story was."""

import stat
from collections import Counter, defaultdict

import ml_dtypes
import numpy as np

from tests.harness import run_cli

from . import reference
from .model import CONTROL, METADATA, PRIVATE_VALUE
from .plan import RELAY
from .updates import counted_round


def check_run(scene):
    """Checks the served run, which must have ended."""
    ledger, status = scene.ledger, scene.observe()
    for node in scene.running:
        scene.pull(node)  # every daemon must serve the same bytes
    history = scene.history(scene.root)
    at_relay = scene.history(scene.relay) if scene.relay else None
    assert not scene.relay or "could not be rebuilt" not in scene.relay.log, "the relay got a wrong delta"
    assert [summary.round for summary in history.round] == list(range(1, status.version + 1))

    rounds = _counted_updates(scene, history, at_relay)
    _check_answers(scene, history, rounds)
    _check_places(ledger, history)
    _check_versions(scene, history, rounds)
    _check_configs(scene)
    _check_evaluations(scene, history, scene.roots)
    if at_relay:
        _check_evaluations(scene, at_relay, [scene.relay])
    _check_kept_versions(scene, status)


# ---- Who counted


def _counted_updates(scene, history, at_relay):
    """Gives each version's (update, staleness, guards). A relay's sum stands for its sites' updates."""
    rounds = defaultdict(list)
    for record in history.trained:
        guards, records = scene.ledger.options, [record]
        if record.client == RELAY:
            guards = scene.plan.at_relay
            records = [each for each in at_relay.trained if each.version == record.version]
            assert len(records) == record.relayed, (
                f"the relay and its parent disagree on round {record.version}"
            )
        for each in records:
            update = scene.updates[int(each.metrics["id"])] if each.weight else None
            if update:
                assert (update.name, _listed_weight(update, guards)) == (each.client, each.weight), (
                    f"{update} is listed as {each}"
                )
                assert update.round in (0, each.version - each.staleness), f"{update} is listed as {each}"
                rounds[each.version].append((update, each.staleness, guards))
    return rounds


def _listed_weight(update, options):
    """A site that masks its update applies the limits on its weight itself."""
    if "secure_aggregation" not in options:
        return update.weight
    return 1 if "dp_noise" in options else min(update.weight, options.get("max_weight", update.weight))


def _check_answers(scene, history, rounds):
    """A site can tell from its receipt or refusal whether its update counted."""
    times = Counter(update.id for counted in rounds.values() for update, *_ in counted)
    for update in list(scene.updates.values()):
        if update.run_id != scene.ledger.run_id:
            continue
        assert times[update.id] <= 1, f"counted {times[update.id]} times: {update}"
        if update.fault:
            assert len(update.receipts) + times[update.id] == 0, f"accepted: {update}"
            continue
        assert not update.refusal or _may_be_refused(scene, update), f"a good update was refused: {update}"
        if update.refusal and not (update.receipts or update.unanswered):
            assert not times[update.id], f"counted, though it was refused: {update}"
        if update.receipts and update.weight and not times[update.id]:
            assert _may_be_lost(scene, history, update), f"lost, though it had a receipt: {update}"


def _may_be_refused(scene, update):
    """A good update is turned away only if it came at the wrong time, or is not wanted."""
    options = scene.plan.adjustable | scene.plan.at_relay
    is_held = "hold" in options or update.name not in scene.deployment.names_at_root
    others = {
        each.round for each in list(scene.updates.values()) if each.name == update.name and each is not update
    }
    return {
        "stale_round": update.round < update.open_round or not update.open_round,
        "future_round": update.round > update.open_round,
        "run_finished": not update.open_round,
        "wrong_run": len(scene.ledgers) > 1,
        "already_counted": others & {0, update.round} if update.round else others,
        "not_selected": options.keys() & {"cohort", "roster", "hold"} or update.name in scene.ledger.blocked,
        "paused": is_held,
        "left_out": scene.plan.is_masked,
    }.get(update.refusal)


def _may_be_lost(scene, history, update):
    receipt, ledger = update.receipts[-1], scene.ledger
    round = counted_round(receipt)
    if update.name not in scene.deployment.names_at_root:
        # A relay erases its open round when its parent stops early, though the run may be extended later.
        was_erased = round - 1 in ledger.early_ends
        return was_erased or (RELAY, round) not in {(each.client, each.version) for each in history.trained}
    if round > len(history.round):  # a private run can spend the last of its budget in a crash
        return (
            ledger.is_stopped
            or "dp_noise" in ledger.options
            or (not receipt.durable and round in ledger.interrupted)
        )
    summary = history.round[round - 1]
    if summary.HasField("restored_version"):
        return True
    return not receipt.durable and (round in ledger.interrupted or bool(summary.discarded_sums))


def _check_places(ledger, history):
    places = Counter((record.version, record.client) for record in history.trained)
    for (version, name), count in places.items():
        assert count == 1, f"{name} has {count} places in version {version}"
        cohort = ledger.cohorts.get(version)
        assert cohort is None or name in cohort, f"{name} counted in round {version}, outside its cohort"

    for summary in history.round:
        choices = ledger.options_of(summary.round)
        assert summary.accepted <= max(each["clients_per_round"] for each in choices), f"too full: {summary}"
        assert summary.max_staleness <= max(each.get("max_staleness", 10) for each in choices), summary
        in_groups = sum(group.answered for group in summary.groups if group.phase == "summed")
        if "secure_aggregation" in ledger.options:
            assert summary.accepted == in_groups + summary.abstained, f"a failed group counts: {summary}"
            assert in_groups not in (1, 2), f"too few in a sum: {summary}"
            continue  # a site that drops out has counted towards the quorum
        is_cut_short = summary.closed_by_admin or summary.HasField("restored_version")
        if not (is_cut_short or ledger.cohorts.get(summary.round)):
            assert summary.accepted >= min(each["min_clients"] for each in choices), f"no quorum: {summary}"


# ---- The versions


def _check_versions(scene, history, rounds):
    """Each version is computed from the one that the daemon published before it, so errors do not add up."""
    ledger = scene.ledger
    versions, roles = ledger.versions, ledger.roles
    for model in versions.values():
        _check_roles(ledger, model)
        assert METADATA.items() <= dict(model.header.metadata).items(), f"{model.version} has no config.json"
    assert not _differences(ledger, versions[0], {}, ledger.initial), "version 0 is not the initial model"

    scene.published_versions += len(history.round)
    memories = {0: reference.Memory()}
    for summary in history.round:
        version, is_rollback = summary.round, summary.HasField("restored_version")
        before = summary.restored_version if is_rollback else version - 1
        needed = {version, before, *(version - 1 - staleness for _, staleness, _ in rounds[version])}
        if not _has_memory(ledger.options):
            memories[before] = reference.Memory()
        if not (needed <= versions.keys() and before in memories):
            continue  # the daemon removed a version before the story could download it
        if is_rollback:
            assert versions[version].payload == versions[before].payload, (
                f"version {version} restores nothing"
            )
            memories[version] = memories[before]
            scene.checked_versions += 1
            continue

        counted = [
            reference.Counted(update, versions[version - 1 - staleness], staleness, guards)
            for update, staleness, guards in rounds[version]
        ]
        differences = ["no options were in force"]
        for options in reversed(ledger.options_of(version)):
            changed, memories[version] = reference.next_version(
                versions[before], memories[before], counted, roles, options
            )
            if not (differences := _differences(ledger, versions[version], changed, versions[before])):
                break
        assert not differences, f"version {version} differs from the reference: {differences}"
        memories[version] = reference.carry(memories[version], changed, versions[version], roles, options)
        if "dp_noise" in options:  # the noise is within the tolerance, but shows in an f64 tensor
            assert np.abs(versions[version]["bias"] - changed["bias"]).max() > 1e-12, (
                f"{version} has no noise"
            )
        scene.checked_versions += 1


def _has_memory(options):
    return options.keys() & {"optimizer", "download_compression"} or options["aggregator"] == "scaffold"


def _check_roles(ledger, model):
    roles = ledger.roles
    for tensor in model.header.tensors:
        name = roles.aliases.get(tensor.name, tensor.name)
        assert (tensor.local, tensor.frozen and not tensor.local) == (
            name in roles.local,
            name in roles.frozen,
        ), tensor
        assert name not in roles.statistics or tensor.statistic, f"{tensor.name} is not marked as a statistic"
        assert model[tensor.name].tobytes() == model[name].tobytes(), f"{tensor.name} has come untied"
    assert np.all(model["norm.running_var"] >= 0), f"version {model.version} has a negative variance"


def _differences(ledger, published, changed, before):
    """Describes each tensor that is not as `changed` says, or else exactly as it was before."""
    # An adaptive step magnifies the rounding of the mean, and a private run adds a little noise. Masked
    # values are rounded to a share of the range, which grows when a heavy site drops out.
    slack = 1e-4 if {"optimizer", "dp_noise", "secure_aggregation"} & ledger.options.keys() else 2e-6
    found = []
    for name in sorted(published.keys() - ledger.roles.local - ledger.roles.aliases.keys()):
        got = published[name].astype(np.float64)
        old = (
            np.zeros_like(got)
            if name.startswith(CONTROL) and name not in before
            else before[name].astype(np.float64)
        )
        expected, tolerance = changed.get(name, old), 0
        if name in changed and name not in ledger.roles.integers:
            # One unit in the last place covers the rounding, and the remainder that 16-bit types carry over.
            size = np.maximum(np.abs(expected), np.abs(old))
            tolerance = slack * (1 + size) + float(ml_dtypes.finfo(published[name].dtype).eps) * size
        if name in reference.quantised(changed, ledger.roles, ledger.options):
            tolerance += reference.delta_error(expected, old)
        if not np.all(np.abs(got - expected) <= tolerance):
            error = np.abs(got - expected).max()
            found.append(f"{name} is {got.ravel()[:4]}, not {np.ravel(expected)[:4]}: off by {error:.2g}")
    return found


def _check_kept_versions(scene, status):
    keep = scene.ledger.options.get("keep_versions", 5)
    wanted = list(range(max(0, status.version + 1 - keep) if keep else 0, status.version + 1))
    if status.HasField("best_version") and not status.evaluating:  # an open evaluation may yet replace it
        wanted.append(status.best_version)
    for version in wanted:
        assert any(scene.pull(node, version) for node in scene.roots), f"version {version} is no longer kept"


# ---- Tasks and evaluations


def _check_configs(scene):
    for run_id, round, config in list(scene.tasks):
        if run_id == scene.ledger.run_id:
            allowed = [options["set"] for options in scene.ledger.options_of(round)]
            assert [f"lr={config.get('lr')}"] in allowed, (
                f"a task of round {round} had {config}, not {allowed}"
            )


def _check_evaluations(scene, history, nodes):
    rows = defaultdict(dict)
    for record in history.evaluated:
        assert record.client not in rows[record.version], f"two reports count: {record}"
        rows[record.version][record.client] = record.weight, record.metrics["loss"]
    is_whole = len(nodes) == 1  # a replica has no rows for an evaluation that ended while it was away
    for node, version, name, weight, loss in scene.ledger.reports if is_whole else []:
        assert node not in nodes or rows[version].get(name) == (weight, loss), (
            f"{name}'s report on {version} is lost"
        )
    options = scene.plan.at_relay if nodes == [scene.relay] else scene.ledger.options
    for summary in history.evaluation:
        reports = list(rows[summary.version].values())
        assert len(reports) == summary.clients or not is_whole, (
            f"{len(reports)} reports are listed: {summary}"
        )
        scored = [(weight, loss) for weight, loss in reports if weight]  # the others could not evaluate it
        if scored and len(reports) == summary.clients:
            expected = reference.evaluation(scored, options)
            assert np.isclose(summary.metrics["loss"], expected), f"expected a loss of {expected}: {summary}"


# ---- Restarts


def check_terms_kept(before, after):
    """Compares the status before a restart with the one after it."""
    names = ["run_id", "min_clients", "round_timeout_seconds", "paused", "blocked"]
    if not (before.selected or after.selected):  # under a cohort, it is the size of one round
        names.append("clients_per_round")
    if not after.HasField("upstream"):  # a relay learns these from its parent, in its own time
        names.append("settings")
        if before.state == "finished":
            names += ["state", "rounds", "stopped_early"]
        elif not (after.stopped_early or after.HasField("privacy")):  # either can cut the run short meanwhile
            names.append("rounds")
    for name in names:
        old, new = getattr(before, name), getattr(after, name)
        assert old == new, f"a restart changed {name} from {old} to {new}"


def check_state_directory(node):
    """Checks the directory of a daemon that has stopped."""
    runs = [file.parent for file in node.state_dir.rglob("run.json")]
    assert runs
    for folder in runs:
        result = run_cli("verify", folder)
        assert result.returncode == 0, f"verify fails for {node}: {result.stderr}"
    for file in node.state_dir.rglob("*"):
        if file.is_file():
            assert PRIVATE_VALUE.tobytes() * 3 not in file.read_bytes(), f"{file} holds a site's local tensor"
            is_private = not file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
            assert is_private or ".safetensors" in file.name, f"other users can read {file}"


def check_updates_erased(node):
    """A secure round's task and groups are in the same folder, and hold no update."""
    files = [file for file in node.state_dir.glob("**/journal/*") if file.stat().st_size]
    left = [file for file in files if not file.suffix.startswith((".task", ".group-"))]
    assert not left, f"the run is over, but updates are still in {left}"
