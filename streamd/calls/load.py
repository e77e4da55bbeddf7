"""How busy the machine would be if every call spoke in real time, and what a new call may have.

The cost of a second of audio is measured, and not the share of busy time: a file that is played
as fast as it goes fills a core, but needs no more than any other call.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from streamd.worker.messages import ProfileInfo

STEP_DOWN_AT, HURRY_AT, REFUSE_AT = 0.65, 0.75, 0.85
_QUEUE_S, _QUEUE_COUNTS_AT = 0.1, 0.4
"""If all audio waits so long, the machine is full already. At a low load that is only a hitch."""
_KEPT_EACH_TICK = 0.975  # about ten seconds are remembered
_GUESS_WEIGHT_S = 200.0
"""Until this much audio has been measured, the guess below counts for more."""
_GUESSES_S = {"accurate": 0.002, "embedded": 0.0007, "main": 0.0002}
_OPENING_S = 5
"""The cost of starting a call is spread over this much audio, which is guessed until it comes."""


@dataclass
class _Cost:
    guess_s: float
    busy_s: float = 0
    audio_s: float = 0
    starts: float = 0

    @property
    def per_s(self) -> float:
        guessed_s = _GUESS_WEIGHT_S + max(0, self.starts * _OPENING_S - self.audio_s)
        return (self.busy_s + self.guess_s * guessed_s) / (self.audio_s + guessed_s)


class Load:
    def __init__(self, workers: int, cores: int) -> None:
        self._workers, self._cores = workers, cores
        self._costs: dict[str, _Cost] = {}
        self._main, self._cpu_s = self._cost("main"), time.process_time()
        self._turnaround, self._ticked = _Cost(0), time.monotonic()
        """The workers' time by the clock, which grows when other processes take their cores."""
        self._costs["turnaround"] = self._turnaround
        self._least_wait_s, self._has_queue = math.inf, False
        self.calls: Counter[str] = Counter()
        """By profile."""

    @property
    def share(self) -> float:
        scoring = sum(count * self._cost(name).per_s for name, count in self.calls.items())
        main = self.calls.total() * self._main.per_s
        occupied = max(scoring, self.calls.total() * self._turnaround.per_s)
        share = max(occupied / self._workers, (scoring + main) / self._cores, main)
        return max(share, REFUSE_AT) if self._has_queue and share >= _QUEUE_COUNTS_AT else share

    @property
    def is_hurried(self) -> bool:
        return self.share >= HURRY_AT

    @property
    def is_full(self) -> bool:
        return self.share >= REFUSE_AT

    def choose(self, profiles: Sequence[ProfileInfo]) -> ProfileInfo | None:
        """From `STEP_DOWN_AT` to `REFUSE_AT`, each cheaper profile has an equal stretch."""
        if self.is_full:
            return None
        past = (self.share - STEP_DOWN_AT) / (REFUSE_AT - STEP_DOWN_AT)
        cheaper = len(profiles) - 1
        return profiles[min(cheaper, 1 + int(past * cheaper)) if past > 0 else 0]

    def note_start(self, profile: str) -> None:
        self.calls[profile] += 1
        self._cost(profile).starts += 1
        self._main.starts += 1
        self._turnaround.starts += 1

    def note(self, profile: str, busy_s: float, audio_s: float) -> None:
        cost = self._cost(profile)
        cost.busy_s += busy_s
        cost.audio_s += audio_s
        self._main.audio_s += audio_s
        self._turnaround.audio_s += audio_s

    def note_wait(self, waited_s: float) -> None:
        """Costs are averages and lag behind a surge. A queue that stands shows it at once."""
        self._least_wait_s = min(self._least_wait_s, waited_s)

    def tick(self, occupied_s: float) -> None:
        """`occupied_s` is how long the workers, together, have had work since the last tick."""
        if self._least_wait_s < math.inf:
            self._least_wait_s, self._has_queue = math.inf, self._least_wait_s > _QUEUE_S
        elif not occupied_s:
            self._has_queue = False
        before, self._ticked = self._ticked, time.monotonic()
        # A new worker's figure includes the loading of its models.
        self._turnaround.busy_s += min(occupied_s, self._workers * (self._ticked - before))
        before, self._cpu_s = self._cpu_s, time.process_time()
        self._main.busy_s += self._cpu_s - before
        for cost in self._costs.values():
            cost.busy_s *= _KEPT_EACH_TICK
            cost.audio_s *= _KEPT_EACH_TICK
            cost.starts *= _KEPT_EACH_TICK

    def _cost(self, name: str) -> _Cost:
        if name not in self._costs:
            self._costs[name] = _Cost(_GUESSES_S.get(name, 0.001))
        return self._costs[name]
