"""What a call is told of earlier ones, and what it leaves for later ones. None of it is audio."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from streamd_pipeline.decision.risks import Attempts
from streamd_pipeline.units import Arrays

MOST_LESSONS = 8
RECORDING = "recording"
"""The part of a voiceprint that has its speech's fingerprint. The first release made none."""

_Parts = Mapping[str, Arrays]
"""Some or all of a voiceprint."""


@dataclass(frozen=True)
class History:
    """Of the account that is claimed."""

    speaker_id: str = ""
    attempts: Attempts = field(default_factory=Attempts)
    lessons: Mapping[str | None, Sequence[_Parts]] = field(default_factory=dict, repr=False)
    """By holder. The first is None."""
    recordings: Sequence[bytes] = field(default=(), repr=False)
    """The fingerprints of its latest calls."""


@dataclass(frozen=True)
class Digest:
    speech_s: float = 0.0
    holder: str | None = None
    """The further holder of a joint account whom the caller is most like."""
    lesson: _Parts = field(default_factory=dict, repr=False)
    objection: str | None = "too little of the caller's speech was heard"
    """Why the call must teach nothing, even if someone vouches for the caller."""
    is_doubtful: bool = False
    """Whether the objection is to the caller, and not just to learning from them."""
    is_certain: bool = False
    """Whether the call was accepted far past the usual level, with no risk or alarm."""
    stranger: _Parts = field(default_factory=dict, repr=False)
    """The caller's voice, if it is clearly not the claimed person's."""
    link: str | None = None
    """The remembered voice, from another account, that the caller's matches."""
    fingerprint: bytes = field(default=b"", repr=False)

    @property
    def teaches(self) -> bool:
        """With nobody vouching for the caller."""
        return bool(self.lesson and self.is_certain and not self.objection)
