"""The voices of callers who were lately found not to be who they claimed."""

from collections import defaultdict
from collections.abc import Mapping

from streamd_pipeline.evidence.gallery import Gallery
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.claim import Voiceprint
from streamd_pipeline.voiceprints.watchlist import Watchlist


class Strangers(Watchlist):
    """Each is named by its own id, a space, and the account that it claimed."""

    def __init__(
        self,
        profile: Profile,
        voices: Mapping[str, Voiceprint],
        false_alarm: float,
        earlier: Gallery | None = None,
    ) -> None:
        super().__init__(profile, voices, false_alarm, earlier, is_the_sites=False)
        self.by_account: dict[str, list[str]] = defaultdict(list)
        for name in voices:
            self.by_account[name.partition(" ")[2]].append(name)


def id_of(name: str) -> str:
    return name.partition(" ")[0]
