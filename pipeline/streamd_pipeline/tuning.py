"""The few numbers that steer a call. A profile holds them, so they count in its version."""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from streamd_pipeline.units import Arrays


@dataclass(frozen=True)
class Tuning:
    """Odds and ratios are natural logarithms. `calibration/start.py` has the values to start at."""

    # Following voices.
    change_nats: float
    """The prior odds that a block is not by the voice of the block before."""
    newcomer_nats: float
    """The prior odds that a changed voice is a new one, and not one that returns."""
    doubt_nats: float
    """Under these odds, a change after a break, or echo, is ruled out."""
    check_nats: float
    """From these odds of a change on, all scorers are asked about it."""
    # Telling echo from a caller.
    echoing_db: float
    """A voice's presence is its level, less this for each nat of the detector's odds of echo."""
    usual_db: float
    """The presence that a voice is held against while no caller has been heard."""
    echo_db: float
    """A new voice this far under the caller in presence is as likely echo as not."""
    echo_db_per_nat: float
    turn_s: float
    """An agent's usual turn. A voice that goes on much longer is no echo, however faint."""
    # Deciding.
    sure_nats: float
    """Past this ratio a voice is probably known, one way or the other."""
    patience: float
    """Short of that, the large network is asked when a voice has said this share more."""
    look_s: float
    """So much more speech is one more chance of a wrong verdict."""
    early_nat_s: float
    """The allowance for the first looks at a voice, times its seconds."""
    keep_share: float
    """An accept stays while the evidence is at this share of the threshold."""

    @property
    def even_nats(self) -> float:
        """From this ratio on, a voice is more likely than not the claimed person's."""
        return self.sure_nats / 2

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        return cls(**{name: float(value) for name, value in arrays.items()})

    def arrays(self) -> Arrays:
        return {name: np.array(value) for name, value in asdict(self).items()}
