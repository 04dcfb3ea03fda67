"""Who a site is in a secure round, and what it agrees to."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._credentials import File
from .._errors import CredentialsError, Unsafe
from .._peers import read_peers
from .._wire import Message
from .record import FolderRecord, MemoryRecord, Record
from .transcript import PROTOCOL, Signer

FEWEST_SITES, MOST_SITES = 3, 128  # in a group
_NARROWEST_RANGE = 2.0**-900


def threshold_of(sites: int) -> int:
    return 2 * sites // 3 + 1


@dataclass
class Policy:
    """The limits are arguments of `Client`. A site is pinned once it has `peers`."""

    is_required: bool  # no unmasked update may leave the site
    min_group: int
    max_range: float
    max_weight_share: float
    share_metrics: bool
    signer: Signer | None = None  # of the site's certificate
    peers: Mapping[str, bytes] | None = None
    record_dir: Path | None = None

    def __post_init__(self) -> None:
        if not FEWEST_SITES <= self.min_group <= (most := threshold_of(MOST_SITES)):
            raise ValueError(f"expected a min_group of {FEWEST_SITES} to {most}, got {self.min_group}")
        if not 0 < self.max_range < math.inf:
            raise ValueError(f"expected a finite max_range above 0, got {self.max_range}")
        if not 0 < self.max_weight_share <= 1:
            raise ValueError(
                f"expected a max_weight_share above 0 and at most 1, got {self.max_weight_share}"
            )

    @property
    def is_pinned(self) -> bool:
        return self.peers is not None

    @property
    def hides_metrics(self) -> bool:
        return self.is_pinned and not self.share_metrics

    def pin(self, path: File, names: Sequence[str], key_path: File | None, record_dir: File | None) -> None:
        """`key_path` is the file that holds the private key."""
        peers = read_peers(path)
        if self.signer is None or key_path is None:
            raise CredentialsError(
                "a site with peers signs with the P-256 key of its certificate, and this client has none; "
                "give credentials, and the key_file from `fedagg keygen`"
            )
        for name in names:
            if name not in peers:
                raise CredentialsError(f"{path} does not list this site, {name!r}; ask for a new copy")
            if peers[name] != self.signer.public:
                raise CredentialsError(
                    f"{path} has a key for {name!r} that is not this site's; do not use it"
                )
        self.peers, self.is_required = peers, True
        self.record_dir = Path(record_dir or f"{os.fspath(key_path)}.record").absolute()

    def new_record(self) -> Record:
        return FolderRecord(self.record_dir) if self.record_dir else MemoryRecord()

    def check_plain(self) -> None:
        if self.is_required:
            raise Unsafe(
                "the daemon asks for a plain update, and this site sends only masked ones, so nothing was "
                "sent; the run needs --secure-aggregation"
            )

    def check_task(self, task: Message) -> None:
        if not task.HasField("secure"):
            self.check_plain()
            return
        terms = task.secure
        if terms.protocol != PROTOCOL:
            raise Unsafe(
                f"the daemon uses version {terms.protocol} of secure aggregation, and this package has "
                f"version {PROTOCOL}; install the package that came with the daemon"
            )
        if task.base_version + 1 != task.round:
            raise Unsafe(f"the task for round {task.round} trains on version {task.base_version}")
        is_sound = all(0 <= limit < math.inf for limit in (terms.range, terms.clip_norm, terms.max_weight))
        if not is_sound or terms.range < _NARROWEST_RANGE:
            raise Unsafe("the task's range, clip norm or weight limit is not a number that a run can have")
        widths = {"--secure-range": terms.range, "--clip-norm": terms.clip_norm if terms.is_private else 0}
        for option, width in widths.items():
            if self.is_pinned and width > self.max_range:
                raise Unsafe(
                    f"the run has {option} {width:g}, which is above this site's max_range of "
                    f"{self.max_range:g}. A wide range can round the other sites' updates to zero"
                )
