"""Trains profiles from recordings, and calibrates them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.base.settings import Settings
from streamd.models import assemble, save_network, save_profile
from streamd.offline.calibrate import calibrate_on, read_calls
from streamd.offline.codecs import telephone_codecs
from streamd.offline.lists import Entry, audio_files, read_clip, read_recordings
from streamd.offline.progress import track
from streamd_pipeline.calibration.calibrate import Calibrated
from streamd_pipeline.calibration.fitting import fit_backend
from streamd_pipeline.frontend.blocks import blocks_of
from streamd_pipeline.frontend.gate import gated
from streamd_pipeline.frontend.lpc import lpc_cepstra
from streamd_pipeline.frontend.mfcc import Layout
from streamd_pipeline.profile import Profile
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.thevenaz import fit_codebooks
from streamd_pipeline.training.corpus import Recording, by_speaker
from streamd_pipeline.training.lines import Simulator
from streamd_pipeline.training.sessions import simulate_calls, simulate_sessions, with_quirks
from streamd_pipeline.training.ubm import GmmRecipe, train_gmm
from streamd_pipeline.units import SAMPLE_RATE, Arrays, Pcm, to_float

log = logging.getLogger(__name__)

_FULL = "19c+19d+11dd+de"
RECIPES = {
    "gmm-reference": GmmRecipe(512, _FULL, frame_step=1, rank=50),
    "gmm-compromise": GmmRecipe(128, "10c+10d+10dd", frame_step=2, rank=14),
    "gmm-minimal": GmmRecipe(32, "10c+10d", frame_step=4, rank=14),
    "embedded": GmmRecipe(128, _FULL, frame_step=1, rank=24),
    "accurate": GmmRecipe(128, _FULL, frame_step=1, rank=24),
}
_FEWEST_SPEAKERS, _ENOUGH_TO_HOLD_OUT = 4, 24


@dataclass
class Trainer:
    """Each stage has its own random generator, so no profile depends on which others are made."""

    source: Path
    """Recordings, or a corpus: a folder with `train`, and perhaps `dev` and `noise`."""
    settings: Settings
    out: Path
    seed: int = 0
    channel: int | None = None
    leave_out: tuple[str, ...] = ()
    strangers: tuple[str, ...] = ()
    """Like `leave_out`, the starts of speaker ids. These are heard only by calibration."""

    def check(self, profiles: Sequence[str], networks: bool) -> None:
        """All that can be refused before the long work starts."""
        if networks and not find_spec("torch"):
            raise StreamdError("training the networks needs PyTorch: install the `train` extra")
        if self.settings.gmm_features:
            try:
                Layout.parse(self.settings.gmm_features)
            except ValueError as error:
                raise StreamdError(f"gmm_features: {error}") from None
        if 0 < self.settings.gmm_gaussians < 8:
            raise StreamdError("gmm_gaussians must be at least 8")
        for name in profiles:
            assemble(name, {}, self.settings, self.out)
        log.info("%d speakers to train on", len(self._speakers[0]))

    def train_networks(self, steps: int) -> None:
        from streamd_pipeline.training.speaker_network import train_speaker_network
        from streamd_pipeline.training.speech_detector import train_speech_detector

        voices, checkpoint = self._speakers[0], self.out / "speaker.checkpoint"
        if checkpoint.exists():
            log.info("going on from %s", checkpoint)
        speaker = train_speaker_network(
            voices,
            self._simulator,
            steps=steps,
            seed=self.seed,
            track=track,
            checkpoint=checkpoint.read_bytes() if checkpoint.exists() else None,
            save_checkpoint=lambda data: write_whole(checkpoint, data),
        )
        music, steps = self._sounds(is_music=True), min(2 * steps, 6000)
        speech = train_speech_detector(
            voices, music, self._simulator, steps=steps, seed=self.seed, track=track
        )
        save_network(self.out / "speaker.onnx", self.quantised(speaker))
        save_network(self.out / "speech.onnx", speech)
        checkpoint.unlink(missing_ok=True)

    def quantised(self, speaker: bytes) -> bytes:
        from streamd.models.int8 import quantised

        heard = (blocks_of(gated(session.pcm)) for session in self._sessions[:1000])
        return quantised(speaker, [blocks[1].bands for blocks in heard])

    def train(self, name: str) -> tuple[Calibrated, Path]:
        parts = {"lpc": self._codebooks}
        if name in RECIPES:
            recipe = RECIPES[name]
            parts["gmm"] = self.gmm(
                GmmRecipe(
                    self.settings.gmm_gaussians or recipe.gaussians,
                    self.settings.gmm_features or recipe.features,
                    self.settings.gmm_frame_step or recipe.frame_step,
                    recipe.rank,
                )
            )
        profile = assemble(name, parts, self.settings, self.out)
        profile = replace(profile, parts=parts | self._backends(profile))
        calibrated = calibrate_on(profile, self._calls(), self.settings, self.seed, self._strangers)
        kept = {k: v for k, v in calibrated.profile.parts.items() if not k.endswith("_prior")}
        return calibrated, save_profile(replace(profile, parts=kept), self.out)

    def gmm(self, recipe: GmmRecipe) -> Arrays:
        return train_gmm(self._sessions, recipe, self._rng(2), track)

    @cached_property
    def _codebooks(self) -> Arrays:
        log.info("codebooks")
        return fit_codebooks([lpc_cepstra(to_float(gated(s.pcm))) for s in self._sessions[:300]])

    def _backends(self, profile: Profile) -> dict[str, Arrays]:
        speakers: list[str] = []
        embeddings: dict[str, list[np.ndarray]] = {name: [] for name in profile.networks}
        for index in track(range(len(self._sessions)), "back ends") if embeddings else ():
            session = self._sessions[index]
            speech = list(Extractor(profile.networks, profile.detector).whole(session.pcm))
            if len(speech) > 2:
                speakers.append(session.speaker)
                for name, network in profile.networks.items():
                    enrolled = network.enrol([block.observations[name] for block in speech])
                    embeddings[name].append(enrolled["embedding"])
        return {
            f"{name}_prior": fit_backend(np.array(vectors), speakers, None)
            for name, vectors in embeddings.items()
        }

    def _calls(self) -> Iterator[tuple[Entry, Pcm]]:
        """Real calls to calibrate on, or else some speakers through simulated lines."""
        if self._real_calls:
            yield from read_calls(self._real_calls, self.channel)
            return
        yield from _entries_of(simulate_calls(self._speakers[1], self._simulator, self._rng(3)))

    @cached_property
    def _strangers(self) -> list[list[tuple[Entry, Pcm]]]:
        """Their calls as they are, and further groups whose calls share a quirk."""
        voices = self._voices([e for e in self._entries if e.speaker.startswith(self.strangers)])
        calls = list(simulate_calls([*filter(_is_long, voices)], self._simulator, self._rng(4)))
        return [_entries_of(group) for group in (calls, *with_quirks(calls)) if group]

    @cached_property
    def _entries(self) -> list[Entry]:
        source = self.source / "train" if (self.source / "train").is_dir() else self.source
        entries = read_recordings(source)
        for start in self.leave_out + self.strangers:
            if not any(entry.speaker.startswith(start) for entry in entries):
                raise StreamdError(f"{source}: no speaker's id starts with {start!r}")
        return entries

    def _voices(self, entries: Sequence[Entry]) -> list[Pcm]:
        return by_speaker(
            Recording(entries[i].speaker or f"\0{i}", "", read_clip(entries[i].clip, self.channel))
            for i in (track(range(len(entries)), "reading") if entries else ())
        )

    @cached_property
    def _real_calls(self) -> list[Entry]:
        has_dev = (self.source / "train").is_dir() and (self.source / "dev").is_dir()
        return read_recordings(self.source / "dev") if has_dev else []

    @cached_property
    def _speakers(self) -> tuple[list[Pcm], list[Pcm]]:
        """The voices to train on, and those to simulate calls from."""
        unused = self.leave_out + self.strangers
        voices = self._voices([e for e in self._entries if not e.speaker.startswith(unused)])
        if self._real_calls:
            return voices, []
        long = [index for index, voice in enumerate(voices) if _is_long(voice)]
        if len(long) < _FEWEST_SPEAKERS:
            raise StreamdError(
                f"{self.source}: training needs {_FEWEST_SPEAKERS} speakers with 25 s of speech "
                f"each, and there are {len(long)}"
            )
        if len(long) < _ENOUGH_TO_HOLD_OUT:
            log.warning("too few speakers to hold any out: the error rates will flatter")
            return voices, [voices[i] for i in long]
        held = set(long[::3][:100])
        return [v for i, v in enumerate(voices) if i not in held], [voices[i] for i in sorted(held)]

    @cached_property
    def _simulator(self) -> Simulator:
        return Simulator(telephone_codecs(), self._speakers[0], self._sounds(is_music=False))

    @cached_property
    def _sessions(self) -> list[Recording]:
        return simulate_sessions(self._speakers[0], self._simulator, self._rng(1), track)

    def _sounds(self, is_music: bool) -> list[Pcm]:
        files = audio_files(self.source / "noise") if (self.source / "train").is_dir() else []
        return [read_audio(path, 1) for path in files if path.name.startswith("music") == is_music]

    def _rng(self, stage: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stage])


def _entries_of(calls: Iterable[tuple[int, Recording]]) -> list[tuple[Entry, Pcm]]:
    return [(Entry((), c.speaker, c.session, line=str(line)), c.pcm) for line, c in calls]


def _is_long(voice: Pcm) -> bool:
    """Enough to enrol from one half and call with the other: the gate keeps 18 s of about 25."""
    return len(gated(voice)) >= 18 * SAMPLE_RATE
