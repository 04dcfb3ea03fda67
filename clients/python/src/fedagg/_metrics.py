"""From what a user passes as a weight or as metrics to what the daemon accepts."""

import re
from collections.abc import Mapping
from typing import Any, SupportsFloat

from ._errors import warn

# The daemon's limits, which are in docs/reference/limits.md.
_MOST_METRICS = 64
_LONGEST_NAME = 128  # bytes
_LARGEST_VALUE = 1e100
_NOT_PLAIN = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_FEDNOVA_METRIC = "local_steps"


def number(value: SupportsFloat) -> float:
    return float(value.item() if hasattr(value, "item") else value)  # torch warns about float(loss)


def _usable_value(value: Any) -> float:
    if isinstance(value, str | bytes):
        raise ValueError("is text")
    try:
        converted = number(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise ValueError(f"is not a single number (its type is {type(value).__name__})") from None
    if not abs(converted) <= _LARGEST_VALUE:
        raise ValueError(f"is {converted}")
    return converted


def usable_metrics(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    """Leaves out, with a warning, each metric for which the daemon would refuse the whole update."""
    if metrics is None:
        return {}
    if not hasattr(metrics, "items"):
        raise TypeError(f'expected the metrics as a dict, such as {{"loss": 0.3}}, got {metrics!r}')
    usable: dict[str, float] = {}
    faults = []
    # FedNova needs its metric, so that one is never among those that are too many.
    for key, value in sorted(metrics.items(), key=lambda item: item[0] != _FEDNOVA_METRIC):
        name = str(key)
        try:
            if _NOT_PLAIN.search(name) or not 0 < len(name.encode()) <= _LONGEST_NAME:
                raise ValueError(f"needs a name of 1 to {_LONGEST_NAME} bytes with no control characters")
            if len(usable) == _MOST_METRICS:
                raise ValueError(f"is beyond the limit of {_MOST_METRICS}")
            usable[name] = _usable_value(value)
        except ValueError as fault:
            faults.append(f"{name!r} {fault}")
    if faults:
        warn(f"some metrics were left out: {'; '.join(faults)}")
    return usable
