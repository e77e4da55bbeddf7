"""One Amazon Connect contact's audio, from the fragments of a stream that other contacts reuse."""

import re
from collections.abc import Iterator, Sequence

from streamd.base.errors import StreamdError
from streamd.wire.matroska import CONTACT_TAG, ERROR_TAG, NUMBER_TAG, Block, Fragment, Splitter
from streamd.wire.media import (
    LONGEST_GAP_SAMPLES,
    AgentSound,
    Closed,
    Event,
    Gap,
    Malformed,
    NewSource,
    Sound,
)
from streamd_pipeline.units import SAMPLE_RATE

_CALLER, _AGENT = "AUDIO_FROM_CUSTOMER", "AUDIO_TO_CUSTOMER"
_SLACK_SAMPLES = SAMPLE_RATE // 5  # blocks carry the time of day, which wanders about the audio's
_BREAK_SAMPLES = 2 * SAMPLE_RATE  # after so long a gap, the stream may have gone to someone else


class Interrupted(StreamdError):
    """The connection is of no more use, but a new one may be."""


class _Track:
    def __init__(self) -> None:
        self.due: int | None = None
        """The time that follows the latest audio, in samples."""

    def runs(self, blocks: Sequence[Block]) -> list[tuple[int, bytes]]:
        """The start and the audio of each stretch that has no gap."""
        runs: list[tuple[int, list[bytes]]] = []
        for block in blocks:
            if len(block.data) % 2:
                raise Malformed("a block of 16-bit audio has an odd length")
            at = _samples(block)
            if self.due is None or not -_BREAK_SAMPLES <= at - self.due <= _SLACK_SAMPLES:
                runs.append((at, []))
                self.due = at
            elif not runs:
                runs.append((self.due, []))
            runs[-1][1].append(block.data)
            self.due += len(block.data) // 2
        return [(start, b"".join(parts)) for start, parts in runs]


class Contact:
    """It outlives its connections. Each new one starts after `last_fragment`."""

    def __init__(self, contact_id: str | None, start_fragment: str | None) -> None:
        """Without an id, it is the first contact that the stream names."""
        self._id, self._start, self._done = contact_id, start_fragment, ""
        # Without a start, the stream's latest fragments may still be the last contact's.
        self._has_begun = self._is_ours = bool(start_fragment) or not contact_id
        self._has_end_tags = False
        self._splitter, self._caller, self._agent = Splitter(), _Track(), _Track()

    @property
    def last_fragment(self) -> str | None:
        return self._done or self._start

    def push(self, data: bytes) -> Iterator[Event]:
        for fragment in self._splitter.push(data):
            yield from self._take(fragment)

    def end_connection(self, is_whole: bool) -> Iterator[Event]:
        """A fragment that was cut off is dropped, to be read again."""
        splitter, self._splitter = self._splitter, Splitter()
        for fragment in splitter.finish() if is_whole else ():
            if fragment.has_end_tag or not self._has_end_tags:
                yield from self._take(fragment)

    def _take(self, fragment: Fragment) -> Iterator[Event]:
        tags, number = fragment.tags, fragment.tags.get(NUMBER_TAG, "")
        if ERROR_TAG in tags:
            raise Interrupted(f"Kinesis reported {tags[ERROR_TAG][:100]!r}")
        self._has_end_tags |= fragment.has_end_tag
        blocks, due = fragment.tracks.get(_CALLER, []), self._caller.due
        step = _samples(blocks[0]) - due if blocks and due is not None else 0
        if number:
            is_repeat = (len(number), number) <= (len(self._done), self._done)
        else:
            is_repeat = step < -_SLACK_SAMPLES
        if is_repeat or not fragment.tracks:
            return
        self._done, is_break = number or self._done, abs(step) > _BREAK_SAMPLES
        if named := tags.get(CONTACT_TAG):
            self._id = self._id or named
            self._is_ours = named == self._id
            if self._has_begun and not self._is_ours:
                yield Closed()
        elif is_break:
            self._is_ours = False  # until a fragment says so again
        if self._is_ours:
            self._has_begun = True
            yield from [NewSource()] if is_break else ()
            yield from self._play(fragment)

    def _play(self, fragment: Fragment) -> Iterator[Event]:
        if not fragment.tracks.keys() & {_CALLER, _AGENT}:
            raise Malformed(f"the stream has no track called {_CALLER}")
        rate = re.search(r"rate=(\d+)", fragment.tags.get("MimeType", ""))
        if rate and rate[1] != str(SAMPLE_RATE):
            raise Malformed(f"the stream's audio is not at {SAMPLE_RATE} Hz")
        due, heard = self._caller.due, self._caller.runs(fragment.tracks.get(_CALLER, []))
        said = self._agent.runs(fragment.tracks.get(_AGENT, []))
        for index, (start, pcm) in enumerate(heard):
            if due is not None and start > due:
                yield Gap(min(start - due, LONGEST_GAP_SAMPLES))
            if not index:  # the agent's goes first, so that the caller's need not wait for it
                yield from _placed(said, start)
            yield Sound(pcm)
            due = start + len(pcm) // 2
        if not heard and due is not None:
            yield from _placed(said, due)


def _placed(runs: Sequence[tuple[int, bytes]], callers_time: int) -> Iterator[AgentSound]:
    return (AgentSound(pcm, start + len(pcm) // 2 - callers_time) for start, pcm in runs)


def _samples(block: Block) -> int:
    return block.time_ns * SAMPLE_RATE // 10**9
