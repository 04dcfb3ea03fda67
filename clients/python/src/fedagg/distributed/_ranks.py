"""How the ranks of a site talk to each other.

They use a gloo group of their own, whatever the backend that trains. So a rank that waits for the daemon has
no NCCL call pending, holds no GPU, and is not subject to the training group's timeout. A rank that fails
outside a step closes its connections, which wakes the others.
"""

import contextlib
import os
import pickle
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from .._errors import Closed, Error

T = TypeVar("T")

_LONGEST_WAIT = timedelta(days=365)
_SAME_CALLS = "every rank must make the same fedagg calls, in the same order"


def _portable(error: Exception) -> Exception:
    """An exception that another process can rebuild."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return Error(f"{type(error).__name__}: {error}")
    return copy


class Ranks:
    """Every method but `leave` is collective."""

    def __init__(self) -> None:
        is_distributed = dist.is_available() and dist.is_initialized()
        if not is_distributed and os.environ.get("WORLD_SIZE", "1") != "1":
            raise Error(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']}, but there is no process group yet; call "
                "torch.distributed.init_process_group before you create the client"
            )
        self.rank: int = dist.get_rank() if is_distributed else 0
        self.count: int = dist.get_world_size() if is_distributed else 1
        self._group: Any = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT) if self.count > 1 else None
        self._has_left = False

    def leave(self) -> None:
        """Makes the other ranks raise Error in the step that they are in, or in their next one."""
        group, self._group, self._has_left = self._group, None, True
        if group is not None:
            # Gloo's thread needs the GIL to free its last tensors; PyTorch 2.2 holds it while joining.
            time.sleep(0.1)
            with contextlib.suppress(ValueError):  # the user has destroyed all groups already
                dist.destroy_process_group(group)

    def each(self, step: str, work: Callable[[], T]) -> list[T]:
        """Runs `work` on every rank, and gives all the results. If one rank fails, all raise its error."""
        try:
            result = work()
        except BaseException as error:
            self.fail(step, error)
            raise
        outcomes = self._gather((step, result, None))
        for rank, (_, _, failure) in enumerate(outcomes):
            if failure is not None:
                raise failure from Error(f"the error below comes from rank {rank}")
        for rank, (other, _, _) in enumerate(outcomes):
            if other != step:
                raise Error(f"rank {self.rank} is in {step}, but rank {rank} is in {other}; {_SAME_CALLS}")
        return [result for _, result, _ in outcomes]

    def fail(self, step: str, error: BaseException) -> None:
        """Makes the ranks that are in `each` raise this rank's error."""
        if not isinstance(error, Exception):  # such as KeyboardInterrupt, which must not wait for them
            self.leave()
            return
        with contextlib.suppress(Error):
            self._gather((step, None, _portable(error)))

    def first(self, step: str, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0 alone, once all ranks have come to this step, and gives all its result."""
        self.each(step, lambda: None)
        result: T = self.each(step, work if self.rank == 0 else lambda: None)[0]  # type: ignore[assignment]
        return result

    def broadcast(self, tensor: torch.Tensor) -> None:
        """From rank 0, for a tensor on the CPU."""
        self._call(dist.broadcast, tensor, 0)

    @contextlib.contextmanager
    def leaving_on_error(self) -> Iterator[None]:
        """For work during which the other ranks may not be listening for an error."""
        try:
            yield
        except BaseException:
            self.leave()
            raise

    def _gather(self, value: Any) -> list[Any]:
        values = [value] * self.count
        self._call(dist.all_gather_object, values, value)
        return values

    def _call(self, collective: Callable[..., object], *arguments: object) -> None:
        if self._has_left:
            raise Closed
        if self.count == 1:
            return
        try:
            collective(*arguments, group=self._group)
        except RuntimeError as error:
            # The group's connections close with the last reference to it, and a traceback holds some.
            reason = str(error)
        else:
            return
        self.leave()
        raise Error(
            "another rank of this site has stopped, or has closed its client. If it failed, its own output "
            f"says why. Otherwise, {_SAME_CALLS}"
        ) from RuntimeError(reason)
