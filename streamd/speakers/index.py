"""Every stored voice's direction, in memory, kept in step with the store."""

import logging

import numpy as np

from streamd.errors import StreamdError
from streamd.speakers.packing import unpack_part
from streamd.store import voices
from streamd.store.vault import Transaction
from streamd.store.voices import Kind
from streamd_pipeline.gallery import Probe
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.units import Floats

log = logging.getLogger(__name__)


class Index:
    def __init__(self, scorer: Scorer, kind: Kind) -> None:
        self._scorer, self._kind = scorer, kind
        self._change = 0
        self._serials = np.empty(0, np.int64)
        self._directions: Floats = np.empty((0, 0), np.float32)  # with room to grow
        self.unsearched = 0

    def __len__(self) -> int:
        return len(self._serials)

    def nearest(self, probe: Probe, count: int) -> list[int]:
        """Their serials."""
        rows = probe.nearest(self._directions[: len(self)], count) if len(self) else []
        return [int(self._serials[row]) for row in rows]

    def refresh(self, t: Transaction) -> None:
        if t.header.changes == self._change:
            return
        model = self._scorer.fingerprint
        for page in voices.written_since(t, self._kind, model, self._change):
            found = {}
            for row in page:
                try:
                    part = unpack_part(t.keyring.open(row.sealed, self._kind, row.id, model))
                    found[row.serial] = self._scorer.direction(part)
                except StreamdError as error:
                    log.error("voice number %d is left out of searches: %s", row.serial, error)
            self._append(found)
            self._change = page[-1].written
        count = voices.count(t, self._kind)
        # Unless there was nothing but new voices, some may have gone.
        if self.unsearched or count != len(self):
            self._keep(np.isin(self._serials, voices.serials(t, self._kind)))
        self._change, self.unsearched = t.header.changes, count - len(self)

    def _append(self, found: dict[int, Floats]) -> None:
        if found:
            start, rows = len(self), np.array(list(found.values()), np.float32)
            if start + len(rows) > len(self._directions):
                room = np.zeros((2 * (start + len(rows)), rows.shape[1]), np.float32)
                room[:start] = self._directions[:start].reshape(start, rows.shape[1])
                self._directions = room
            self._directions[start : start + len(rows)] = rows
            self._serials = np.append(self._serials, list(found))

    def _keep(self, kept: np.ndarray) -> None:
        """The last rows fill the holes, and nothing is left of those that have gone."""
        count = int(kept.sum())
        holes, last = np.flatnonzero(~kept[:count]), count + np.flatnonzero(kept[count:])
        self._directions[holes], self._serials[holes] = self._directions[last], self._serials[last]
        self._directions[count : len(kept)] = 0
        self._serials = self._serials[:count]
