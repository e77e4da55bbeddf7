"""`streamd mic`, through PortAudio."""

import os
import pty
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import soundfile
import soxr
from typer.testing import CliRunner

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.cli import app
from streamd.demo.display import Meter
from streamd.speakers.local import Local
from support import eventually, join, needs, silence, voice

TALK = join(voice("allison-enrol", 0, 25), voice("allison-call", 36, 46), voice("carlo", 20, 28))


def mic(*options):
    return CliRunner().invoke(app, ["mic", *options], catch_exceptions=False).stdout


@pytest.fixture
def pyaudio(home, monkeypatch):
    pytest.importorskip("pyaudio", reason="needs the mic extra")
    if sys.platform != "linux":
        pytest.skip("needs ALSA")
    monkeypatch.setenv("HOME", str(home))


def test_a_visit_through_a_pulseaudio_microphone(pyaudio, home, monkeypatch):
    needs("pulseaudio")
    variables = {
        "XDG_RUNTIME_DIR": home,
        "PULSE_SERVER": f"unix:{home}/pulse.sock",
        "PULSE_SOURCE": "mic.monitor",
        "TERM": "xterm",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    server = ["pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1"]
    server += ["-L", f"module-native-protocol-unix socket={home}/pulse.sock auth-anonymous=1"]
    server += ["-L", "module-null-sink sink_name=mic rate=48000 channels=1 norewinds=1"]
    descriptor, terminal = pty.openpty()

    def talk_until(words, pcm):
        soundfile.write(home / "talk.wav", soxr.resample(pcm, 8000, 48000), 48000)
        with running(["paplay", "-d", "mic", home / "talk.wav"]):
            return read_until(screen, words)

    with os.fdopen(descriptor, "rb", 0) as screen, running(server, stderr=subprocess.DEVNULL):
        eventually(lambda: not subprocess.run(["pactl", "info"], capture_output=True).returncode)
        command = [sys.executable, "-m", "streamd", "mic", "--device", "pulse"]
        with running(command, stdout=terminal, stderr=terminal) as demo:
            os.close(terminal)
            shown = read_until(screen, "silent")
            shown += talk_until(
                "take over", join(voice("allison-enrol", 0, 25), voice("allison-call", 36))
            )
            shown += talk_until("speaker_changed", voice("carlo", 20))
            demo.send_signal(2)
            shown += read_until(screen, "rejected for")
            assert demo.wait(20) == 0
    places = [shown.index(words) for words in ("lighthouse", "level", "accept │", "take over")]
    assert places == sorted(places)
    assert not (home / "voiceprints.db").exists()


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(screen, words):
    data, deadline = b"", time.monotonic() + 200  # the first run compiles kernels
    with suppress(OSError):
        while words.encode() not in data[-99999:] and time.monotonic() < deadline:
            data += screen.read(65536)
    assert words.encode() in data, data[-2000:].decode(errors="replace")
    return data.decode(errors="replace")


def test_devices_are_listed_and_picked_and_a_voice_is_kept_if_asked(pyaudio, home):
    devices = ""
    for name, pcm in {"talker": join(TALK, silence(9)), "muted": silence(30)}.items():
        (home / name).write_bytes(soxr.resample(pcm, 8000, 44100).tobytes())
        source = f'file "/dev/null"; infile "{home}/{name}"; format raw'
        devices += f"pcm.{name} {{ type file; slave.pcm null; {source} }}\n"
    (home / ".asoundrc").write_text(devices)
    assert "talker, 44100 Hz" in mic("--list-devices")
    for device, cause in {"other": "talker", "muted": "silent or muted"}.items():
        with pytest.raises(StreamdError, match=cause):
            mic("--device", device)
    shown = mic("--device", "TALK", "--seconds", "22", "--save", "me")
    assert 0 < shown.index("accept (match)") < shown.index("speaker_changed")
    with Local(Settings()) as local:
        assert local.show("me").speech_s > 18


def test_without_pyaudio_it_says_what_to_install():
    code = "import sys; sys.modules['pyaudio'] = None; from streamd.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code, "mic"], capture_output=True, text=True)
    assert (result.returncode, "portaudio19-dev" in result.stderr) == (2, True)


@pytest.mark.parametrize(("gain", "trouble"), [(0, "silent"), (0.5, ""), (20, "clipping")])
def test_the_meter_names_the_trouble(gain, trouble):
    meter = Meter()
    for pcm in voice("carlo", 1, 4).reshape(-1, 800):
        meter.push(np.clip(pcm * float(gain), -32768, 32767).astype(np.int16))
    assert trouble in meter.trouble and bool(trouble) == bool(meter.trouble)
