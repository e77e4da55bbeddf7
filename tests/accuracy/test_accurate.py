"""The accurate profile, with a stand-in for its network and a stand-in for the hub."""

import hashlib
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import soxr

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.host import hub
from streamd.models import load_profile, profile_name
from streamd.models.formats import upgraded
from streamd.offline.calibrate import calibrate_site
from streamd.store import voices
from streamd.store.vault import Vault
from streamd_pipeline.call import Call
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.scoring.matching import Matcher
from streamd_pipeline.scoring.networks import LargeNetwork
from streamd_pipeline.units import seconds
from streamd_pipeline.voiceprints.enrolment import enrol, enrolment_speech
from support import ROOT, SPEAKERS, network, short_folder, states, verdicts, voice, write


@pytest.fixture(scope="module")
def site():
    """Settings whose folder has a calibration for the stand-in. Four speeds make 16 speakers."""
    with short_folder() as folder:
        for name in SPEAKERS:
            for speed in (0.8, 0.92, 1.08, 1.22):
                for at in (0, 15):
                    pcm = soxr.resample(voice(name, at, at + 15), 8000 * speed, 8000)
                    write(folder / f"calls/{name}-{speed}/{at}.wav", pcm)
        (folder / "other.onnx").write_bytes(network(0))
        settings = Settings(home=str(folder), model=str(folder / "other.onnx"))
        with pytest.raises(StreamdError, match=r"another network.*streamd calibrate"):
            load_profile(settings)
        assert calibrate_site(folder / "calls", settings, None, 0)[0].before is None
        yield settings


def test_another_network_works_after_calibration_and_is_seldom_asked(site, monkeypatch):
    profile = load_profile(site)
    voiceprint = enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))
    asked, embed = [], LargeNetwork.embed

    def counted(self, chunk):
        asked.append(seconds(sum(len(excerpt.pcm) for excerpt in chunk)))
        return embed(self, chunk)

    monkeypatch.setattr(LargeNetwork, "embed", counted)
    assert profile.name == "accurate"
    assert verdicts(states(profile, voiceprint, voice("allison-call", 30, 45))) == ["accept"]
    asked.clear()
    assert verdicts(states(profile, voiceprint, voice("carlo"))) == ["reject"]
    assert 0 < sum(asked) < 45 / 2


def test_the_network_hears_the_end_of_a_very_short_call_however_sure_its_start(site, monkeypatch):
    profile = load_profile(site)
    call = Call(profile, Policy())
    call.claim(enrol(profile, enrolment_speech(profile, [voice("allison-enrol")])))
    asked, embed = [], LargeNetwork.embed
    monkeypatch.setattr(LargeNetwork, "embed", lambda *own: asked.append(own[1]) or embed(*own))
    monkeypatch.setattr(Matcher, "llr", lambda *_: -20.0)
    call.push(voice("carlo", 0, 2.4))
    call.finish()
    assert len(asked[0]) < len(asked[-1]) == len(call.speech) < 6


def test_a_hurried_call_asks_the_network_less_and_still_finds_a_takeover(site, monkeypatch):
    profile = load_profile(site)
    voiceprint = enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))
    asked, embed = [], LargeNetwork.embed
    monkeypatch.setattr(LargeNetwork, "embed", lambda *given: asked.append(1) or embed(*given))

    def times_asked(is_hurried):
        asked.clear()
        call = Call(profile, Policy())
        call.claim(voiceprint)
        for second in voice("allison-call", 0, 45).reshape(45, -1):
            call.hurry(is_hurried)
            call.push(second)
        count = len(asked)
        assert call.state.decision == "accept"
        call.push(voice("carlo", 0, 10))
        assert call.state.reason == "speaker_changed"
        return count

    assert times_asked(is_hurried=True) < times_asked(is_hurried=False)


