"""The voices of known or likely fraudsters, and when a call is held against them."""

from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

from streamd_pipeline.evidence.gallery import Gallery, Probe, threshold
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.units import BLOCK_S, CHUNK_BLOCKS
from streamd_pipeline.voices.tracker import Tracker
from streamd_pipeline.voices.voice import Voice

_CHUNK_S = (CHUNK_BLOCKS - 0.5) * BLOCK_S
_LONGEST_UNCHECKED_S = 4 * _CHUNK_S


class Watchlist(Gallery):
    def __init__(
        self,
        profile: Profile,
        voices: Mapping[str, Voiceprint],
        false_alarm: float,
        earlier: Gallery | None = None,
        is_the_sites: bool = True,
    ) -> None:
        """`is_the_sites` for the list that the profile's site was measured against."""
        super().__init__(profile, voices, earlier)
        self.threshold = threshold(profile, false_alarm, len(voices))
        if is_the_sites and profile.site.watchlist_nats is not None:
            least = threshold(profile, false_alarm, 1)
            self.threshold = min(self.threshold, max(least, profile.site.watchlist_nats))


class Watch:
    """Each new voice is checked early, then ever more seldom, and always before an accept."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._watchlist: Watchlist | None = None
        self._checked_s: WeakKeyDictionary[Voice, float] = WeakKeyDictionary()
        self._watched_s = 0.0
        self._but: Collection[str] = ()
        self.hit: str | None = None
        self.suspects = False
        """Whether a hit is so near, early in a voice's speech, that an accept should wait."""

    def follow(
        self, watchlist: Watchlist | None, but: Collection[str] = (), again: bool = True
    ) -> None:
        """`again` if what has been said is to be checked now, and not at its next turn."""
        self._watchlist, self._but = watchlist, but
        if again:
            self.suspects = False
            self._checked_s.clear()

    def check(self, voice: Voice | None, now: bool = False) -> None:
        if self.hit or not self._watchlist or not voice:
            return
        checked_s = self._checked_s.get(voice, 0.0)
        wait_s = min(_LONGEST_UNCHECKED_S, max(_CHUNK_S, 2 * checked_s))
        if voice.spoken_s - checked_s <= (_CHUNK_S / 2 if self.suspects else 0 if now else wait_s):
            return
        self._checked_s[voice] = voice.spoken_s
        self._watched_s += voice.spoken_s - checked_s
        if not voice.sums.is_scorable:
            self._tracker.embed(voice)
        sure_nats = self._watchlist.profile.tuning.sure_nats
        name, spare_nats = self._nearest(self._watchlist, voice)
        if -sure_nats < spare_nats < 0 and self._tracker.embed(voice):
            name, spare_nats = self._nearest(self._watchlist, voice)
        self.hit = name if spare_nats >= 0 else None
        self.suspects = spare_nats > -sure_nats / 2 and voice.spoken_s < 3 * _CHUNK_S

    def _nearest(self, watchlist: Watchlist, voice: Voice) -> tuple[str, float]:
        """An id, and the nats by which it is a hit."""
        probe = Probe(watchlist.profile, voice.sums, self._tracker.speech_of(voice))
        looks = self._watched_s / watchlist.profile.tuning.look_s
        name, match = watchlist.nearest(probe, looks, self._but)
        return name, match.nats - watchlist.threshold
