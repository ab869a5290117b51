"""Saved work: one SQLite file of named records, each a set of plain arrays.

Finished replicates are the user's data. All else is a cache, which only the engine that wrote it
can read, so another engine deletes it and tunes again.
"""

import functools
import hashlib
import json
import math
import os
import sqlite3
import time
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from pymc_unbiased.core.errors import CheckpointError, InvalidInputError, UnbiasedError

type Arrays = dict[str, np.ndarray]
# Text must match exactly, and numbers to within rounding.
type Facts = Mapping[str, str | np.ndarray]

APPLICATION_ID = int.from_bytes(b"PMUB")
FORMAT_VERSION = 2
SECONDS_BETWEEN_WRITES = 1.0
# SQLite refuses a row of a gigabyte, so a record is cut into parts.
PART_BYTES = 2**28
PARTIAL, BLOCKS = "partial ", " blocks"
# Truncated replicates mean nothing without these records.
WEIGHTING = ("base", "weights")
ROUNDING = 1e-7
SCHEMA = {
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE records (name TEXT, position INTEGER, part INTEGER, header TEXT, "
    "crc INTEGER, data BLOB, PRIMARY KEY (name, position, part))",
}


@functools.cache
def engine() -> str:
    """Return a digest of this package's source."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class Checkpoint:
    """An open checkpoint, locked against other runs until `close`.

    `facts` must match the stored ones. So must `seed`, if `seed_is_given`; otherwise the stored
    seed replaces it. Before anything is written, `recheck` may compute some of the saved work
    again, and say what differs.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        facts: Facts,
        seed: int,
        seed_is_given: bool,
        recheck: Callable[["Checkpoint"], str | None],
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InvalidInputError(f"`checkpoint` must be the path of a file, not {path!r}.")
        self.path = Path(path).expanduser().absolute()
        self.seed, self.version = seed, FORMAT_VERSION
        self.facts: dict[str, str] = {}
        self._sums: dict[tuple[str, int], int] = {}
        self._unwritten: list[tuple[str, int, Arrays]] = []
        self._last_write = time.monotonic()
        self._has_warned = self._discards_partial = False
        try:
            if self.path.exists() and not self.path.is_file():
                raise self._not_a_checkpoint()
            self._database = sqlite3.connect(self.path, timeout=0, isolation_level=None)
        except (sqlite3.Error, OSError) as error:
            raise self._refusal(error) from error
        try:
            self._lock_and_check(facts, seed_is_given, recheck)
        except BaseException as error:
            self._database.close()
            if isinstance(error, sqlite3.Error | UnicodeError):
                raise self._refusal(error) from error
            raise

    @property
    def is_ours(self) -> bool:
        """Whether this engine wrote the cache."""
        return self.facts.get("engine") == engine()

    @property
    def names(self) -> list[str]:
        return sorted({name for name, _ in self._sums})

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

    def discard_partial_results(self) -> None:
        """Have the next write delete the partial results, as it saves the finished one."""
        self._unwritten = [
            record for record in self._unwritten if not record[0].startswith(PARTIAL)
        ]
        self._discards_partial = True

    def write_if_due(self) -> None:
        if time.monotonic() - self._last_write >= SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        """Commit the added records together. If that fails, keep them for the next attempt."""
        if not self._unwritten:
            return
        obsolete = [x for x in self.names if x.startswith(PARTIAL) and self._discards_partial]
        try:
            self._database.execute("BEGIN")
            self._commit(obsolete, self._unwritten)
            self._unwritten.clear()
            self._discards_partial = False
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

    def _commit(self, obsolete: list[str], records: list[tuple[str, int, Arrays]]) -> None:
        """End a transaction with these changes, the facts, and a checksum of all that is left."""
        gone = set(obsolete)
        sums = {key: value for key, value in self._sums.items() if key[0] not in gone}
        with self._database as database:
            database.executemany("DELETE FROM records WHERE name = ?", zip(obsolete))
            for name, position, arrays in records:
                rows = _rows(name, position, arrays)
                database.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)", rows)
                sums[name, position] = _sum(name, position, rows[0][4])
            facts = self.facts | {"checksum": _checksum(self.facts, sums)}
            database.execute("DELETE FROM facts")
            database.executemany("INSERT INTO facts VALUES (?, ?)", facts.items())
        self._sums = sums

    def _lock_and_check(
        self, facts: Facts, seed_is_given: bool, recheck: Callable[["Checkpoint"], str | None]
    ) -> None:
        """Lock the file, check whose work it holds, and make it this engine's."""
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
            for table in sorted(SCHEMA):
                execute(table)
        else:
            self._read_whole()
            self.seed = self.seed if seed_is_given else int(self.facts["random_seed"])
        facts = {**facts, "random_seed": str(self.seed)}
        # A run that failed before it saved anything does not bar its corrected version.
        try:
            differences = self._sums and (self._differences(facts) or recheck(self))
        except (LookupError, ValueError) as error:
            # Format 1 has no checksum of its facts and names.
            if self.version > 1 or isinstance(error, UnbiasedError):
                raise
            raise self.damaged(repr(error)) from error
        if differences:
            raise CheckpointError(
                f"The checkpoint {self.path} belongs to another model, other data or other "
                f"settings. These differ: {differences}. It was left untouched: repeat the call "
                "that wrote it, or use another path."
            )
        if self._sums and self.is_ours:
            execute("COMMIT")
            return
        kept = [name for name in self.names if name.endswith(BLOCKS)]
        added = self._weighting_of_format_1() if kept and self.version == 1 else []
        kept += WEIGHTING if kept else ()
        self.facts = {name: _text(fact) for name, fact in facts.items()} | {"engine": engine()}
        execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._commit([name for name in self.names if name not in kept], added)

    def _read_whole(self) -> None:
        """Find any damage now, so that no work is done on top of it."""
        execute = self._database.execute
        if execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
            raise self.damaged("its tables are broken")
        self.facts = {str(k): str(x) for k, x in execute("SELECT name, value FROM facts")}
        for name, position, crc in execute("SELECT name, position, crc FROM records"):
            self._sums[str(name), position] = _sum(name, position, crc)
        checksum = self.facts.pop("checksum", None)
        expected = None if self.version == 1 else _checksum(self.facts, self._sums)
        if checksum != expected or not self.facts.get("random_seed", "").isdecimal():
            raise self.damaged("a record or a fact is missing or altered")
        for name in self.names:
            self.load(name)

    def _differences(self, facts: Facts) -> str:
        names = (self.facts.keys() | facts.keys()) - {"engine"}
        if self.version == 1:  # It described models in other terms, which `recheck` stands in for.
            names = (self.facts.keys() | {"method", "estimator", "finest_level"}) & facts.keys()
        return "; ".join(
            f"{name} (saved: {saved!s:.40}, now: {_text(now):.40})"
            for name in sorted(names)
            if not _matches(saved := self.facts.get(name), now := facts.get(name, "None"))
        )

    def _weighting_of_format_1(self) -> list[tuple[str, int, Arrays]]:
        """Gather the pilot and the law, from which format 1 derived its weights on each run."""
        pilots = [name for name in self.names if name.startswith("pilot ")]
        chunks = [chunk for name in pilots for chunk in self.load(name).values()]
        if not chunks:
            return []
        pilot = {f"pilot {name}": array for name, array in joined(chunks).items()}
        return [("weights", 0, pilot | self.load("law").get(0, {}))]

    def _check_format(self, application: int) -> None:
        if application != APPLICATION_ID:
            raise self._not_a_checkpoint()
        (self.version,) = self._database.execute("PRAGMA user_version").fetchone()
        if not 1 <= self.version <= FORMAT_VERSION:
            raise CheckpointError(
                f"The checkpoint {self.path} has format version {self.version}, and this release "
                f"reads up to {FORMAT_VERSION}. Use the release that wrote it, or another path."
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

    def damaged(self, fault: object) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {self.path} is damaged ({fault}). Restore a copy, or use another path."
        )

    def _refusal(self, error: Exception) -> CheckpointError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_checkpoint()
        if code == sqlite3.SQLITE_BUSY:
            problem = "is in use by another run. Wait for that run to end, or use another path"
        elif code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR) and not isinstance(
            error, OSError
        ):
            return self.damaged(error)
        else:
            problem = f"cannot be opened ({error}). Check that its folder exists and is writable"
        return CheckpointError(f"The checkpoint {self.path} {problem}.")


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Put the results of several tasks end to end."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _text(fact: str | np.ndarray) -> str:
    return fact if isinstance(fact, str) else json.dumps(fact.ravel().tolist())


def _matches(saved: str | None, now: str | np.ndarray) -> bool:
    if saved is None or isinstance(now, str):
        return saved == _text(now)
    numbers = np.array(json.loads(saved))
    return numbers.size == now.size and np.allclose(numbers, now.ravel(), ROUNDING, 0, True)


def _sum(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(json.dumps(parts, default=str).encode()).digest()[:8])


def _checksum(facts: Mapping[str, str], sums: Mapping[tuple[str, int], int]) -> str:
    return f"{(sum(_sum(*fact) for fact in facts.items()) + sum(sums.values())) % 2**64:016x}"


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
