"""What the daemon asks of its workers. Messages and answers are pickles on a private socket."""

import pickle
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.wire.requests import Reply, VoiceRequest
from streamd_pipeline.decision.history import Digest, History
from streamd_pipeline.decision.risks import Attempts
from streamd_pipeline.decision.state import Alarms, Reason, State
from streamd_pipeline.scoring.site import Site

if TYPE_CHECKING:  # a scoring worker starts sooner without SQLAlchemy
    from streamd.store.voices import Voice

LENGTH_BYTES = 4

Answer = TypeVar("Answer")
Packed = Mapping[str, bytes]
"""The parts of a voiceprint, by the fingerprint of the model that made each."""


class ProfileInfo(NamedTuple):
    """What the main process, which loads no model, knows of a profile that calls may be given."""

    name: str
    version: str
    models: list[str]
    """The fingerprints of the models that a voiceprint needs a part for."""
    detector: str = ""
    """The fingerprint of the speech detector."""


class Outcome(NamedTuple):
    """The answer to a `Step`."""

    states: list[State]
    speech: bytes
    """The speech that the step heard, if that was asked for."""
    busy_s: float
    """Of processor time."""
    digest: Digest | None = None
    """After `Finish` and `SumUp`, if the call is judged against a voiceprint."""


# Each action stands for the method of the pipeline's `Call` that has its name.


class Push(msgspec.Struct):
    pcm: bytes
    agent: bytes = b""
    """The agent's leg, of the same length, or nothing."""


class Skip(msgspec.Struct):
    samples: int


class Wait(msgspec.Struct):
    samples: int


class Claim(msgspec.Struct):
    voiceprint: Packed | Reason
    holders: Mapping[str, Packed] = {}
    own_agents: Collection[str] = ()
    history: History = msgspec.field(default_factory=History)


class SetAttempts(msgspec.Struct):
    attempts: Attempts


class AddRisk(msgspec.Struct):
    name: str


class SumUp(msgspec.Struct):
    """Changes nothing, but has its `Outcome` bring a digest."""


class Demand(msgspec.Struct):
    false_accept: float


class Hold(msgspec.Struct):
    held: bool


class Doubt(msgspec.Struct):
    pass


class Finish(msgspec.Struct):
    pass


Action = Push | Skip | Wait | Claim | SetAttempts | AddRisk | Demand | Hold | Doubt | SumUp | Finish


class Message(msgspec.Struct, Generic[Answer]):
    """A worker answers each message, in order, with an `Answer` or a `StreamdError`."""


# For both kinds of worker.


class Configure(Message[list[ProfileInfo]]):
    """Apply these settings. The answer lists the profiles, the best first."""

    settings: Settings
    profiles: list[ProfileInfo]
    """Those that the daemon runs on; empty while it starts."""


# For a scoring worker. `call` is a number that the daemon chooses.


class UpdateWatchlist(Message[None]):
    added: Mapping[str, Packed]
    removed: Collection[str]


class UpdateAgents(Message[None]):
    added: Mapping[str, Packed]
    removed: Collection[str]


class UpdateStrangers(Message[None]):
    added: Mapping[str, Packed]
    removed: Collection[str]


class UpdateSite(Message[None]):
    """For new calls, in the profile that has this version."""

    version: str
    site: Site


class OpenCall(Message[None]):
    call: int
    profile: str
    alarms: Alarms


class Step(Message[Outcome]):
    call: int
    action: Action
    returns_speech: bool = False
    is_hurried: bool = False
    """As in `Call.hurry`."""


class GetSpeech(Message[bytes]):
    """The latest speech of whoever is speaking."""

    call: int


class CloseCall(Message[None]):
    call: int


# For the enrolling worker.


class AnswerRequest(Message[Reply]):
    """The arguments of `Registrar.answer`."""

    request: VoiceRequest
    audio: Sequence[bytes]
    actor: str
    since: float


class Rebuild(Message[Packed]):
    """Make a voice's missing or damaged parts again from its kept speech."""

    voice: "Voice"


class FitSite(Message[UpdateSite | None]):
    """Calibrate on the stored speakers. None if the site still has the name that is `known`."""

    known: str


class RefreshSearch(Message[None]):
    """Drop erased voices from the search index in memory."""


class InspectModels(Message[list[ProfileInfo]]):
    """Load the profiles that these settings name, only to describe them."""

    settings: Settings


def check_same_models(running: Sequence[ProfileInfo], found: Sequence[ProfileInfo]) -> None:
    """Voiceprints in memory fit only the running models. A new calibration of those is fine."""

    def models(profiles: Sequence[ProfileInfo]) -> set[str]:
        return {model for profile in profiles for model in (*profile.models, profile.detector)}

    if running and not models(running) >= models(found):
        raise StreamdError("the profile or its models have changed, which needs a restart")


def framed(batch: Sequence[object]) -> list[bytes]:
    """The length and the pickle, apart, so that a large one is not copied again."""
    data = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
    return [len(data).to_bytes(LENGTH_BYTES), data]
