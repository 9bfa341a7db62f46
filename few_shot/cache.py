"""Results that are slow to compute and safe to lose, in a private file of bounded size."""

import hashlib
import json
import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

from few_shot.errors import FewShotError
from few_shot.storage import private_cache

_SIZE_VARIABLE, _USUAL_MEGABYTES = "FEW_SHOT_CACHE_MB", 2000
_PATIENCE_SECONDS = 10


def most_bytes() -> int:
    given = os.environ.get(_SIZE_VARIABLE) or str(_USUAL_MEGABYTES)
    if not given.isdecimal():
        raise FewShotError(f"Set {_SIZE_VARIABLE} to a number of megabytes, or to 0 for no cache.")
    return int(given) * 10**6


class Cache:
    """The oldest entries make room for new ones. A fault costs only the time to compute again."""

    def __init__(self, name: str, limit: int) -> None:
        self._file, self._limit = private_cache(name) / "cache.sqlite", limit
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._opened() as connection:
            query = "SELECT value, crc FROM entries WHERE key = ?"
            row = connection and connection.execute(query, [key]).fetchone()
            return row[0] if row and zlib.crc32(row[0]) == row[1] else None
        return None

    def put(self, entries: Mapping[str, bytes]) -> None:
        rows = [(key, x, zlib.crc32(x)) for key, x in entries.items() if len(x) < self._limit]
        with self._opened() as connection:
            if connection and rows:
                connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                while (
                    self._used(connection) > self._limit
                    and connection.execute(
                        "DELETE FROM entries WHERE rowid = (SELECT min(rowid) FROM entries)"
                    ).rowcount
                ):
                    pass

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection, self._limit = None, 0

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection | None]:
        with self._lock:
            if self._limit and not self._connection:
                with self._forgiven():
                    self._connection = self._connect()
            with self._forgiven(), self._connection or nullcontext():
                yield self._connection

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, TypeError) as error:
            self._connection, self._limit = None, 0
            if type(error) is sqlite3.DatabaseError:  # Damaged, and not just busy or full.
                with suppress(OSError):
                    self._file.unlink()

    def _connect(self) -> sqlite3.Connection:
        if not self._file.exists():
            self._file.touch(0o600)
        connection = sqlite3.connect(self._file, _PATIENCE_SECONDS, check_same_thread=False)
        connection.executescript(
            "PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB, crc INTEGER)"
        )
        return connection

    @staticmethod
    def _used(connection: sqlite3.Connection) -> int:
        return connection.execute(
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        ).fetchone()[0]


def key_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def remembered(facts: object, compute: Callable[[], str]) -> str:
    """A short text, such as a hash, that follows from the JSON value `facts`."""
    with closing(Cache("hashes", 1 << 20)) as cache:
        if (known := cache.get(key_of(facts))) is None:
            cache.put({key_of(facts): (known := compute().encode())})
        return known.decode()


def file_hash(file: Path) -> str:
    """The SHA-256 of a large file, which is read again only once it has been touched."""
    status = file.stat()
    stamp = (
        str(file.resolve()),
        status.st_ino,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    )
    return remembered(stamp, lambda: _read_hash(file))


def _read_hash(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
