"""What `Client.rounds` gives its caller to do."""

from collections.abc import Mapping
from typing import Any, SupportsFloat, TypeVar, cast

from ._adapters import adapt
from ._adapters.tree import TreeCopy
from ._compression import Compression, check_compression, has_feedback
from ._errors import Refused, Unsafe, warn
from ._lora.fitting import for_push
from ._metrics import number, usable_metrics
from ._model import Model
from ._records import Receipt
from ._site import Offer, Site
from ._state_dict import named
from ._tensors import Array, Tensors
from ._unchanged import is_unchanged
from ._version import Version
from ._wire import Message

T = TypeVar("T")


def read_config(task: Message) -> dict[str, Any]:
    return {
        key: getattr(setting, kind)
        for key, setting in sorted(task.config.items())
        if (kind := setting.WhichOneof("value"))
    }


class EvaluationTask:
    """A `version` of the `model`, for the client `name`. `config` holds what the operator has set."""

    def __init__(self, site: Site, message: Message, version: Version) -> None:
        self.name = site.name
        self.rounds: int = message.rounds  # in the whole run; 0 if it has no end
        self.config = read_config(message)
        self._site = site
        self._version = version

    @property
    def version(self) -> int:
        return self._version.outline.version

    @property
    def model(self) -> Model:
        """A large model is downloaded when this is first read. `load_into` needs no such copy."""
        return self._version.model()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.name!r} on version {self.version}>"

    def load_into(self, target: Any, strict: bool = True) -> None:
        """Copies the model into `target`, which is anything that `push` takes, in place.

        Local tensors are left alone, unless they cannot be this name's: after a restart with a `state_dir`,
        and with many `names`, they are put back as this name last pushed them.

        Raises ModelMismatch, having changed nothing, if a shape differs or (when `strict`) a name does.
        A large model goes straight from the daemon into the target, so any other error may leave the target
        partly overwritten.
        """
        self._site.load(self._version, target, strict=strict)

    def load_like(self, tree: T, strict: bool = True) -> T:
        """As `load_into`, but gives a new tree with the structure and the kinds of array that `tree` has."""
        copy = TreeCopy(tree)
        self.load_into(copy, strict)
        return cast(T, copy.result)


class Task(EvaluationTask):
    """Train on `model` for `round`, and `push` the result. To sit the round out, go on without pushing."""

    def __init__(self, site: Site, message: Message, version: Version, compression: Compression) -> None:
        super().__init__(site, message, version)
        self.round: int = message.round
        self.lora: bool = message.lora  # each round rotates the factors, so their optimiser state is stale
        self._message = message
        self._roles = version.outline.roles  # `load_into` may go by these before the model has come
        self._compression = compression
        self._has_pushed = False  # a push has returned a receipt
        # For Scaffold. It is asked for here because a push must be kept even if the daemon is away by then.
        self._control_clip = site.clip_norm() if version.has_controls else 0.0

    def push(
        self,
        tensors: Tensors,
        *,
        weight: SupportsFloat,
        metrics: Mapping[str, SupportsFloat] | None = None,
        delta: bool = False,
        compression: Compression = None,
    ) -> Receipt:
        """Sends this round's update, less its frozen and local tensors. They may be changed once it returns.

        An update that is late or not needed gives an UpdateWarning, and a receipt with `accepted` false.
        One that is wrong raises Refused, and another may then be pushed.

        Under --secure-aggregation it returns once the site's group has ended. With many `names` the receipt's
        `reason` is "pending", and the warning comes later if the update does not count.
        """
        return self._push(self._offer(tensors, weight, metrics, delta, compression), {})

    def _offer(
        self,
        tensors: Tensors,
        weight: SupportsFloat,
        metrics: Mapping[str, SupportsFloat] | None,
        delta: bool,
        compression: Compression,
    ) -> Offer:
        check_compression(compression)
        adapter = adapt(tensors)
        return Offer(
            self.round,
            for_push(adapter, named(adapter), self._version.outline),
            number(weight),
            usable_metrics(metrics),
            delta,
            compression or self._compression,
        )

    def _push(self, offer: Offer, carried: Mapping[str, Array]) -> Receipt:
        site, version = self._site, self._version
        site.save_local(offer.tensors, version.outline)
        try:
            if version.is_stale:
                raise version.refusal()
            is_masked = offer.weight and self._message.HasField("secure")
            needs_base = is_masked or (has_feedback(offer.compression) and offer.weight and not offer.delta)
            model = version.base() if needs_base else version.outline
            if is_masked and model.roles != self._roles:
                raise Unsafe("the daemon has changed the tensors' roles since it gave this task")
            if is_masked:
                receipt = site.masked.push(offer, self._message, model)
            elif carried:
                receipt = site.push_carrying(offer, model, carried)
            else:
                receipt = site.push(offer, model, keep=True)
        except Refused as refused:
            reason = site.note_uncounted(self.round, refused)
            self._has_pushed = True
            return Receipt(False, reason, version.outline.run_id, self.round, self.name, offer.weight)
        self._has_pushed = True
        site.note_task_done()
        if offer.weight and is_unchanged(offer.tensors, model, delta=offer.delta):
            warn(
                f"{self.name!r} pushed the model unchanged. Check that it pushes the tensors that it trains, "
                "and not a copy; to sit a round out, push with weight=0"
            )
        return receipt
