"""Real telephone codecs for the line simulator."""

import io
import logging
import shutil
import subprocess
from functools import partial

import numpy as np
import soundfile

from streamd_pipeline.training.lines import Codec
from streamd_pipeline.units import SAMPLE_RATE, Pcm

log = logging.getLogger(__name__)

_SOX_PCM = ["-t", "s16", "-r", str(SAMPLE_RATE), "-c", "1", "-"]


def telephone_codecs() -> list[tuple[Codec, float]]:
    """Each codec with its relative share of simulated lines."""
    shares = {"ULAW": 0.3, "ALAW": 0.25, "GSM610": 0.22, "G721_32": 0.05}
    codecs: list[tuple[Codec, float]] = [
        (partial(_through_soundfile, subtype), share) for subtype, share in shares.items()
    ]
    if shutil.which("sox"):
        return codecs + [(partial(_through_amr, mode), 0.045) for mode in (0, 2, 4, 7)]
    log.warning("sox is not installed, so no simulated line uses the AMR mobile codec")
    return codecs


def _through_soundfile(subtype: str, pcm: Pcm) -> Pcm:
    coded = io.BytesIO()
    soundfile.write(coded, pcm, SAMPLE_RATE, subtype, format="WAV")
    coded.seek(0)
    decoded: Pcm = soundfile.read(coded, frames=len(pcm), dtype="int16")[0]
    return decoded


def _through_amr(mode: int, pcm: Pcm) -> Pcm:
    """Modes 0 to 7 run from 4.75 to 12.2 kbit/s."""
    coded = _sox([*_SOX_PCM, "-t", "amr-nb", "-C", str(mode), "-"], pcm.tobytes())
    decoded = np.frombuffer(_sox(["-t", "amr-nb", "-", *_SOX_PCM], coded), np.int16)
    return np.resize(decoded, len(pcm))


def _sox(arguments: list[str], data: bytes) -> bytes:
    command = ["sox", "--no-dither", *arguments]
    return subprocess.run(command, input=data, capture_output=True, check=True).stdout
