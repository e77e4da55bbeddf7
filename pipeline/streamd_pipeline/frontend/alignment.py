"""Finds speech in a fingerprint, by following every way in which the two could line up.

A path runs through the stored bits at the pace of the speech. At each step it earns the number of
wrong bits that it was allowed, less the number that it met. Beginning a path costs about what one
word can earn. People do say a word twice in just the same way, but only a recording keeps that up,
in time, from word to word. What a path earns beyond that cost is its *gain*.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import intrinsic
from numpy import uint8
from numpy.typing import NDArray

from streamd_pipeline.frontend.fingerprint import BYTES, MARK_SAMPLES, Bits, Marks
from streamd_pipeline.units import TICK_SAMPLES

STEP = TICK_SAMPLES // MARK_SAMPLES
"""In marks. The gate cuts pauses by whole ticks, so two cuts of one recording differ by steps."""
Paths = NDArray[np.uint8]
"""For each place in the stored bits, what the best path that goes on from there has earned."""

_WRONG_SHARE = 0.34
_MOST_PER_STEP = 28
_START_COST = 30
_SLIP_COST = 4  # by one mark, as a change of speed makes it
_PAUSE_COST = 5  # of a pause that is one or two steps longer or shorter
_MARGIN = 3 * STEP
_CACHED_PLACES = 4096


def no_paths(stored: Bits) -> Paths:
    return np.zeros(stored.shape[1] + 2 * _MARGIN, uint8)


@njit(cache=True, nogil=True)
def follow(marks: Marks, stored: Bits, paths: Paths) -> int:
    """Takes the paths on through these marks, and returns their gain."""
    gain = 0
    for start in range(0, len(marks), STEP):
        step = marks[start : start + STEP]
        gain += _take_step(step, stored, paths, len(step))
    return gain


@njit(cache=True, nogil=True)
def follow_and_keep(marks: Marks, history: Bits, paths: Paths) -> int:
    """The same through a history that then takes the marks in. It slides, so the paths stay."""
    gain = 0
    for start in range(0, len(marks), STEP):
        step = marks[start : start + STEP]
        gain += _take_step(step, history, paths, 0)
        for byte in range(BYTES):
            row, kept = history[byte], history[byte, len(step) :].copy()
            for n in range(len(kept)):
                row[n] = kept[n]
            for n in range(len(step)):
                row[len(kept) + n] = step[n, byte]
    return gain


@njit(cache=True, nogil=True)
def _take_step(marks: Marks, stored: Bits, paths: Paths, advance: int) -> int:
    """For at most `STEP` marks. Each path is left `advance` places further on.

    Every value is cast back to a byte, so that the loops work on the widest vectors.
    """
    wrong, clear = _wrong_bits(marks, stored)
    allowed = uint8(_WRONG_SHARE * clear + 0.5)
    least_wrong = _less(allowed, uint8(_MOST_PER_STEP * len(marks) // STEP))
    same, slower, faster = paths[_MARGIN:], paths[_MARGIN + 1 :], paths[_MARGIN - 1 :]
    longer, shorter = paths[_MARGIN + STEP :], paths[_MARGIN - STEP :]
    longest, shortest = paths[_MARGIN + 2 * STEP :], paths[_MARGIN - 2 * STEP :]
    earned, best = np.empty_like(wrong), uint8(0)
    for n in range(len(wrong)):
        slipped = _less(max(slower[n], faster[n]), uint8(_SLIP_COST))
        paused = max(max(longer[n], shorter[n]), max(longest[n], shortest[n]))
        before = max(max(same[n], slipped), _less(paused, uint8(_PAUSE_COST)))
        earned[n] = _less(uint8(before + allowed), max(wrong[n], least_wrong))
        best = max(best, earned[n])
    gain = _less(best, uint8(_START_COST))
    paths[:] = 0
    onward = paths[_MARGIN + advance :]
    for n in range(len(earned)):
        onward[n] = _less(earned[n], gain)
    return int(gain)


@njit(cache=True, nogil=True)
def _wrong_bits(marks: Marks, stored: Bits) -> tuple[NDArray[np.uint8], int]:
    """How many of the clear bits differ at each place where the marks fit, and of how many."""
    wrong = np.zeros(max(0, stored.shape[1] - len(marks) + 1), uint8)
    for start in range(0, len(wrong), _CACHED_PLACES):
        part = wrong[start : start + _CACHED_PLACES]
        for frame in range(len(marks)):
            at, mark = start + frame, marks[frame]
            lows, mids, highs = stored[0, at:], stored[1, at:], stored[2, at:]
            low, mid, high = mark[0], mark[1], mark[2]
            clear_low, clear_mid, clear_high = mark[3], mark[4], mark[5]
            for n in range(len(part)):
                count = uint8(part[n] + _ones(uint8((lows[n] ^ low) & clear_low)))
                count = uint8(count + _ones(uint8((mids[n] ^ mid) & clear_mid)))
                part[n] = uint8(count + _ones(uint8((highs[n] ^ high) & clear_high)))
    clear = 0
    for frame in range(len(marks)):
        for byte in range(BYTES, 2 * BYTES):
            clear += _ones(marks[frame, byte])
    return wrong, clear


@njit(cache=True, nogil=True)
def _less(value: np.uint8, cost: np.uint8) -> np.uint8:
    return uint8(max(value, cost) - cost)


def _count_ones(_: Any, value: Any) -> Any:
    """The processor's own count of the bits that are set."""
    return value(value), lambda context, builder, signature, values: builder.ctpop(values[0])


_ones: Any = intrinsic(_count_ones)
