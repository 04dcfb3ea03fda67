"""The loop behind `Admin.rounds`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from ._connection import Attempt, Interrupted
from ._errors import Error
from ._model import Model
from ._session import Session
from ._task import read_config
from ._wire import Message, pb

_RELEASE_BYTES = 1 << 20
_FIELDS = ((bool, "flag"), (int, "integer"), (float, "number"), (str, "text"))  # a bool is an int too


def _config(values: Mapping[str, Any]) -> Message:
    settings = {}
    for key, given in values.items():
        value = given.item() if getattr(given, "ndim", None) == 0 else given  # NumPy's and torch's scalars
        field = next((field for kind, field in _FIELDS if isinstance(value, kind)), None)
        if field is None or not isinstance(key, str):
            raise TypeError(f"config {key!r}: expected a str with a bool, int, float or str, got {given!r}")
        settings[key] = pb.Setting(**{field: value})
    return pb.Config(values=settings)


class Turn:
    """A `round` that is held. It will train on `version`, and `config` holds the daemon's --set values."""

    def __init__(self, session: Session, message: Message) -> None:
        self.round: int = message.round
        self.version: int = message.base_version
        self.rounds: int = message.rounds  # in the whole run; 0 if it has no end
        self.config = read_config(message)
        self.released = False
        self._session = session

    def __repr__(self) -> str:
        return f"<Turn before round {self.round}>"

    @cached_property
    def model(self) -> Model:
        """Downloaded when it is first used."""
        return Model(self._session.hold(self.version), shared=True)

    def release(
        self,
        *,
        cohort: Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
        client_config: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        """Opens the round, durably. Only the names in `cohort` take part, if it is given.

        Each task's config has the --set values, then `config` over them, then that name's `client_config`.
        After Refused, the round is still held and can be released on other terms.
        """
        names = None if cohort is None else list(cohort)
        if names == [] or isinstance(cohort, str):
            raise ValueError(f"expected a list of names, or None to leave it to the daemon, got {cohort!r}")
        request = pb.ReleaseRequest(
            run_id=self._session.run_id,
            round=self.round,
            cohort=names,
            config=_config(config) if config else None,
            client_config={name: _config(values) for name, values in (client_config or {}).items()},
        )
        if request.ByteSize() > _RELEASE_BYTES:
            raise ValueError(
                f"a release can have {_RELEASE_BYTES} bytes, and this one has {request.ByteSize()}; "
                "put what clients share in `config`, and name fewer of them"
            )
        self._session.connection.ask("Admin/Release", request, pb.ReleaseResponse)
        self.released = True


def _await_turn(session: Session) -> Message:
    def work(attempt: Attempt) -> Message:
        request = pb.TurnRequest(run_id=session.run_id).SerializeToString()
        with session.connection.call("Admin/AwaitTurn", request) as responses:
            for response in map(pb.TurnResponse.FromString, responses):
                if (kind := response.WhichOneof("answer")) in ("held", "finished"):
                    session.adopt(getattr(response, kind).run_id)
                    return response
                attempt.progressed = True
            raise Interrupted("the daemon ended the call without an answer")

    return session.connection.persist(work)


def turns(session: Session) -> Iterator[Turn]:
    last = None
    while (response := _await_turn(session)).HasField("held"):
        if last and last.round == response.held.round and not last.released:
            raise Error(f"round {last.round} is still held: call turn.release() before the next turn")
        last = Turn(session, response.held)
        yield last
