"""Reads sockets in batches: packets stay in the kernel's buffer until there are enough to score.

Waking for each 20 ms packet would cost more than the models do.
"""

import asyncio
import math
import time
from collections.abc import Callable

from streamd.calls.live_call import LiveCall

_SLOT_S = 0.02  # wake-ups are rounded to this, since streams that are read together cost much less
_BURST_SLOTS = 6  # as many calls then share a slot as when they come in packets
_PACKET_S = 0.02  # the usual length of a packet
_BURST_S = 0.5  # of audio that even a real-time sender may deliver early
_UNSCORED_PAUSE_S = 0.2  # for a stream that feeds no call

_resumes_by_slot: dict[int, list[Callable[[], object]]] = {}


def pause_until_next_batch(
    call: LiveCall | None, pause: Callable[[], object], resume: Callable[[], object]
) -> bool:
    """Calls `pause` now, and `resume` when the call should have enough new audio to score.

    Returns False and calls neither if the sender is much faster than real time, as a file may be.
    """
    now = time.monotonic()
    wait_s = call.intake.missing_s if call else _UNSCORED_PAUSE_S
    if call and call.intake.heard_s > 2 * (now - call.started) + _BURST_S:
        return False
    pause()
    # On average the last packet came half a packet ago, so the wait is that much shorter.
    _resume_in(math.ceil((now + max(wait_s - _PACKET_S / 2, _PACKET_S / 2)) / _SLOT_S), resume)
    return True


async def next_burst() -> None:
    """For audio that comes a second at a time: waits a moment, to be scored with other calls'."""
    is_due = asyncio.Event()
    _resume_in(math.ceil(time.monotonic() / _SLOT_S / _BURST_SLOTS) * _BURST_SLOTS, is_due.set)
    await is_due.wait()


def _resume_in(slot: int, resume: Callable[[], object]) -> None:
    if slot not in _resumes_by_slot:
        asyncio.get_running_loop().call_later(slot * _SLOT_S - time.monotonic(), _resume_slot, slot)
    _resumes_by_slot.setdefault(slot, []).append(resume)


def _resume_slot(slot: int) -> None:
    for resume in _resumes_by_slot.pop(slot):
        resume()
