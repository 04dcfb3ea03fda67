"""What a client remembers: updates that may have to be sent again, residuals, and local tensors.

It is an SQLite database, so that an update and the residuals that it leaves change together or not at all.
With no `state_dir` the database has no name: it spills to disk beyond a small cache, keeps the bulk of its
payloads in one scratch file however many names there are, and vanishes with the process, even a killed one.
A named database is for its owner alone, and what is deleted from it is overwritten.
"""

import contextlib
import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from ._copies import Copy, Slots
from ._errors import Closed, StateError
from ._tensors import Array, Spec, bytes_of, dense, describe, dtype_of, pieces_of
from ._wire import Buffer, Message, gather, pb

FORMAT = 2
FILE_NAME = "client.sqlite"
_PIECE_BYTES = 1 << 18  # SQLite copies a piece several times, which is quick while it fits the CPU's cache

_SETTINGS = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA fullfsync = ON; -- on macOS, a plain fsync leaves the data in the drive's cache
    PRAGMA page_size = 65536;
    PRAGMA cache_size = -2048;
    PRAGMA secure_delete = OFF;
    PRAGMA foreign_keys = ON;
"""
# The journal holds a copy of each page that a transaction deletes, so it is emptied at each commit.
_ERASING_SETTINGS = """
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 0;
"""
_FORMAT_1 = (
    "CREATE TABLE run (id TEXT NOT NULL)",
    # `header` is a PushHeader.
    """CREATE TABLE updates (
        upload BLOB PRIMARY KEY, client TEXT NOT NULL, round INTEGER NOT NULL, acknowledged INTEGER NOT NULL,
        header BLOB NOT NULL)""",
    # An item with an `upload` stands or falls with that update. `description` is a Tensor.
    """CREATE TABLE items (
        id INTEGER PRIMARY KEY, client TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
        upload BLOB REFERENCES updates ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED, description BLOB)""",
    "CREATE TABLE pieces (item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, data BLOB NOT NULL)",
    "CREATE INDEX updates_by_client ON updates (client)",
    "CREATE INDEX items_by_name ON items (kind, client, name)",
    "CREATE INDEX items_by_upload ON items (upload)",
    "CREATE INDEX pieces_by_item ON pieces (item)",
)
_FORMAT_2 = (
    "ALTER TABLE updates ADD durable INTEGER NOT NULL DEFAULT FALSE",  # as its receipt says
    # Of a residual that is in force: the version that its update went into.
    "ALTER TABLE items ADD version INTEGER NOT NULL DEFAULT 0",
)
_UPGRADES = (_FORMAT_1, _FORMAT_2)
# Only in a database with no name. An item's slots of the scratch file come before its pieces.
_SLOTS = (
    "CREATE TABLE slots (item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, slot INTEGER NOT NULL)",
    "CREATE INDEX slots_by_item ON slots (item)",
)

Kind: TypeAlias = Literal["payload", "residual", "local"]


class Kept(NamedTuple):
    upload: bytes
    round: int
    acknowledged: bool
    durable: bool
    has_payload: bool
    has_residuals: bool


def _make_private(path: Path) -> None:
    """SQLite gives a new journal the mode of its database.

    A file that exists is never opened here, since closing it would release this process's lock on it.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    for file in path.parent.glob(f"{path.name}*"):
        try:
            if file.stat().st_mode & 0o077:
                file.chmod(0o600)
        except PermissionError as error:  # some network shares have no modes
            logging.getLogger("fedagg").warning("fedagg: other users may be able to read %s: %s", file, error)


