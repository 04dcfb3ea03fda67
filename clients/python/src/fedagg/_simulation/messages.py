"""What `simulate` and its workers tell each other. Each message is one pickle."""

from dataclasses import dataclass
from typing import TypeAlias

from .._compression import Compression
from .._credentials import File
from .._tensors import Array


@dataclass(frozen=True)
class Job:
    """The first message to a worker. One more byte then tells it to begin."""

    address: str
    credentials: File | None
    names: list[str]
    functions: bytes  # `train` and `evaluate`
    compression: Compression
    initial_local: dict[str, Array]  # the first values of local tensors, if the daemon has none


@dataclass(frozen=True)
class Ready:
    pass


@dataclass(frozen=True)
class Began:
    activity: str  # such as "training 'a' in round 2", or empty between tasks


@dataclass(frozen=True)
class Printed:
    text: str


@dataclass(frozen=True)
class Warned:
    text: str
    category: type[Warning]
    file: str
    line: int


@dataclass(frozen=True)
class Failed:
    traceback: str


@dataclass(frozen=True)
class Done:
    pass


Report: TypeAlias = Ready | Began | Printed | Warned | Failed | Done
