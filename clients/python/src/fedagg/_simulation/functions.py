"""Copying the user's functions to a worker, with the variables that they use."""

import io
import linecache
import marshal
import pickle
from types import CodeType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the file name and the source of code, which cloudpickle drops, for tracebacks."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        self.sources[value.co_filename] = linecache.getlines(value.co_filename)
        return marshal.loads, (marshal.dumps(value),)


def dump(train: object, evaluate: object) -> bytes:
    """They go in one pickle, so that they still share their variables."""
    if not callable(train) or not (evaluate is None or callable(evaluate)):
        raise TypeError("expected `train` and `evaluate` to be functions that take a task")
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump((train, evaluate))
    except Exception as error:
        raise TypeError(
            f"`train` or `evaluate` uses a variable that cannot be copied to a worker process: {error}. "
            "Create such things, like open files, locks and clients, inside the function"
        ) from error
    pickle.dump(pickler.sources, file)
    return file.getvalue()


def load(data: bytes) -> Any:
    """Returns `train` and `evaluate`."""
    file = io.BytesIO(data)
    functions = pickle.load(file)
    for name, lines in pickle.load(file).items():  # a notebook's cells are in no file
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return functions
