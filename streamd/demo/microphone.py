"""`streamd mic`: enrol from the microphone, then verify live. It needs no daemon."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
from rich.progress import Progress

from streamd.errors import StreamdError
from streamd.ingress.microphone import open_microphone
from streamd.models import load_profile, policy_of
from streamd.reporter import Reporter
from streamd.settings import Settings
from streamd.wire.events import DecisionEvent
from streamd_pipeline.call import Call, warm_up
from streamd_pipeline.enrolment import Voiceprint, voiceprint_of
from streamd_pipeline.listener import Heard
from streamd_pipeline.profile import Profile
from streamd_pipeline.units import Pcm, seconds

_ENROL_S, _PATIENCE_S = 20, 15
_PASSAGE = """
    The lighthouse keeper woke before the gulls, boiled two eggs, and climbed a hundred and
    forty steps to polish the glass. From the gallery she could see fishing boats, a yellow
    buoy, and the thin smoke of the village bakery. On Thursdays the ferry brought oranges,
    lamp oil and news, usually in that order. She judged the weather by the ache in her left
    shoulder, and in thirty years it had been wrong just twice, both times in June.
"""


def run_microphone_demo(
    settings: Settings,
    device: str | None,
    verify_s: float | None,
    show: Callable[[DecisionEvent], None],
) -> None:
    profile = load_profile(settings)
    warm_up(profile)
    with open_microphone(device) as microphone:
        print(f"Read this aloud, or just talk, until the bar is full:\n{_PASSAGE}", flush=True)
        call = Call(profile, policy_of(settings))
        call.claim(_enrol(profile, microphone))
        print(
            "\nEnrolled. Keep talking, then let someone else take over. Ctrl-C stops.", flush=True
        )
        reporter = Reporter("microphone", "you", profile.name, settings.valid_for_s)
        with suppress(KeyboardInterrupt):
            while verify_s is None or call.state.audio_s < verify_s:
                for state in call.push(next(microphone)):
                    show(reporter.event(state))
        show(reporter.event(call.finish(), "end"))


def _enrol(profile: Profile, microphone: Iterator[Pcm]) -> Voiceprint:
    listener = profile.listener()
    speech: list[Heard] = []
    waited_s, loudest = 0.0, 0
    with Progress() as progress:
        bar = progress.add_task("speech", total=_ENROL_S)
        while not progress.finished:
            pcm = next(microphone)
            waited_s += seconds(len(pcm))
            loudest = max(loudest, int(np.abs(pcm, dtype=int).max(initial=0)))
            for heard in (heard for tick in listener.push(pcm) for heard in tick.heard):
                speech.append(heard)
                progress.advance(bar, seconds(len(heard.audio)))
                waited_s = 0
            if waited_s > _PATIENCE_S:
                cause = "hears sound but no speech" if loudest > 30 else "is silent or muted"
                raise StreamdError(f"the microphone {cause}; --device picks another")
    return voiceprint_of(profile, speech)
