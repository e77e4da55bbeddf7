import re
import tomllib

import pytest

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings, load_settings
from support import ROOT


def test_the_example_has_every_key_at_its_default(tmp_path, monkeypatch):
    monkeypatch.delenv("STREAMD_HOME")
    example = ROOT / "config/streamd.toml"
    uncommented = re.sub(r"(?m)^# (\w+ = )", r"\1", example.read_text())
    (tmp_path / "all.toml").write_text(uncommented)
    assert set(tomllib.loads(uncommented)) == set(Settings.__struct_fields__)
    assert load_settings(tmp_path / "all.toml") == load_settings(example) == Settings()


def test_file_then_variable_then_flag(home, monkeypatch):
    text = '\ufeffprofile = "cepstral"\r\nmax_calls = 5\r\nstale_after_s = 9\r\nmodel = "m.onnx"'
    (home / "streamd.toml").write_text(text, encoding="utf-8")
    monkeypatch.setenv("STREAMD_PROFILE", "gmm-minimal")
    monkeypatch.setenv("STREAMD_MAX_CALLS", "6")
    found = load_settings(profile="embedded")
    assert (found.stale_after_s, found.max_calls, found.profile) == (9, 6, "embedded")
    assert found.model == str(home / "m.onnx")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("false_acept = 0.1", "unknown key 'false_acept'.*false_accept"),
        ("false_accept = 1", "false_accept is 1, but must be a share from .* to 0.2"),
        ("false_accept = nan", "false_accept is nan"),
        ('false_accept = "1%"', "false_accept is '1%', but must be a share"),
        ('profile = "best"', "profile is 'best', but must be one of auto, cepstral"),
        ('speech_gate = "maybe"', "speech_gate .* true or false"),
        ("profile = best", "not TOML.*line 1"),
    ],
)
def test_a_wrong_key_or_value_is_named_with_what_is_allowed(tmp_path, line, message):
    (tmp_path / "bad.toml").write_text(line)
    with pytest.raises(StreamdError, match=f"bad.toml.*{message}"):
        load_settings(tmp_path / "bad.toml")


def test_variables_are_checked_too(monkeypatch, caplog):
    monkeypatch.setenv("STREAMD_PROFIL", "embedded")
    monkeypatch.setenv("STREAMD_MAX_CALLS", "many")
    with pytest.raises(StreamdError, match="STREAMD_MAX_CALLS is 'many'"):
        load_settings()
    assert "STREAMD_PROFIL is not a setting" in caplog.text


def test_keys_and_keywords_work_in_any_case(home, monkeypatch):
    text = 'Log_Level = "INFO"\nlog_format = "Json"\nsiprec_claim = "Header:X-Customer"'
    (home / "streamd.toml").write_text(text)
    monkeypatch.setenv("STREAMD_STEP_DOWN", "FALSE")
    found = load_settings(profile="GMM-Minimal")
    assert (found.log_level, found.log_format, found.profile) == ("info", "json", "gmm-minimal")
    assert (found.siprec_claim, found.step_down) == ("header:X-Customer", False)
