"""Keeps the SQLite file readable on a full disk, and detects its deletion."""

import atexit
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

WAL_INDEX_BYTES = 32 * 1024  # The initial size of the -shm file, which even a reader needs.

_opened_inodes: dict[Path, int] = {}


class GuardedConnection(sqlite3.Connection):
    """A connection that never replaces a deleted database with an empty one."""

    def __init__(self, database: str | Path, *args: Any, **kwargs: Any) -> None:
        path = Path(database)
        if path in _opened_inodes and not path.exists():
            raise sqlite3.OperationalError("the database file was deleted")
        super().__init__(database, *args, **kwargs)
        with suppress(FileNotFoundError):
            _opened_inodes.setdefault(path, path.stat().st_ino)
        try:
            self.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_IOERR_SHMSIZE:
                raise
            _get_reserve_path(path).unlink(missing_ok=True)
            atexit.register(self._restore_reserve, path)

    def _restore_reserve(self, path: Path) -> None:
        """Close, which deletes the -shm file, and reserve its space for the next process."""
        self.close()
        reserve_wal_index_space(path)


def is_file_replaced(path: Path) -> bool:
    """Return whether `path` no longer names the file that this process first opened."""
    try:
        return path in _opened_inodes and path.stat().st_ino != _opened_inodes[path]
    except FileNotFoundError:
        return True


def reserve_wal_index_space(path: Path) -> None:
    """Create a file that `GuardedConnection` deletes if the disk has no space for the WAL index."""
    reserve_path = _get_reserve_path(path)
    with suppress(OSError):
        if not reserve_path.exists() or reserve_path.stat().st_size < WAL_INDEX_BYTES:
            reserve_path.write_bytes(os.urandom(WAL_INDEX_BYTES))  # Incompressible.


def _get_reserve_path(path: Path) -> Path:
    return path.with_suffix(".reserve")
