"""Voice ID's batch files, with audio from a copy on disk or from a stand-in for S3."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from aws import standing_in
from streamd.base.errors import StreamdError
from streamd.base.settings import load_settings
from streamd.cli.speakers import app
from streamd.speakers import s3
from streamd.speakers.local import Local
from support import voice, write


@pytest.fixture(autouse=True)
def cloud(monkeypatch):
    with standing_in() as server:
        for name, value in (server.variables | {"STREAMD_PROFILE": "embedded"}).items():
            monkeypatch.setenv(name, value)
        s3._client.cache_clear()
        yield server


def request(request_id, speaker_id, key, channel=0):
    uri = key if "://" in key else f"s3://calls/{key}"
    audio = [{"S3Uri": uri, "ChannelId": channel}]
    return {"RequestId": request_id, "SpeakerId": speaker_id, "AudioSpecifications": audio}


def run(folder, group, requests, *options, encoding="utf-8", results="out.json"):
    """The exit code, and each request's row without its id."""
    key = "SpeakerEnrollment" if group == "speakers" else "FraudsterRegistration"
    batch = json.dumps({"Version": "1.0", f"{key}Requests": requests}, indent=1)
    (folder / "batch").write_text(batch, encoding, newline="\r\n")
    command = [group, "import", folder / "batch", "--results", folder / results, *options]
    done = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    output = json.loads((folder / results).read_text())
    assert output.pop("Version") == "1.0"
    return done.exit_code, {row.pop("RequestId"): row for rows in output.values() for row in rows}


def outcomes(rows):
    return {name: row.get("EnrollmentStatus") or row["ErrorCode"] for name, row in rows.items()}


def test_speakers_from_a_copy_a_second_run_and_a_customer_as_fraudster(tmp_path, cloud, caplog):
    carlo = voice("carlo", 0, 20)
    write(tmp_path / "copy/a b/é.wav", np.column_stack([np.zeros_like(carlo), carlo]))
    write(tmp_path / "outside.wav", carlo)
    with Local(load_settings()) as api:
        api.opt_out("dee")
    requests = [
        request("1", "carlo", "a b/é.wav", 1),
        request("2", "bea", "later.wav"),
        request("3", "carlo", "a b/é.wav", 1),
        request("4", "cy", "a b/é.wav", 0),
        request("5", "dee", "a b/é.wav", 1),
        request("6", "eve", "../outside.wav"),
        request("7", "flo", "a b/é.wav", 2),
        request("8", "", "a b/é.wav", 1),
    ]
    options = "--audio", tmp_path / "copy", "--consent", "terms 4"
    code, rows = run(tmp_path, "speakers", requests, *options, encoding="utf-16")
    expected = dict.fromkeys("24678", 400) | {"1": "NEW_ENROLLMENT", "3": "DUPLICATE_SKIPPED"}
    assert (code, outcomes(rows)) == (1, expected | {"5": 409})
    assert rows["1"]["CustomerSpeakerId"] == rows["1"]["GeneratedSpeakerId"] == "carlo"
    for name, cause in {"2": "no such file", "6": "leads out", "7": "ChannelId"}.items():
        assert cause in rows[name]["ErrorMessage"]

    write(tmp_path / "copy/later.wav", voice("june", 0, 20))
    _, rows = run(tmp_path, "speakers", requests[:3], *options, encoding="utf-8-sig")
    assert outcomes(rows) == dict.fromkeys("12", "NEW_ENROLLMENT") | {"3": "DUPLICATE_SKIPPED"}
    code, rows = run(tmp_path, "speakers", requests[:1], *options, "--replace", results="again")
    assert (code, outcomes(rows)) == (0, {"1": "ENROLLMENT_OVERWRITE"})
    with Local(load_settings()) as api:
        assert api.show("carlo").consent == "terms 4"

    code, rows = run(tmp_path, "watchlist", requests[:1], *options[:2], results="fraud")
    assert (code, rows["1"]["RegistrationStatus"]) == (0, "NEW_REGISTRATION")
    warning = "the voice matches the enrolled customer 'carlo'"
    assert f"{rows['1']['GeneratedFraudsterId']}': {warning}" in caplog.text
    assert not cloud.requests


def test_fraudsters_from_s3(tmp_path, cloud):
    cloud.objects["s3://calls/a+b c.wav"] = write(
        tmp_path / "a.wav", voice("carlo", 0, 20)
    ).read_bytes()
    cloud.objects["s3://calls/text"] = b"no audio"
    keys = "a+b c.wav", "a+b c.wav", "missing", "text", f"{cloud.url}/a", "s3://calls@127.0.0.1:1/a"
    code, rows = run(tmp_path, "watchlist", [request(str(n), None, k) for n, k in enumerate(keys)])
    statuses = [
        row.get("RegistrationStatus") or row["ErrorCode"] for _, row in sorted(rows.items())
    ]
    assert (code, statuses) == (1, ["NEW_REGISTRATION", "DUPLICATE_SKIPPED", 400, 400, 400, 400])
    assert rows["3"]["ErrorMessage"].startswith("s3://calls/text: ")
    assert set(cloud.requests) == {*cloud.objects, "s3://calls/missing"}
    with Local(load_settings()) as api:
        assert [entry.id for entry in api.watchlist()] == [rows["1"]["GeneratedFraudsterId"]]


def test_a_batch_or_results_that_do_not_fit_change_nothing(tmp_path):
    one = request("1", "ann", "a.wav")
    with pytest.raises(StreamdError, match="2 requests have the RequestId '1'"):
        run(tmp_path, "speakers", [one, one])
    earlier = json.dumps({"SuccessfulEnrollments": [{"RequestId": "1", "GeneratedSpeakerId": "b"}]})
    (tmp_path / "out.json").write_text(earlier)
    for results in ("out.json", "batch"):
        with pytest.raises(StreamdError, match="not the results of an earlier import"):
            run(tmp_path, "speakers", [one], results=results)
    assert (tmp_path / "out.json").read_text() == earlier
