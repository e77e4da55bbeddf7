"""A bulk import loses nothing in silence."""

import csv

import numpy as np
import pytest

from streamd.base.errors import StreamdError
from streamd.offline.lists import read_clip, read_recordings
from streamd.speakers.bulk import enrol_all
from streamd.wire.requests import Reply
from support import voice, write

JUNE, CARLO = voice("june", 0, 2), voice("carlo", 0, 2)


class Recorder:
    """Stands in for the store, and keeps what it is asked to enrol."""

    by = None

    def __init__(self):
        self.audio, self.consent = {}, {}

    def speakers(self):
        return iter(())

    def ask(self, request, *recordings):
        name = request.speaker_id
        self.audio[name], self.consent[name] = b"".join(recordings), request.consent
        return Reply(ok=True, speech_s=12.0)


def imported(source, channel=None):
    api, results = Recorder(), source.parent / "results.csv"
    enrol_all(api, source, results, False, channel)
    with results.open(encoding="utf-8-sig") as file:
        return api, {
            row["speaker"]: (row["result"], row["message"]) for row in csv.DictReader(file)
        }


def listed(folder, text):
    write(folder / "a.wav", np.column_stack([JUNE, CARLO]))
    (folder / "list.csv").write_text(text)
    return folder / "list.csv"


def test_every_speaker_in_a_folder_gets_a_row(tmp_path, caplog):
    folder = tmp_path / "speakers"
    write(folder / "ann/a.wav", JUNE).rename(folder / "ann/call.0001")
    write(folder / "bea.wav", JUNE).rename(folder / "bea.rec")
    (folder / "cy").symlink_to(write(tmp_path / "elsewhere/a.wav", CARLO).parent)
    (folder / "cy/loop").symlink_to(folder)
    (folder / "dee").mkdir(), (folder / "eve").mkdir()
    for name in ("ann/notes.txt", "dee/call.dss", "flo.dss", "README.txt"):
        (folder / name).write_text("no audio")
    api, rows = imported(folder)
    assert api.audio == {"ann": JUNE.tobytes(), "bea": JUNE.tobytes(), "cy": CARLO.tobytes()}
    assert rows.keys() == {"ann", "bea", "cy", "dee", "eve", "flo"}
    assert {rows[name][0] for name in ("dee", "eve", "flo")} == {"bad_audio"}
    assert "notes.txt" in rows["ann"][1] and "call.dss" in rows["dee"][1]
    assert "README.txt" in caplog.text


def test_a_row_names_its_own_channel(tmp_path):
    text = "speaker,file,Channel\na,a.wav,2\nb,a.wav,Right\nc,a.wav,\nd,a.wav,both\ne,a.wav,3\n"
    api, rows = imported(listed(tmp_path, text), channel=1)
    assert api.audio == {"a": CARLO.tobytes(), "b": CARLO.tobytes(), "c": JUNE.tobytes()}
    assert "channel is 'both'" in rows["d"][1] and "the file has 2" in rows["e"][1]


def test_every_consent_reference_of_a_speaker_is_kept(tmp_path):
    text = "speaker,file,consent\na,a.wav,form 1\na,a.wav,form 2\na,a.wav,form 1\n"
    assert imported(listed(tmp_path, text), channel=1)[0].consent == {"a": "form 1; form 2"}


@pytest.mark.parametrize("column", ["Consent ref", "concent", "caller_channel", "chanel", "file 2"])
def test_a_column_that_was_meant_to_be_read_stops_the_import(tmp_path, column):
    with pytest.raises(StreamdError, match=f"{column}' is not understood"):
        imported(listed(tmp_path, f"speaker,file,{column}\na,a.wav,1\n"))
    assert not (tmp_path / "results.csv").exists()


def test_other_columns_are_named(tmp_path, caplog):
    read_recordings(listed(tmp_path, "speaker,file,Branch\na,a.wav,Leeds\n"), to_enrol=True)
    assert "'Branch'" in caplog.text


def test_a_part_may_lie_beyond_what_the_header_knows(tmp_path):
    (tmp_path / "b.sln").write_bytes(JUNE.tobytes())
    flac = bytearray(write(tmp_path / "b.flac", JUNE).read_bytes())
    flac[22:26] = bytes(4)
    (tmp_path / "b.flac").write_bytes(flac)
    for entry in read_recordings(listed(tmp_path, "file\nb.flac@1-2\nb.sln@1-2\n")):
        np.testing.assert_array_equal(read_clip(entry.clip), JUNE[8000:])
