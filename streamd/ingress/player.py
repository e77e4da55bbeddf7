"""Plays a recording into the daemon as a live call."""

import time
from collections.abc import Iterator

from streamd.client import Client, DecisionEvent
from streamd_pipeline.units import SAMPLE_RATE, Pcm, seconds, to_bytes


def play(
    client: Client,
    call_id: str,
    speaker_id: str,
    pcm: Pcm,
    speed: float | None,
    false_accept: float | None = None,
    agent: Pcm | None = None,
) -> Iterator[DecisionEvent]:
    """Yields the call's events. With no `speed`, the audio goes as fast as the daemon takes it."""
    packet = SAMPLE_RATE // 50 if speed else SAMPLE_RATE
    with client.subscribe(call_id) as feed:
        client.start(call_id, speaker_id, false_accept)
        started = time.monotonic()
        for at in range(0, len(pcm), packet):
            due = started + seconds(at + packet) / speed if speed else 0
            while event := feed.receive(max(0, due - time.monotonic())):
                yield event
            said = None if agent is None else to_bytes(agent[at : at + packet])
            client.send(call_id, to_bytes(pcm[at : at + packet]), said)
        client.end(call_id)
        yield from feed
