"""What the demos draw in a terminal: a call's line, a level meter, and the evidence over time."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from rich.text import Text

from streamd.wire.events import DecisionEvent
from streamd_pipeline.decision.state import State
from streamd_pipeline.decision.thresholds import Thresholds
from streamd_pipeline.units import Pcm, to_float

_METER_WIDTH, _METER_RANGE_DB = 30, 60
_SILENT, _CLIPPING = 0.001, 0.98
_ROWS, _MARGIN_NATS = 13, 4
_TITLE_WIDTH, _BAR_WIDTH = 26, 29
_LOOKS = {"accept": ("✓", "green"), "reject": ("✕", "red"), "undecided": ("•", "yellow")}


def legend() -> Text:
    marks = (Text.assemble(look, f" {decision}") for decision, look in _LOOKS.items())
    return Text("  ").join(marks)


def call_line(title: str, events: Sequence[DecisionEvent]) -> Text:
    """A mark for the last decision in each second so far, and then the latest with its reason."""
    last, line = events[-1], Text(title.ljust(_TITLE_WIDTH), no_wrap=True)
    for second in range(1, math.ceil(last.audio_s) + 1):
        so_far = [event.decision for event in events if event.audio_s <= second]
        line.append(*_LOOKS[so_far[-1] if so_far else "undecided"])
    line.pad_right(_TITLE_WIDTH + _BAR_WIDTH - len(line))
    line.append(last.decision, f"bold {_LOOKS[last.decision][1]}")
    return line.append(f" {last.reason}")


class Meter:
    """Takes tenths of a second."""

    def __init__(self) -> None:
        self._peaks: deque[float] = deque(maxlen=20)

    def push(self, pcm: Pcm) -> None:
        self._peaks.append(float(np.abs(to_float(pcm)).max(initial=0)))

    @property
    def is_silent(self) -> bool:
        return len(self._peaks) == self._peaks.maxlen and max(self._peaks) < _SILENT

    @property
    def trouble(self) -> str:
        if self.is_silent:
            return "The input is silent. Is it muted? --device picks another."
        if sum(peak > _CLIPPING for peak in self._peaks) >= 3:
            return "The input is clipping. Turn it down, or move back."
        return ""

    def __rich__(self) -> Text:
        level_db = 20 * math.log10(self._peaks[-1] + 1e-9) if self._peaks else -math.inf
        filled = round(_METER_WIDTH * max(0, 1 + level_db / _METER_RANGE_DB))
        bar = ("█" * filled, "cyan"), ("░" * (_METER_WIDTH - filled), "dim")
        return Text.assemble("level  ", *bar, "  ", (self.trouble, "bold red"))


def trace(states: Sequence[State], thresholds: Thresholds, width: int) -> Text:
    """One column for each state, the latest on the right. Each mark shows the decision."""
    top, bottom = thresholds.accept + _MARGIN_NATS, thresholds.reject - _MARGIN_NATS

    def row_of(llr: float) -> int:
        return round((_ROWS - 1) * min(1, max(0, (top - llr) / (top - bottom))))

    lines = {
        row_of(0): "0",
        row_of(thresholds.accept): "accept",
        row_of(thresholds.reject): "reject",
    }
    columns = max(10, width - 9)
    shown, text = states[-columns:], Text(no_wrap=True)
    for row in range(_ROWS):
        background = "┄" if row in lines else " "
        text.append(f"{lines.get(row, ''):>6} │")
        for state in shown:
            text.append(
                *(_LOOKS[state.decision] if row_of(state.llr) == row else (background, "dim"))
            )
        text.append(background * (columns - len(shown)) + "\n", "dim")
    if states:
        last = states[-1]
        sign, colour = _LOOKS[last.decision]
        text.append(f"{sign} {last.decision}", f"bold {colour}")
        text.append(f"  {last.reason}, evidence {last.llr:+.1f}")
    return text