def test_a_calibration_from_the_first_release_still_decides_as_it_did(home, tmp_path):
    shutil.copytree(ROOT / "tests/format-1/models", home / "models")
    (tmp_path / "other.onnx").write_bytes(network(0))
    profile = load_profile(Settings(model=str(tmp_path / "other.onnx")))
    voiceprint = enrol(profile, enrolment_speech(profile, [voice("allison-enrol")]))
    released = {"allison-call": 9.4, "june": -9.6, "carlo": -19.0, "ivrvoice": -11.3}
    for name, llr in released.items():
        found = states(profile, voiceprint, voice(name, 0, 30))
        assert verdicts(found) == ["accept" if llr > 0 else "reject"]
        assert found[-1].llr == pytest.approx(llr, rel=0.2)
    assert {"small_prior", "site"} < profile.parts.keys()
    parts = {**profile.parts, "format": {"version": np.array(99)}}
    with pytest.raises(ValueError, match="format 99"):
        upgraded(parts)


def test_a_network_is_known_by_its_answers_and_not_by_its_bytes(site, tmp_path):
    (tmp_path / "same.onnx").write_bytes(network(0, "another export"))
    (tmp_path / "different.onnx").write_bytes(network(1))
    (tmp_path / "junk.onnx").write_text("junk")

    def large(name):
        return load_profile(Settings(home=site.home, model=str(tmp_path / name))).scorers["large"]

    assert large("same.onnx").fingerprint == load_profile(site).scorers["large"].fingerprint
    causes = {"different": "another network", "junk": "not a usable", "gone": "models pull"}
    for name, cause in causes.items():
        with pytest.raises(StreamdError, match=cause):
            large(f"{name}.onnx")


@pytest.fixture
def stand_in(monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        body = network(0)

        def do_HEAD(self):
            known = (
                self.body and self.path == f"/{hub.REPOSITORY}/resolve/{hub.REVISION}/{hub.FILE}"
            )
            self.send_response(200 if known else 404)
            self.send_header("X-Repo-Commit", hub.REVISION)
            self.send_header("ETag", '"etag"')
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield Hub
        server.shutdown()


def pull(checksum):
    code = f"import streamd.cli, streamd.host.hub as h; h.SHA256 = {checksum!r}; streamd.cli.main()"
    command = [sys.executable, "-c", code, "models", "pull"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_pull_installs_only_a_file_with_the_right_checksum(stand_in, home):
    body, checksum = stand_in.body, hashlib.sha256(stand_in.body).hexdigest()
    assert "not installed" in pull(hub.SHA256).stderr
    stand_in.body = b""
    assert "STREAMD_MODEL" in pull(checksum).stderr
    assert not list((home / "models").iterdir())
    assert profile_name(Settings()) == "embedded"

    stand_in.body = body
    assert pull(checksum).returncode == 0
    assert [path.read_bytes() for path in (home / "models").iterdir()] == [body]
    assert profile_name(Settings()) == "accurate"


def test_auto_fetches_the_network_unless_something_would_be_lost(stand_in, home, tmp_path):
    def fetch(**variables):
        code = (
            "import streamd.host.hub as h, streamd.speakers.fetching as f;"
            "import streamd.base.settings as s;"
            f"h.SHA256 = {hashlib.sha256(stand_in.body).hexdigest()!r};"
            "[f.fetch_if_wanted(s.load_settings()) for _ in range(2)]"
        )
        command, env = [sys.executable, "-c", code], os.environ | variables
        return subprocess.run(command, capture_output=True, text=True, env=env, check=True).stderr

    assert fetch(HF_HUB_OFFLINE="1", STREAMD_HOME=str(tmp_path / "a")).count("not fetched") == 1
    with Vault.of(Settings(home=str(tmp_path / "b"))) as vault, vault.write() as t:
        voices.add(t, voices.Kind.SPEAKER, "old", {}, None, speech_s=30)
    assert "without speech" in fetch(STREAMD_HOME=str(tmp_path / "b"))
    assert not list(tmp_path.glob("*/models/*"))
    assert "not fetched" not in fetch()
    assert profile_name(Settings()) == "accurate"
