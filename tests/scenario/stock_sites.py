"""Sites that run the Python package's own loop, in one run after another."""

import contextlib
import logging
import threading

import fedagg
import numpy as np

from .model import PRIVATE_VALUE, draw_factors
from .updates import new_update, step

_UNIT = 2.0**-10
_KEPT_FRACTION = 0.25


class StockSite(contextlib.AbstractContextManager):
    """One Client on a thread. It trains only when it is given a turn, so that a story sets the pace."""

    def __init__(self, scene, node, names, credentials=None):
        self.scene, self.node, self.names = scene, node, names
        self.random = np.random.default_rng(len(names))
        self.failure = None
        self.newest_task = {}  # the version of each name's last task, by run id and name
        self.final_version = {}  # by run id, once the loop has ended
        self._turn, self._idle, self._closing = threading.Event(), threading.Event(), False

        compression = {"top-k": fedagg.TopK(_KEPT_FRACTION)}.get(
            scene.plan.compression, scene.plan.compression
        )
        access = {"credentials": credentials} if credentials else {"names": names, **node.access}
        state_dir = node.folder.parent / f"site-{names[0]}"
        self._client = fedagg.Client(node.address, state_dir=state_dir, compression=compression, **access)
        self._thread = threading.Thread(target=self._work, daemon=True)
        logging.getLogger("fedagg").addFilter(self._note_fallback)
        self._thread.start()

    def __exit__(self, *_):
        self._closing = True
        self._turn.set()
        self._client.close()
        self._thread.join(10)
        logging.getLogger("fedagg").removeFilter(self._note_fallback)

    def _note_fallback(self, record):
        """The client gets over a wrong delta by fetching the whole version, which would hide the fault."""
        if record.thread == self._thread.ident and "could not be rebuilt" in record.getMessage():
            self.failure = AssertionError(record.getMessage())
        return True

    def __str__(self):
        return " and ".join(self.names)

    def give_turn(self, timeout=0):
        """Lets it do its next task, and waits that long for the push to be answered."""
        self._idle.clear()
        self._turn.set()
        self._idle.wait(timeout)

    def _work(self):
        try:
            for run in self._client.runs():
                for task in run.rounds(evaluate=self._evaluate):
                    self.newest_task[run.run_id, task.name] = task.version
                    self.final_version.pop(run.run_id, None)
                    self._turn.wait()
                    self._turn.clear()
                    self._train(run, task)
                    self._idle.set()
                self._note_end(run)
        except Exception as error:
            if not self._closing:
                self.failure = error

    def _note_end(self, run):
        with contextlib.suppress(fedagg.WrongRun):  # an admin has deleted it
            self.final_version[run.run_id] = run.pull().version

    def _evaluate(self, task):
        return 2, {"loss": self.random.random()}

    def _delta(self, name, shape, roles):
        """A change that the site's compression leaves exact, so that the reference need not model it."""
        if name in roles.statistics:
            return np.abs(step(self.random, shape)).astype(np.float32)
        size = int(np.prod(shape))
        delta = np.zeros(size, np.float32)
        count = max(1, min(int(size * _KEPT_FRACTION), 5))
        block, largest = (128, 7) if self.scene.plan.compression == "int4" else (256, 127)
        places = self.random.choice(min(size, block), count, replace=False)
        delta[places] = [largest, *self.random.integers(1 - largest, largest, count - 1)]
        return delta.reshape(shape) * np.float32(_UNIT)

    def _train(self, run, task):
        self.scene.tasks.append((run.run_id, task.round, dict(task.config)))
        roles = self.scene.ledger_of(run.run_id).roles
        try:
            model = task.model
        except fedagg.Refused as refused:
            if refused.reason in ("not_found", "wrong_run"):  # the story has moved on while the site waited
                return
            raise
        update = new_update(self.random, run.run_id, task.name, task.round)
        update.deltas = {name: self._delta(name, model[name].shape, roles) for name in sorted(roles.floats)}
        update.values = {name: np.asarray(model[name] + 1) for name in roles.integers}
        is_delta = self.scene.plan.fixed["aggregator"] != "lora"
        if not is_delta:
            update.values |= {
                name: np.float32(model[name] + change) for name, change in update.deltas.items()
            }
            update.values |= draw_factors(self.random, rank=self.random.integers(1, 4))
            update.deltas = {}
        update.unanswered = True  # the loop retries out of our sight
        tensors = update.deltas | update.values
        tensors |= {alias: tensors[name] for alias, name in roles.aliases.items() if name in tensors}
        tensors |= {name: np.full(self.scene.model[name].shape, PRIVATE_VALUE) for name in roles.local}

        sender = task
        if self.scene.plan.fixed["aggregator"] == "scaffold":
            update.gradients = {
                name: step(self.random, model[name].shape) for name in sorted(roles.parameters)
            }
            sender = fedagg.Scaffold(task)
            sender.correct({name: gradient.copy() for name, gradient in update.gradients.items()})
        self.scene.updates[update.id] = update
        receipt = sender.push(tensors, weight=update.weight, metrics=update.metrics, delta=is_delta)
        if receipt.accepted:
            update.receipts.append(receipt)
        elif receipt.reason != "pending":  # the loop learns that outcome later, out of our sight
            update.refusal = receipt.reason
