"""Voiceprints in SQLite. The speech is kept too, so that any model can make its own part."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from streamd.arrays import pack, unpack
from streamd.errors import StreamdError
from streamd.wire.events import now
from streamd_pipeline.units import Arrays, Pcm

_FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS speakers (
    id TEXT PRIMARY KEY, enrolled TEXT NOT NULL, speech BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS parts (
    speaker TEXT NOT NULL REFERENCES speakers ON DELETE CASCADE,
    model TEXT NOT NULL,
    arrays BLOB NOT NULL,
    PRIMARY KEY (speaker, model)
);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Store:
    """Safe to share between threads, and to open from several processes."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        path.touch(mode=0o600)
        self._db = sqlite3.connect(path, 30, check_same_thread=False, isolation_level=None)
        with self._errors():
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
            if found > _FORMAT:
                raise StreamdError(f"{path} was written by a newer streamd", "store")
            if found < _FORMAT:
                self._db.executescript(_SCHEMA)

    def add(self, speaker_id: str, speech: Pcm, parts: Mapping[str, Arrays], replace: bool) -> None:
        with self._transaction():
            if not replace:
                self.require_new(speaker_id)
            self._db.execute("DELETE FROM speakers WHERE id = ?", [speaker_id])
            row = speaker_id, now(), speech.astype("<i2").tobytes()
            self._db.execute("INSERT INTO speakers VALUES (?, ?, ?)", row)
            self._insert(speaker_id, parts)

    def add_parts(self, speaker_id: str, speech: Pcm, parts: Mapping[str, Arrays]) -> None:
        """Does nothing if the speaker has been enrolled again since `speech` was read."""
        with self._transaction():
            kept = self.speech(speaker_id)
            if kept is not None and np.array_equal(kept, speech):
                self._insert(speaker_id, parts)

    def require_new(self, speaker_id: str) -> None:
        with self._errors():
            if self._db.execute("SELECT 1 FROM speakers WHERE id = ?", [speaker_id]).fetchone():
                message = f"{speaker_id!r} is already enrolled; use --replace to enrol afresh"
                raise StreamdError(message, "speaker_exists")

    def parts(self, speaker_id: str) -> dict[str, Arrays]:
        """By the fingerprint of the model that made each."""
        with self._errors():
            query = "SELECT model, arrays FROM parts WHERE speaker = ?"
            rows = self._db.execute(query, [speaker_id]).fetchall()
        return {model: unpack(arrays) for model, arrays in rows}

    def speech(self, speaker_id: str) -> Pcm | None:
        with self._errors():
            query = "SELECT speech FROM speakers WHERE id = ?"
            row = self._db.execute(query, [speaker_id]).fetchone()
        return None if row is None else np.frombuffer(row[0], "<i2")

    def close(self) -> None:
        self._db.close()

    def _insert(self, speaker_id: str, parts: Mapping[str, Arrays]) -> None:
        rows = [(speaker_id, model, pack(arrays)) for model, arrays in parts.items()]
        self._db.executemany("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except sqlite3.Error as error:
            raise StreamdError(f"{self._path}: {error}", "store") from None
