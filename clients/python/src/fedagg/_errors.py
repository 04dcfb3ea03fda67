"""What can go wrong."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator

# Refusals that are not the site's fault, so its loop goes on.
ROUTINE_REASONS = ("stale_round", "run_finished", "already_counted", "not_selected", "left_out")
_OWN_PACKAGES = (
    __package__,
    *(f"{__package__}.{name}" for name in ("_huggingface", "_secure", "_simulation")),
)


class Error(Exception):
    """The base of this package's exceptions."""


class Refused(Error):
    """The daemon turned a request down.

    `reason` is a stable code such as "shape_mismatch", and `tensor` names the tensor at fault. `retry_after`
    is in seconds, or None if the same request cannot succeed later.
    """

    def __init__(
        self,
        message: str,
        reason: str = "",
        tensor: str | None = None,
        open_round: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.tensor = tensor
        self.open_round = open_round
        self.retry_after = retry_after


class WrongRun(Refused):
    """The daemon serves another run than the one that this client joined."""


class Unavailable(Error):
    """The daemon stayed out of reach for the whole of the client's `patience`."""


class CannotConnect(Error):
    """TLS, a proxy or an ingress turned the connection down, in a way that trying again cannot mend."""


class CredentialsError(Error, ValueError):
    """A credentials file, certificate, key or token cannot be read, or cannot be used as asked."""


class Interrupted(Exception):
    """An attempt failed in a way that the next may not. It never leaves this package."""


class Unsafe(Error):
    """A rule of secure aggregation or a limit of this site is broken, which could reveal its update."""


class BaseMismatch(Error):
    """This site's base model is not the one that the run was started with."""


class ModelMismatch(Error, ValueError):
    """The model does not fit what it was to be loaded into."""


class StateError(Error):
    """The client's own state cannot be read or written."""


class ServerError(Error):
    """`Server` could not start the daemon."""


class SimulationError(Error):
    """`simulate` has stopped, because a worker or the daemon failed, or the run cannot go on."""


class Closed(Error):
    """The client was used after `close`."""

    def __str__(self) -> str:
        return "this Client is closed"


class UpdateWarning(UserWarning):
    """An update was late, not needed or unchanged, or a metric was left out. The run goes on."""


@contextlib.contextmanager
def temporary_file_errors(contents: str) -> Iterator[None]:
    """Turns an OSError into a StateError that says what the file was for."""
    try:
        yield
    except OSError as error:
        raise StateError(f"cannot keep {contents} in a temporary file: {error}") from error


def warn(message: str, category: type[Warning] = UpdateWarning) -> None:
    """Gives a warning that points at the nearest caller outside this package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__package__") in _OWN_PACKAGES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
