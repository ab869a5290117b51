"""Saved work: one SQLite file of named records, each a set of plain arrays."""

import json
import math
import os
import sqlite3
import time
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pymc_unbiased.core.errors import CheckpointError, InvalidInputError

type Arrays = dict[str, np.ndarray]

APPLICATION_ID = int.from_bytes(b"PMUB")
FORMAT_VERSION = 1
SECONDS_BETWEEN_WRITES = 1.0
# SQLite refuses a row of a gigabyte, so a record is cut into parts.
PART_BYTES = 2**28
DRAFT = "draft "
SCHEMA = {
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE records (name TEXT, position INTEGER, part INTEGER, header TEXT, "
    "crc INTEGER, data BLOB, PRIMARY KEY (name, position, part))",
}


class Checkpoint:
    """An open checkpoint, locked against other runs until `close`.

    `facts` must equal the stored ones. So must `seed`, if `seed_is_given`; otherwise the stored
    seed replaces it.
    """

    def __init__(
        self, path: str | os.PathLike[str], facts: Mapping[str, str], seed: int, seed_is_given: bool
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInputError(f"`checkpoint` must be the path of a file, not {path!r}.")
        self.path = Path(path).expanduser().absolute()
        self._unwritten: list[tuple[str, int, Arrays]] = []
        self._last_write = time.monotonic()
        self._has_warned = self._drafts_are_obsolete = False
        try:
            if self.path.exists() and not self.path.is_file():
                raise self._not_a_checkpoint()
            self._database = sqlite3.connect(self.path, timeout=0, isolation_level=None)
        except (sqlite3.Error, OSError) as error:
            raise self._refusal(error) from error
        try:
            self.seed = self._claim({**facts, "random_seed": str(seed)}, seed_is_given)
        except BaseException as error:
            self._database.close()
            if isinstance(error, sqlite3.Error | KeyError | ValueError):
                raise self._refusal(error) from error
            raise

    def load(self, name: str) -> dict[int, Arrays]:
        """Return the records under `name`, by position."""
        query = "SELECT position, header, crc, data FROM records WHERE name = ? ORDER BY 1, part"
        try:
            parts: dict[tuple[int, str, int], list[bytes]] = {}
            for position, header, crc, data in self._database.execute(query, (name,)):
                parts.setdefault((position, header, crc), []).append(data)
            return {key[0]: _decode(key[1], key[2], b"".join(parts.pop(key))) for key in [*parts]}
        except (sqlite3.Error, TypeError, ValueError) as error:
            raise self._refusal(error) from error

    def add(self, name: str, position: int, arrays: Arrays) -> None:
        self._unwritten.append((name, position, arrays))

    def discard_drafts(self) -> None:
        """Have the next write delete the drafts, as it saves what they led to."""
        self._unwritten = [record for record in self._unwritten if not record[0].startswith(DRAFT)]
        self._drafts_are_obsolete = True

    def write_if_due(self) -> None:
        if time.monotonic() - self._last_write >= SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        """Commit the added records together. If that fails, keep them for the next attempt."""
        if not self._unwritten:
            return
        rows = (row for record in self._unwritten for row in _rows(*record))
        try:
            with self._database:
                self._database.execute("BEGIN")
                if self._drafts_are_obsolete:
                    self._database.execute(f"DELETE FROM records WHERE name GLOB '{DRAFT}*'")
                self._database.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)
            self._unwritten.clear()
            self._drafts_are_obsolete = False
        except sqlite3.Error as error:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"The checkpoint {self.path} could not be written ({error}). It still holds "
                    "the earlier work. The run goes on in memory, and will try again.",
                    RuntimeWarning,
                    stacklevel=2,
                )
        self._last_write = time.monotonic()

    def close(self) -> None:
        try:
            self.write()
        finally:
            self._database.close()

    def _claim(self, facts: dict[str, str], seed_is_given: bool) -> int:
        """Lock the file, check or record whose work it holds, and return the seed."""
        execute = self._database.execute
        execute("PRAGMA locking_mode = EXCLUSIVE")
        # Reading first undoes a write that was cut short, which may leave the file empty.
        (application,) = execute("PRAGMA application_id").fetchone()
        is_new = self.path.stat().st_size == 0
        if not is_new:
            self._check_format(application)
        execute("BEGIN EXCLUSIVE")
        if is_new:
            execute(f"PRAGMA application_id = {APPLICATION_ID}")
            execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in sorted(SCHEMA):
                execute(table)
        stored = dict(execute("SELECT name, value FROM facts"))
        if stored and not seed_is_given:
            facts["random_seed"] = stored["random_seed"]
        if stored != facts:
            # A run that failed before it saved anything does not bar its corrected version.
            if execute("SELECT 1 FROM records LIMIT 1").fetchone():
                raise self._mismatch(stored, facts)
            execute("DELETE FROM facts")
            self._database.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
        execute("COMMIT")
        return int(facts["random_seed"])

    def _check_format(self, application: int) -> None:
        if application != APPLICATION_ID:
            raise self._not_a_checkpoint()
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise CheckpointError(
                f"The checkpoint {self.path} has format version {version}, and this release reads "
                f"version {FORMAT_VERSION}. Use the release that wrote it, or another path."
            )
        # Views and triggers are programs, so a file that has any is not ours.
        schema = self._database.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
        if {sql for (sql,) in schema} != SCHEMA:
            raise self._not_a_checkpoint()

    def _not_a_checkpoint(self) -> CheckpointError:
        return CheckpointError(
            f"{self.path} exists and is not a checkpoint. It was left untouched: give "
            "`checkpoint` the path of a new file."
        )

    def _mismatch(self, stored: Mapping[str, str], facts: Mapping[str, str]) -> CheckpointError:
        differences = "; ".join(
            f"{name} (saved: {stored.get(name)!s:.40}, now: {facts.get(name)!s:.40})"
            for name in sorted(stored.keys() | facts.keys())
            if stored.get(name) != facts.get(name)
        )
        return CheckpointError(
            f"The checkpoint {self.path} belongs to another model, other data or other settings. "
            f"These differ: {differences}. It was left untouched: repeat the call that wrote it, "
            "or use another path."
        )

    def _refusal(self, error: Exception) -> CheckpointError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_checkpoint()
        if code == sqlite3.SQLITE_BUSY:
            problem = "is in use by another run. Wait for that run to end, or use another path"
        elif code == sqlite3.SQLITE_CORRUPT and not isinstance(error, OSError):
            problem = f"is damaged ({error}). Restore a copy, or use another path"
        else:
            problem = f"cannot be opened ({error}). Check that its folder exists and is writable"
        return CheckpointError(f"The checkpoint {self.path} {problem}.")


def _rows(name: str, position: int, arrays: Arrays) -> list[tuple[object, ...]]:
    header = json.dumps([(key, array.dtype.str, array.shape) for key, array in arrays.items()])
    data = memoryview(b"".join(np.ascontiguousarray(array).data for array in arrays.values()))
    crc = zlib.crc32(data, zlib.crc32(header.encode()))
    return [
        (name, position, part, header, crc, data[start : start + PART_BYTES])
        for part, start in enumerate(range(0, len(data) + 1, PART_BYTES))
    ]


def _decode(header: str, crc: int, data: bytes) -> Arrays:
    if zlib.crc32(data, zlib.crc32(str(header).encode())) != crc:
        raise ValueError("a record fails its checksum")
    arrays, offset = {}, 0
    for key, dtype, shape in json.loads(header):
        # `frombuffer` refuses Python objects, so no record can carry code.
        arrays[key] = np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape).copy()
        offset += arrays[key].nbytes
    return arrays
