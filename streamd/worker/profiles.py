"""Describes loaded profiles to the main process."""

from collections.abc import Sequence

from streamd.models.profiles import find
from streamd.settings import Settings
from streamd.worker.messages import ProfileInfo
from streamd_pipeline.enrolment import models_of
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.scorer import fingerprint


def describe(profiles: Sequence[Profile], settings: Settings) -> list[ProfileInfo]:
    detector = fingerprint("speech", find("speech.onnx", settings.folder.models).read_bytes())
    return [ProfileInfo(each.name, each.version, models_of(each), detector) for each in profiles]
