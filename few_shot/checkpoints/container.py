"""The outside of a classifier file: a SQLite database of checked rows. docs/formats.md has it."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from few_shot.checkpoints import classifier1
from few_shot.errors import DiskError, FewShotError
from few_shot.storage import atomic_path, unpacked

CLASSIFIER_FORMAT = 2
TABLES = ("facts", "weights", "classes", "examples", "features", "originals")

_APPLICATION_ID = int.from_bytes(b"fewS", "big")
_SCHEMA = [
    f"CREATE TABLE {name} (id TEXT PRIMARY KEY, entry TEXT, data BLOB, crc INTEGER)"
    for name in TABLES
]
_PATIENCE_SECONDS = 600


class Store:
    """In each table, a row is an id, a JSON entry and some bytes."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(
        self, table: str, ids: Iterable[str] | None = None
    ) -> Iterator[tuple[str, Any, bytes]]:
        """All of them, or those asked for that exist."""
        query, run = f"SELECT * FROM {table}", self._connection.execute
        found = (
            run(query)
            if ids is None
            else (x for i in ids for x in run(f"{query} WHERE id = ?", [i]))
        )
        for key, entry, data, crc in found:
            if crc != _checksum(key, entry, data):
                raise ValueError(f"a checksum of its {table} is wrong")
            yield key, json.loads(entry), data

    def entries(self, table: str, ids: Iterable[str] | None = None) -> dict[str, Any]:
        return {key: entry for key, entry, _ in self.rows(table, ids)}

    def arrays(self, table: str) -> dict[str, np.ndarray]:
        return {key: unpacked(entry, data) for key, entry, data in self.rows(table)}

    def put(self, table: str, rows: Iterable[tuple[str, Any, bytes]]) -> None:
        texts = ((key, json.dumps(entry), data) for key, entry, data in rows)
        self._connection.executemany(
            f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?)",
            ((*row, _checksum(*row)) for row in texts),
        )

    def delete(self, table: str, ids: Iterable[str] | None = None) -> None:
        if ids is None:
            self._connection.execute(f"DELETE FROM {table}")
        else:
            self._connection.executemany(f"DELETE FROM {table} WHERE id = ?", ([x] for x in ids))

    def ids(self, table: str) -> list[str]:
        return [key for (key,) in self._connection.execute(f"SELECT id FROM {table}")]


def _checksum(key: str, entry: str, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32((key + entry).encode()))


def is_classifier_file(path: object) -> bool:
    """False for a file that cannot be read, which loading it will then explain."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path)):  # noqa: PTH113
        return False
    return _application_id(Path(path)) == _APPLICATION_ID or _is_format_1(Path(path))


def _application_id(path: Path) -> int | None:
    """By SQLite, since closing a database in any other way drops this process's locks on it."""
    with suppress(sqlite3.Error), closing(_connect(path, "ro&immutable=1")) as connection:
        connection.execute("PRAGMA writable_schema = ON")  # Even if it seems cut short.
        return connection.execute("PRAGMA application_id").fetchone()[0]
    return None


def _is_format_1(path: Path) -> bool:
    return path.is_file() and _application_id(path) is None and classifier1.is_one(path)


def require_replaceable(path: Path, writer: str) -> None:
    """A slip in the name must not cost a photo or a model. `writer` is a flag or a call."""
    is_begun = Path(f"{os.path.realpath(path)}-journal").exists()
    if os.path.isfile(path) and path.stat().st_size and not (is_begun or is_classifier_file(path)):  # noqa: PTH113
        raise FewShotError(
            f"{writer} would replace {path}, which is not a classifier file, or is one that is cut "
            "short. Give another name, or delete it."
        )
    if path.suffix.lower() == ".onnx":
        raise FewShotError(
            f"{writer} writes a classifier file, and no ONNX graph. Name it "
            f"{path.with_suffix('.classifier')}, and give that to `few-shot export`."
        )


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Store]:
    """One state of the file. In the block, a missing or misshapen entry is the file's fault."""
    path, remedy = Path(path), "Give a file that `few-shot fit` or `Classifier.save` wrote."
    if not os.path.isfile(path):  # noqa: PTH113  It never raises.
        raise FewShotError(f"There is no file {path}. {remedy}")
    if not is_classifier_file(path):
        raise FewShotError(f"{path} is not a classifier file, or is cut short. {remedy}")
    is_old = _is_format_1(path)
    with _explained(path), closing(_connect(None if is_old else path, "rw")) as connection:
        connection.execute("BEGIN")
        if is_old:
            _migrate(path, connection)
        _require_ours(path, connection)
        yield Store(connection)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[Store]:
    """One transaction, for which other writers wait. A new file has empty tables."""
    require_replaceable(path := Path(path), "save()")
    with _explained(path, "write"):
        Path(os.path.realpath(path)).parent.mkdir(parents=True, exist_ok=True)
        if _is_format_1(path):
            _migrate_in_place(path.resolve())
        with closing(_connect(path, "rwc")) as connection:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute("SELECT * FROM sqlite_master").fetchone():
                _create(connection)
            _require_ours(path, connection)
            yield Store(connection)
            connection.execute("COMMIT")


def _connect(path: Path | None, mode: str) -> sqlite3.Connection:
    address = f"{path.absolute().as_uri()}?mode={mode}" if path else ":memory:"
    connection = sqlite3.connect(address, _PATIENCE_SECONDS, isolation_level=None, uri=True)
    connection.execute("PRAGMA trusted_schema = OFF")
    connection.execute("PRAGMA secure_delete = ON")  # What is removed is overwritten.
    if mode == "rwc":
        connection.execute("PRAGMA synchronous = EXTRA")
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
            connection.execute("PRAGMA auto_vacuum = FULL")
    return connection


def _create(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {CLASSIFIER_FORMAT}")
    for statement in _SCHEMA:
        connection.execute(statement)


def _require_ours(path: Path, connection: sqlite3.Connection) -> None:
    if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > CLASSIFIER_FORMAT:
        raise FewShotError(
            f"{path} has classifier format {version}, and this release reads up to "
            f"{CLASSIFIER_FORMAT}. Upgrade few-shot-paddle."
        )
    # A view or a trigger would be the file's own code.
    found = connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL")
    if {statement for (statement,) in found} != {*_SCHEMA}:
        raise ValueError("it has other tables than a classifier file")


def _migrate(path: Path, connection: sqlite3.Connection) -> None:
    _create(connection)
    for table, rows in classifier1.as_rows(path).items():
        Store(connection).put(table, rows)


def _migrate_in_place(path: Path) -> None:
    """The lock's file may go at once, since whoever comes later finds nothing to migrate."""
    from filelock import FileLock

    with FileLock(lock := path.with_name(f".{path.name}.lock")):
        if _is_format_1(path):
            with atomic_path(path) as partial, closing(_connect(partial, "rwc")) as connection:
                connection.execute("PRAGMA journal_mode = OFF")
                connection.execute("BEGIN")
                _migrate(path, connection)
                connection.execute("COMMIT")
    with suppress(OSError):
        lock.unlink()


@contextmanager
def _explained(path: Path, action: str = "read") -> Iterator[None]:
    try:
        yield
    except FewShotError:
        raise
    except (sqlite3.OperationalError, OSError) as error:
        raise DiskError(
            f"Cannot {action} {path}: {getattr(error, 'strerror', None) or error}. "
            "Check its permissions and its folder's, and that the disk has free space."
        ) from error
    except (sqlite3.Error, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"no {error}" if isinstance(error, KeyError) else error
        raise FewShotError(
            f"{path} is damaged ({cause}). Copy it from its source, or delete it and fit again."
        ) from error
