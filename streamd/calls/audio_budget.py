"""Bounds the audio that ZeroMQ senders have sent ahead of the workers.

ZeroMQ cannot pause one sender without pausing all that share the socket. So the daemon takes in
what a fast sender sends, up to a limit, and pauses only briefly once that is reached.
"""

import asyncio
from contextlib import suppress

from streamd.base.errors import StreamdError
from streamd.calls.intake import BYTES_PER_S
from streamd.calls.live_call import LiveCall
from streamd.wire.requests import MOST_AUDIO_BYTES

_OWN_S = 15
"""Every call may have this much waiting, whatever the others have."""
_SHARED_S = 2 * MOST_AUDIO_BYTES / BYTES_PER_S
_LONGEST_PAUSE_S = 0.5
_WORTH_A_PAUSE_S = 120
"""No pause is made for a longer frame, since ZeroMQ would pile up more such frames meanwhile."""


class AudioBudget:
    def __init__(self) -> None:
        self._far_ahead: set[LiveCall] = set()

    def excess_s(self, live: LiveCall, size: int) -> float:
        """How much of the call's audio has to be scored before `size` more bytes fit."""
        new_s = size / BYTES_PER_S
        if (over_own_s := live.backlog_s + new_s - _OWN_S) <= 0:
            return 0
        self._far_ahead = {call for call in self._far_ahead if call.backlog_s} | {live}
        waiting_s = sum(call.backlog_s * call.intake.legs for call in self._far_ahead)
        over_shared_s = waiting_s + new_s * live.intake.legs - _SHARED_S
        return max(0, min(over_own_s, over_shared_s))

    async def make_room(self, live: LiveCall, size: int, excess_s: float) -> None:
        """Waits for the worker, or else ends the call, which must not be judged with a gap."""
        if excess_s <= live.backlog_s and size <= _WORTH_A_PAUSE_S * BYTES_PER_S:
            with suppress(TimeoutError):
                room = live.caught_up(live.backlog_s - excess_s)
                return await asyncio.wait_for(room, _LONGEST_PAUSE_S)
        cause = (
            f"over {_SHARED_S // 60:.0f} minutes of audio are waiting, so the call was ended; "
            "send smaller frames, and wait for each reply"
        )
        live.fail(cause, "overloaded")
        raise StreamdError(cause, "overloaded")
