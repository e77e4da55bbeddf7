"""Leaves a stream's packets with the kernel until there are enough to score.

Waking for each 20 ms packet would cost more than the models do.
"""

import asyncio
import math
import time
from collections.abc import Callable

from streamd.daemon.live_call import LiveCall

_SLOT_S = 0.03  # streams that wake together cost much less, here and in the workers
_PACKET_S = 0.02  # the last one may have come this long ago
_AHEAD_S = 0.5
_UNHEARD_S = 0.2  # for a stream that feeds no call, such as the agent's

_slots: dict[int, list[Callable[[], object]]] = {}


def rest(call: LiveCall | None, pause: Callable[[], object], resume: Callable[[], object]) -> bool:
    """Whether it paused. A sender that is ahead of the clock is not made to wait."""
    now = time.monotonic()
    wait_s = call.missing_s if call else _UNHEARD_S
    if call and call.heard_s > 2 * (now - call.started) + _AHEAD_S:
        return False
    pause()
    slot = math.ceil((now + max(wait_s - _PACKET_S / 2, _PACKET_S / 2)) / _SLOT_S)
    if slot not in _slots:
        asyncio.get_running_loop().call_later(slot * _SLOT_S - now, _wake, slot)
    _slots.setdefault(slot, []).append(resume)
    return True


def _wake(slot: int) -> None:
    for resume in _slots.pop(slot):
        resume()
