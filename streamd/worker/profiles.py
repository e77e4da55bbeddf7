"""Describes loaded profiles to the main process."""

from collections.abc import Sequence

from streamd.base.settings import Settings
from streamd.models.profiles import find
from streamd.worker.messages import ProfileInfo
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.scorer import fingerprint
from streamd_pipeline.voiceprints.enrolment import models_of


def describe(profiles: Sequence[Profile], settings: Settings) -> list[ProfileInfo]:
    detector = fingerprint("speech", find("speech.onnx", settings.folder.models).read_bytes())
    return [ProfileInfo(each.name, each.version, models_of(each), detector) for each in profiles]
