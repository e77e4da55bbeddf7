"""One search vector for each stored voice, in memory, kept in step with the store."""

import numpy as np

from streamd.speakers.packing import unpack_part
from streamd.store import voices
from streamd.store.vault import Transaction
from streamd.store.voices import DamagedRow, Kind
from streamd_pipeline.evidence.gallery import Probe
from streamd_pipeline.scoring.scorer import Scorer
from streamd_pipeline.units import Floats


class Index:
    def __init__(self, scorer: Scorer, kind: Kind) -> None:
        self._scorer, self._kind = scorer, kind
        self.change = 0
        """The store's count of changes when this was last brought up to date."""
        self._serials = np.empty(0, np.int64)
        self._directions: Floats = np.empty((0, 0), np.float32)  # with room to grow
        self.unsearched = 0
        self.damaged: list[int] = []
        """The serials that were left out because their part did not open."""

    def __len__(self) -> int:
        return len(self._serials)

    def nearest(self, probe: Probe, count: int) -> list[int]:
        """Their serials."""
        rows = probe.nearest(self._directions[: len(self)], count) if len(self) else []
        return [int(self._serials[row]) for row in rows]

    def refresh(self, t: Transaction) -> None:
        if t.header.changes == self.change:
            return
        model = self._scorer.fingerprint
        for page in voices.written_since(t, self._kind, model, self.change):
            found = {}
            for row in page:
                try:
                    part = unpack_part(voices.unseal(t, row, model, row.sealed))
                    found[row.serial] = self._scorer.direction(part)
                except DamagedRow:
                    self.damaged.append(row.serial)
            if (is_rewritten := np.isin(self._serials, list(found))).any():  # by a repair
                self._keep(~is_rewritten)
            self._append(found)
            self.change = page[-1].written
        count = voices.count(t, self._kind)
        # Unless there was nothing but new voices, some may have gone.
        if self.unsearched or count != len(self):
            self._keep(np.isin(self._serials, voices.serials(t, self._kind)))
        self.change, self.unsearched = t.header.changes, count - len(self)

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
        """Drops the other rows in place, and zeroes the freed space so that no trace stays."""
        count = int(kept.sum())
        holes, last = np.flatnonzero(~kept[:count]), count + np.flatnonzero(kept[count:])
        self._directions[holes], self._serials[holes] = self._directions[last], self._serials[last]
        self._directions[count : len(kept)] = 0
        self._serials = self._serials[:count]
