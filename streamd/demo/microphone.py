"""`streamd mic`: enrol from the microphone, then verify live. It needs no daemon."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.demo.display import Meter, trace
from streamd.ingress.microphone import open_microphone
from streamd.models import load_profile
from streamd_pipeline.call import Call, warm_up
from streamd_pipeline.decision.state import State
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.speech import SpeechBlock, Sums
from streamd_pipeline.units import Pcm, seconds, to_bytes
from streamd_pipeline.voiceprints.enrolment import voiceprint_of

_ENROL_S, _PATIENCE_S, _COLUMN_S, _INVITE_AFTER_S = 20, 15, 0.45, 3
_PASSAGE = """
    The lighthouse keeper woke before the gulls, boiled two eggs, and climbed a hundred and
    forty steps to polish the glass. From the gallery she could see fishing boats, a yellow
    buoy, and the thin smoke of the village bakery. On Thursdays the ferry brought oranges,
    lamp oil and news, usually in that order. She judged the weather by the ache in her left
    shoulder, and in thirty years it had been wrong just twice, both times in June.
"""


def run_microphone_demo(
    settings: Settings, device: str | None, verify_s: float | None, keep: Callable[[bytes], None]
) -> None:
    """`keep` is given the enrolment's speech at the end."""
    console, meter = Console(highlight=False), Meter()
    with open_microphone(device) as (name, microphone):
        print(f"Listening to {name}. Loading the models...", flush=True)
        warm_up(profile := load_profile(settings))
        print(f"Read this aloud, or just talk, until the bar is full:\n{_PASSAGE}", flush=True)
        heard = _metered(microphone, meter, console)
        speech = _enrol(profile, heard, meter, console)
        call = Call(profile, settings.policy)
        call.claim(voiceprint_of(profile, speech))
        print("\nEnrolled. Keep talking, about anything. Ctrl-C stops.", flush=True)
        with suppress(KeyboardInterrupt):
            _verify(call, heard, meter, console, verify_s)
    last = call.finish()
    print(
        f"Accepted for {last.accepted_s:.0f} s and rejected for {last.rejected_s:.0f} s "
        f"of {last.audio_s:.0f} s."
    )
    keep(b"".join(to_bytes(block.audio) for block in speech))


def _metered(microphone: Iterator[Pcm], meter: Meter, console: Console) -> Iterator[Pcm]:
    for pcm in microphone:
        before = meter.trouble
        meter.push(pcm)
        if meter.trouble not in (before, "") and not console.is_terminal:
            print(meter.trouble, flush=True)
        yield pcm


def _enrol(
    profile: Profile, microphone: Iterator[Pcm], meter: Meter, console: Console
) -> list[SpeechBlock]:
    extractor, waited_s = profile.extractor(), 0.0
    speech: list[SpeechBlock] = []
    progress = Progress("speech", BarColumn(30), TaskProgressColumn())
    bar = progress.add_task("", total=_ENROL_S)
    with Live(Group(meter, progress), console=console, refresh_per_second=10, transient=True):
        while not progress.finished:
            pcm = next(microphone)
            waited_s += seconds(len(pcm))
            for block in (block for tick in extractor.push(pcm) for block in tick.blocks):
                speech.append(block)
                progress.advance(bar, seconds(len(block.audio)))
                waited_s = 0
            if waited_s > _PATIENCE_S:
                cause = "is silent or muted" if meter.is_silent else "hears sound but no speech"
                raise StreamdError(
                    f"the microphone {cause}; --device picks another, and --list-devices lists them"
                )
    if (fault := Sums({}, speech).fault) is not None:
        raise StreamdError(fault.message, "unusable_audio")
    return speech


def _verify(
    call: Call, microphone: Iterator[Pcm], meter: Meter, console: Console, verify_s: float | None
) -> None:
    columns: deque[State] = deque([call.state], maxlen=400)
    last, is_invited = call.state, False
    with Live(console=console, auto_refresh=False, transient=not console.is_terminal) as live:
        while verify_s is None or last.audio_s < verify_s:
            for state in call.push(next(microphone)):
                if state.decision is not last.decision:
                    console.print(f"{state.audio_s:6.1f} s  {state.decision} ({state.reason})")
                last = state
            if not is_invited and last.accepted_s > _INVITE_AFTER_S:
                is_invited = True
                console.print("That is you. Now let someone else take over.", style="bold")
            if call.state.audio_s - columns[-1].audio_s > _COLUMN_S:
                columns.append(call.state)
            live.update(
                Group(trace(list(columns), call.thresholds, console.width), meter), refresh=True
            )