class Store:
    """Any number of threads may use it."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self.directory = directory
        self.durable = directory is not None
        self._lock = threading.RLock()
        self.is_closed = False
        self._slots = Slots()
        path = "" if directory is None else os.fspath(Path(directory, FILE_NAME))
        self._place = path or "a temporary file (TMPDIR says where)"
        with self._guard():
            if directory is not None:
                _make_private(Path(path))
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self._db.close()
            self._slots.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """One within another is part of it."""
        with self._guard():
            if self._db.in_transaction:
                yield
                return
            with self._db:
                self._db.execute("BEGIN EXCLUSIVE")
                yield

    # ---- The run

    def run_id(self) -> str:
        return "".join(run_id for (run_id,) in self._query("SELECT id FROM run"))

    def set_run_id(self, run_id: str) -> None:
        self._query("INSERT INTO run SELECT ? WHERE NOT EXISTS (SELECT * FROM run)", run_id)

    # ---- Updates

    def updates(self, client: str) -> list[Kept]:
        """The newest first."""
        sql = """
            SELECT upload, round, acknowledged, durable,
                EXISTS (SELECT * FROM items WHERE upload = updates.upload AND +kind = 'payload'),
                EXISTS (SELECT * FROM items WHERE upload = updates.upload AND +kind = 'residual')
            FROM updates WHERE client = ? ORDER BY rowid DESC"""
        return [Kept(*row) for row in self._query(sql, client)]

    def add_update(self, header: Message, payload: Iterable[Buffer]) -> None:
        """The header is stored last, so reading the payload may complete it."""
        if self.durable:
            with self.transaction():
                self._add_update(header, payload)
        else:
            with self.copying() as copy:
                self.add_copied_update(header, payload, copy)

    @contextlib.contextmanager
    def copying(self) -> Iterator[Copy]:
        """With no `state_dir`, a payload can be copied while it is sent. No lock is held meanwhile."""
        with self._guard():
            copy = self._slots.begin_copy(slot for (slot,) in self._query("SELECT slot FROM slots"))
        try:
            yield copy
        finally:
            with self._lock:  # not between another thread's query and its `begin_copy`
                self._slots.end_copy(copy)

    def add_copied_update(self, header: Message, payload: Iterable[Buffer], copy: Copy) -> None:
        """The payload is read only if the copy is not whole."""
        with self.transaction():
            copy.finish(payload)
            item = self._add_update(header, copy.rest)
            self._db.executemany("INSERT INTO slots VALUES (?, ?)", ((item, slot) for slot in copy.slots))

    def header(self, upload: bytes) -> Message:
        ((header,),) = self._query("SELECT header FROM updates WHERE upload = ?", upload)
        return pb.PushHeader.FromString(header)

    def payload(self, upload: bytes) -> Iterator[bytes]:
        for (item,) in self._query("SELECT id FROM items WHERE upload = ? AND +kind = 'payload'", upload):
            yield from self._pieces(item)

    def acknowledge(self, header: Message, *, durable: bool) -> None:
        """This is the update that counted in its round, so no other can. If durable, it is not sent again."""
        with self.transaction():
            sql = "UPDATE updates SET acknowledged = TRUE, durable = ? WHERE upload = ?"
            self._query(sql, durable, header.upload_id)
            if durable:
                self._query("DELETE FROM items WHERE upload = ? AND +kind = 'payload'", header.upload_id)
            others = "DELETE FROM updates WHERE client = ? AND round = ? AND upload != ?"
            self._query(others, header.client, header.round, header.upload_id)

    def discard(self, upload: bytes) -> None:
        """Forgets an update, and the residuals that it would have left."""
        self._query("DELETE FROM updates WHERE upload = ?", upload)

    def retire(self, client: str, upload: bytes, version: int) -> None:
        """Forgets an update that went into `version`, and makes the residuals that it left the client's."""
        with self.transaction():
            left = "SELECT id, name FROM items WHERE upload = ? AND +kind = 'residual'"
            for item, name in self._query(left, upload):
                self._remove_tensor(client, "residual", name)
                self._query("UPDATE items SET upload = NULL, version = ? WHERE id = ?", version, item)
            self.discard(upload)

    def erase_payloads(self, last_round: int) -> None:
        """Of every client's acknowledged updates up to that round. Their residuals still await their fate."""
        uploads = "SELECT upload FROM updates WHERE acknowledged AND round <= ?"
        self._query(f"DELETE FROM items WHERE +kind = 'payload' AND upload IN ({uploads})", last_round)

    def end_run(self, version: int) -> None:
        """Erases every update. Residuals and local tensors stay, since the run may be extended."""
        with self.transaction():
            self._query("DELETE FROM items WHERE kind = 'payload'")
            with_residuals = "SELECT upload FROM items WHERE kind = 'residual' AND upload NOT NULL"
            self._query(f"DELETE FROM updates WHERE round > ? OR upload NOT IN ({with_residuals})", version)

    def leave_run(self) -> None:
        """Erases all but the local tensors, which are the site's part of the final model."""
        with self.transaction():
            self._query("DELETE FROM updates")
            self._query("DELETE FROM items WHERE kind = 'residual'")

    def drop_residuals(self, versions: range) -> None:
        """Those in force that were left by updates which went into these versions."""
        sql = "DELETE FROM items WHERE kind = 'residual' AND +upload IS NULL AND version >= ? AND version < ?"
        self._query(sql, versions.start, versions.stop)

    # ---- Tensors

    def save_tensor(
        self, client: str, kind: Kind, name: str, value: Any, upload: bytes | None = None
    ) -> None:
        """With an `upload`, it takes effect only when that update is retired."""
        tensor = dense(value)
        dtype = dtype_of(name, tensor)
        description = describe(name, dtype, tensor.shape).SerializeToString()
        with self.transaction():
            if upload is None:
                self._remove_tensor(client, kind, name)
            self._add_item(client, kind, name, upload, description, pieces_of(tensor, dtype))

    def load_tensor(self, client: str, kind: Kind, name: str) -> Array | None:
        sql = (
            "SELECT id, description FROM items WHERE kind = ? AND client = ? AND name = ? AND +upload IS NULL"
        )
        with self._guard():
            for item, description in self._query(sql, kind, client, name):
                array = Spec.read(pb.Tensor.FromString(description)).allocate()
                room = bytes_of(array)
                for piece in self._pieces(item):
                    room[: len(piece)] = piece
                    room = room[len(piece) :]
                return array
        return None

    def has_tensors(self, client: str, kind: Kind) -> bool:
        sql = "SELECT id FROM items WHERE kind = ? AND client = ? AND +upload IS NULL LIMIT 1"
        return bool(self._query(sql, kind, client))

    def has_any(self, kind: Kind) -> bool:
        return bool(self._query("SELECT id FROM items WHERE kind = ? LIMIT 1", kind))

    # ---- SQLite

    def _prepare(self) -> None:
        with self._guard():
            self._db.executescript(_SETTINGS + (_ERASING_SETTINGS if self.durable else ""))
        with self.transaction():
            ((found,),) = self._query("PRAGMA user_version")
        if not 0 <= found <= FORMAT:
            raise StateError(
                f"{self._place} has format {found}, and this version of fedagg reads formats up to {FORMAT}; "
                "upgrade the package, or use another state_dir"
            )
        if found == 1:  # its free pages still hold the updates that were deleted
            self._query("VACUUM")
        with self.transaction():
            for format, statements in enumerate(_UPGRADES[found:], found + 1):
                for statement in (*statements, f"PRAGMA user_version = {format}"):
                    self._query(statement)
            for statement in () if self.durable else _SLOTS:
                self._query(statement)

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            if self.is_closed:
                raise Closed
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                if "locked" in str(error):
                    raise StateError(f"{self._place} is in use; give each Client its own state_dir") from None
                raise StateError(f"cannot keep the client's state in {self._place}: {error}") from error

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        """In these queries, a `+` before a column keeps SQLite from choosing that column's index."""
        with self._guard():
            return self._db.execute(sql, parameters).fetchall()

    def _add_update(self, header: Message, pieces: Iterable[Buffer]) -> int | None:
        item = self._add_item(header.client, "payload", "", header.upload_id, None, pieces)
        row = header.upload_id, header.client, header.round, header.SerializeToString()
        self._query("INSERT INTO updates VALUES (?, ?, ?, FALSE, ?, FALSE)", *row)
        return item

    def _add_item(
        self,
        client: str,
        kind: Kind,
        name: str,
        upload: bytes | None,
        description: bytes | None,
        pieces: Iterable[Buffer],
    ) -> int | None:
        row = client, kind, name, upload, description
        item = self._db.execute("INSERT INTO items VALUES (NULL, ?, ?, ?, ?, ?, 0)", row).lastrowid
        for group in gather(pieces, _PIECE_BYTES):
            self._query(
                "INSERT INTO pieces VALUES (?, ?)", item, group[0] if len(group) == 1 else b"".join(group)
            )
        return item

    def _remove_tensor(self, client: str, kind: Kind, name: str) -> None:
        sql = "DELETE FROM items WHERE kind = ? AND client = ? AND name = ? AND +upload IS NULL"
        self._query(sql, kind, client, name)

    def _pieces(self, item: int) -> Iterator[bytes]:
        sql = "SELECT slot FROM slots WHERE item = ? ORDER BY rowid"
        for (slot,) in () if self.durable else self._query(sql, item):
            with self._guard():
                data = self._slots.read(slot)
            yield data
        for (piece,) in self._query("SELECT rowid FROM pieces WHERE item = ? ORDER BY rowid", item):
            yield self._query("SELECT data FROM pieces WHERE rowid = ?", piece)[0][0]
