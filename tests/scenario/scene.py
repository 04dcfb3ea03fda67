"""The daemons and sites of one story, with the steps that events are made of."""

import contextlib
import signal
import time
from concurrent.futures import wait

import fedagg
import grpc
import numpy as np

from tests.harness import eventually, run_cli
from tests.harness.cluster import patiently

from . import checks
from .deployment import Deployment
from .ledger import Ledger
from .model import METADATA, initial_model, roles_of
from .plan import CROWD, MASKERS, SOLO
from .raw_sites import RawSites
from .stock_sites import StockSite
from .updates import fill, new_update, seal


class Scene(contextlib.ExitStack):
    """The story's thread owns this. Sites' threads only add to `updates` and `tasks`, and read ledgers."""

    def __init__(self, folder, plan, etcd_endpoints, patience, narration):
        super().__init__()
        self.plan, self.patience, self.narration = plan, patience, narration
        self.random = np.random.default_rng(
            0
        )  # each event replaces it, so that it draws the same when shrunk
        self.daemon_options = plan.options  # as the roots were last given them, for a later run to inherit
        self.ledgers = []
        self.updates = {}  # by id
        self.tasks = []  # the run id, round and config of each training task that a site got
        self.model = initial_model(plan, self.random)
        self.deployment = self.enter_context(Deployment(folder, plan, self.model, etcd_endpoints))
        self.roots, self.relay = self.deployment.roots, self.deployment.relay
        self.raw = self.enter_context(RawSites())
        self.stock = []
        self.published_versions = self.checked_versions = 0

    def begin(self):
        self.deployment.start()
        if self.plan.client_supplies_model:
            node = self.relay or self.roots[0]
            with fedagg.Client(node.address, name="founder", **node.access) as client:
                assert client.init(self.model, METADATA)
        for node in self.deployment.nodes:
            patiently(node.link.pull, 0, takes_roles=self.plan.has_fp8)
        self.begin_ledger("first", self.model, self.plan.options, is_tied=self.plan.client_supplies_model)
        solo = StockSite(self, self.deployment.nodes[-1], [SOLO], self.deployment.solo_credentials)
        self.stock = [self.enter_context(solo), self.enter_context(StockSite(self, self.roots[0], CROWD))]
        for name in MASKERS if self.plan.is_masked else ():
            self.stock.append(self.enter_context(StockSite(self, self.roots[0], [name])))

    def begin_ledger(self, name, model, options, is_tied):
        roles = roles_of(model, options, is_tied)
        self.ledgers.append(Ledger(name, self.status().run_id, model, roles, options))
        self.observe()

    @property
    def ledger(self):
        return self.ledgers[-1]

    def ledger_of(self, run_id):
        return eventually(lambda: next((each for each in self.ledgers if each.run_id == run_id), None))

    def say(self, *words):
        """Adds a line to the story. An update in it is printed later, with its outcome."""
        self.narration.append(words)

    def choose(self, choices):
        return choices[self.random.integers(len(choices))]

    # ---- Looking

    @property
    def running(self):
        return [node for node in self.deployment.nodes if node.process]

    @property
    def root(self):
        return next(node for node in self.roots if node.process)

    def status(self, node=None):
        status = patiently((node or self.root).link.status)
        if status.stopped_early:
            self.ledger.early_ends.add(status.rounds)
        return status

    def history(self, node):
        return patiently(node.link.history, per_client=True)

    def pull(self, node, version=None):
        """The version, or None if the node does not keep it."""
        try:
            model = patiently(node.link.pull, version, takes_roles=self.plan.has_fp8)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise
            return None
        self.ledger.add_version(model, node)
        return model

    def observe(self):
        """Downloads the new versions before the daemon removes them, and gives the status."""
        for site in self.stock:
            if site.failure:
                raise AssertionError(f"the loop of {site} has failed") from site.failure
        status = self.status()
        for version in range(self.ledger.newest + 1, status.version + 1):
            self.pull(self.root, version)
            self.ledger.newest = version
        return status

    def await_version(self, version, timeout):
        deadline = time.monotonic() + timeout
        while self.observe().version < version and time.monotonic() < deadline:
            time.sleep(0.005)

    # ---- Pushing

    def open_round(self, node):
        status = self.status(node)
        return status.open_round or status.version + 1

    def make_update(self, name, round, spoil=None, **header):
        """A good update for that round, or for whichever is open if it is 0, unless `spoil` changes it."""
        ledger = self.ledger
        update = new_update(self.random, ledger.run_id, name, round)
        base = ledger.versions.get(round - 1) or ledger.versions[max(ledger.versions)]
        arguments = fill(update, self.random, base, ledger.roles, ledger.options["aggregator"]) | header
        update.weight = arguments.get("weight", update.weight)
        if self.plan.is_masked and update.weight:
            update.fault = "no mask"
        self.updates[update.id] = update
        return seal(update, spoil(arguments) if spoil else arguments)

    def push(self, node, update):
        """Sends it, and waits for the answer unless something keeps the daemon from giving one."""
        self.say(f"to {node}:", update)
        before = self.status(node)
        is_free = before.state in ("open", "publishing") and not before.cluster.trouble
        receipts = len(update.receipts)
        wait([self.raw.send(node, update)], timeout=1 if is_free else 0.05)
        if any(not receipt.repeated for receipt in update.receipts[receipts:]):
            assert not before.paused, f"a paused run took {update}"
            assert update.name not in before.blocked, f"a blocked site's push counted: {update}"

    def take_task(self, node, name, **request):
        """Does what Wait tells a raw site to do now, if anything, and gives the kind of the answer."""
        mine = [each for each in list(self.updates.values()) if each.name == name and each.receipts]
        last = mine[-1] if mine and mine[-1].run_id == self.ledger.run_id else None
        pushed_round = last.receipts[-1].round if last else 0
        answer = patiently(
            node.link.wait,
            name,
            run_id=self.ledger.run_id,
            no_wait=True,
            pushed_round=pushed_round,
            **request,
        )
        kind = answer.WhichOneof("answer")
        if kind == "task":
            config = {
                key: getattr(value, value.WhichOneof("value")) for key, value in answer.task.config.items()
            }
            self.tasks.append((self.ledger.run_id, answer.task.round, config))
            self.pull(node, answer.task.base_version)
            abstention = {"weight": 0, "tensors": {}} if self.plan.is_masked else {}
            self.push(node, self.make_update(name, answer.task.round, **abstention))
        elif kind == "resend":
            self.push(node, last)
        elif kind == "evaluate":
            self._report(node, name, answer.evaluate.base_version)
        return kind

    def _report(self, node, name, version):
        weight, loss = self.choose([1, 5, 50]), self.random.random()
        counted = patiently(node.link.report, name, version, weight, loss=loss)
        self.say(f"to {node}: {name} reports a loss of {loss:.3f} for version {version}")
        if counted:
            self.ledger.reports.append((node, version, name, weight, loss))

    # ---- Steering

    def order(self, node, command, *arguments, **keywords):
        """Calls a method of fedagg.Admin, and gives whether the daemon obeyed or refused."""
        words = ", ".join([*map(str, arguments), *(f"{key}={value}" for key, value in keywords.items())])
        try:
            with node.admin() as admin:
                getattr(admin, command)(*arguments, **keywords)
        except fedagg.Refused as refused:
            self.say(f"at {node}: {command}({words}) is refused: {refused}")
            return False
        self.say(f"at {node}: {command}({words})")
        return True

    def demand(self, node, command, *arguments, **keywords):
        """As order(), for a command that only a finished run may refuse."""
        obeyed = self.order(node, command, *arguments, **keywords)
        assert obeyed or self.status(node).state == "finished", f"{node} refuses {command}"
        return obeyed

    def release(self, cohort=None):
        """Under --hold, opens the round that is held."""
        if self.status().state != "held":
            return
        with self.root.admin() as admin:
            try:
                turn = next(admin.rounds())
                self.say(f"the admin releases round {turn.round} to {cohort or 'everyone'}")
                turn.release(cohort=cohort, config={"epochs": turn.round})
                self.ledger.cohorts[turn.round] = cohort
            except (StopIteration, fedagg.Refused):
                assert self.status().stopped_early  # an evaluation has ended the run meanwhile

    def publish(self):
        """Under an external rule, publishes the unweighted mean of a round that has closed."""
        if self.status().state != "awaiting_admin":
            return
        with self.root.admin() as admin:
            closed = next(admin.closed_rounds())
            sent = [dict(update.weights) for update in closed.updates()]
            names = {name for tensors in sent for name in tensors}
            mean = {name: np.mean([each[name] for each in sent if name in each], axis=0) for name in names}
            self.say(f"the admin publishes round {closed.round}")
            assert closed.publish(mean).accepted

    def has_named_cohort(self):
        """Such a round may be smaller than --clients-per-round, and the status gives only its own size."""
        return any(cohort for round, cohort in self.ledger.cohorts.items() if round > self.ledger.newest)

    @contextlib.contextmanager
    def changing_options(self, node=None):
        """Gives the run's options, to be changed in step with that root's. Other replicas may lag."""
        first_round, options = self.ledger.newest + 1, dict(self.ledger.options)
        yield options
        status = self.status(node)
        # Under a cohort the status gives the size of the closed round, which may predate the change.
        while status.selected and status.state in ("publishing", "awaiting_admin"):
            self.publish()
            status = self.observe()
        if not self.has_named_cohort():
            options |= {"clients_per_round": status.clients_per_round, "min_clients": status.min_clients}
        # A replica's status can be a version behind its cluster.
        self.ledger.change(options, first_round, status.version + (2 if len(self.roots) > 1 else 1))

    # ---- Stopping

    def take_down(self, node, how):
        """Stops the daemon with a signal, and checks what it has left on its disk."""
        self.say(f"{node} gets {how.name}")
        if how == signal.SIGKILL:
            node.kill()
        else:
            node.stop(how)
        on_disk = max(self.ledger.newest, *node.kept_versions(), 0)
        self.ledger.interrupted |= set(range(self.ledger.newest + 1, on_disk + 3))
        checks.check_state_directory(node)

    def bring_up(self, node, **changes):
        """Starts it, and gives whether it took the changes. If it refuses them, it starts without."""
        checked = run_cli(*node.arguments(check=True, **changes))
        self.say(f"{node} starts with {changes or 'the same options'}")
        if checked.returncode == 0:
            node.start(**changes)
        else:
            assert changes, f"--check refuses the options that {node} had: {checked.stderr}"
            assert run_cli(*node.arguments(**changes)).returncode != 0, "a start allows what --check refuses"
            self.say(f"that is refused, so it starts as before: {checked.stderr.strip()}")
            node.start()
        return checked.returncode == 0
