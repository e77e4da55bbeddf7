import json
import re

import numpy as np
import pytest

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.offline.lists import Part, read_clip, read_recordings, read_trials
from streamd.offline.trials import make_trials
from streamd.speakers.local import Local
from support import join, speakers_folder, states, streamd, voice, write

ROWS = [
    ["trial", "enroll", "call", "truth", "change_s"],
    ["1", "e.wav", "+44 a.wav@0-10", "genuine", ""],
    ["2", "e.wav", "carlo.wav", "impostor", ""],
    ["<3>", "e.wav", "+44 a.wav@0-9.5+carlo.wav@2-10", "takeover", "9.5"],
    ["4", "e.wav@0-3", "carlo.wav@0-0.1", "impostor", ""],
]


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "e.wav", voice("allison-enrol"))
    write(tmp_path / "+44 a.wav", voice("allison-call", 36, 48))
    write(tmp_path / "carlo.wav", voice("carlo", 20, 30))
    return tmp_path


def table(folder, rows=ROWS, delimiter="\t", start="", end="\n", name="trials.tsv"):
    text = start + "".join(delimiter.join(row) + end for row in rows)
    (folder / name).write_bytes(text.encode())
    return folder / name


def test_results_are_those_of_a_live_call(folder, profile, allison):
    path = table(folder, name="<b>.tsv")
    run = streamd("evaluate", path, "--results", folder / "r", "--report", folder / "r.html")
    assert run.returncode == 0, run.stderr
    assert re.search(r"Equal error rate +0\.0%", run.stdout)
    assert "1 enrolments had too little speech" in run.stdout
    results = [json.loads(line) for line in (folder / "r").read_text().splitlines()]
    assert [result["trial"] for result in results] == ["1", "2", "<3>", "4"]
    assert results[3] == {"trial": "4", "llr": 0, "changes": []}

    live = states(profile, allison, voice("allison-call", 36, 45.5), voice("carlo", 22, 30))
    reject = next(state for state in live if state.decision == "reject")
    assert results[2]["llr"] == pytest.approx(live[-1].llr, abs=1e-3)
    expected = {"audio_s": reject.audio_s, "decision": "reject", "reason": "speaker_changed"}
    assert results[2]["changes"][-1] == expected

    page = (folder / "r.html").read_text()
    assert page.count("<svg") == 3
    assert "&lt;b&gt;.tsv" in page
    assert not re.search(r"""(src|href)=["'](?!#)""", page)


def test_a_list_without_truth_still_gives_results(folder):
    path = table(folder, [row[:3] for row in ROWS[:2]])
    run = streamd("evaluate", path, "--results", folder / "r", "--profile", "gmm-minimal")
    assert "Calls that end verified" in run.stdout and "Equal error" not in run.stdout
    assert np.isfinite(json.loads((folder / "r").read_text())["llr"])


@pytest.mark.parametrize(
    "saved",
    [
        {"start": "\ufeff", "end": "\r\n"},
        {"delimiter": ",", "end": "\r"},
        {"delimiter": ";", "rows": [[*row[:4], row[4].replace(".", ",")] for row in ROWS]},
        {"delimiter": ", ", "rows": [[f'"{cell}"' for cell in row] for row in ROWS]},
        {"start": "My trials\t\t\n\n", "end": "\t\n\t\t\t\n"},
        {"rows": [[f" {name.title()} " for name in ROWS[0]], *ROWS[1:]]},
        {"rows": [["note", *row[::-1]] for row in ROWS]},
    ],
)
def test_lists_saved_from_a_spreadsheet(folder, saved):
    assert read_trials(table(folder, **saved, name="saved.csv")) == read_trials(table(folder))


def test_parts_are_cut_and_joined(folder):
    clip = read_trials(table(folder))[2].call
    assert clip == (Part(folder / "+44 a.wav", 0, 9.5), Part(folder / "carlo.wav", 2, 10))
    expected = join(voice("allison-call", 36, 45.5), voice("carlo", 22, 30))
    np.testing.assert_array_equal(read_clip(clip), expected)


def test_every_bad_row_is_named_with_its_line(folder):
    bad = {
        r"gone\.wav: no such file": ["5", "e.wav", "gone.wav", "genuine"],
        "truth is 'yes'": ["6", "e.wav", "e.wav", "yes"],
        "'1' is listed twice": ["1", "e.wav", "e.wav"],
        "change_s is ''": ["7", "e.wav", "e.wav", "takeover"],
        "selects nothing": ["8", "e.wav@40-50", "e.wav"],
        "call is empty": ["9", "e.wav"],
        "6 cells": ["10", "e.wav", "e.wav", "", "", "more"],
    }
    with pytest.raises(StreamdError) as caught:
        read_trials(table(folder, [*ROWS, *bad.values()]))
    for line, (cause, message) in enumerate(
        zip(bad, str(caught.value).split("\n"), strict=True), 6
    ):
        assert re.search(f"trials.tsv, line {line}: .*{cause}", message)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "no header"), (b"trial,enroll,call\n", "no rows"), ("trial".encode("utf-16"), "UTF-8")],
)
def test_a_file_that_is_no_list(tmp_path, data, cause):
    (tmp_path / "a.tsv").write_bytes(data)
    with pytest.raises(StreamdError, match=cause):
        read_trials(tmp_path / "a.tsv")


def test_trials_from_a_folder_of_speakers(tmp_path):
    speakers_folder(tmp_path)
    (tmp_path / "june/._0.wav").write_text("what macOS leaves behind")
    (tmp_path / "june/notes.txt").touch()
    trials = make_trials(read_recordings(tmp_path))
    assert len(trials) == 12 * 11
    for trial in trials:
        assert trial.enroll != trial.call
        is_same = trial.enroll[0].path.parent == trial.call[0].path.parent
        assert trial.truth == ("genuine" if is_same else "impostor")
    with pytest.raises(StreamdError, match="sub-folder"):
        make_trials(read_recordings(tmp_path / "june"))


def test_a_pilot_needs_no_labels_and_leaves_the_store_as_it_was(folder, home):
    with Local(Settings(step_down=False)) as local:
        local.enroll("allison", voice("allison-enrol").tobytes())
        local.enroll("<june>", voice("june").tobytes())
    write(folder / "long.wav", voice("allison-call", 36, 60))
    write(folder / "next.wav", voice("allison-call", 12, 24))
    rows = [
        ["trial", "speaker", "call", "Queue"],
        ["1", "allison", "next.wav", "cards"],
        ["2", "allison", "long.wav", "cards"],
        ["3", "allison", "next.wav", "cards"],
        ["4", "allison", "e.wav@0-10", "loans"],
        ["5", "<june>", "carlo.wav", "loans"],
    ]
    stored = (home / "voiceprints.db").read_bytes()
    files = "--results", folder / "r", "--report", folder / "r.html"
    run = streamd("evaluate", table(folder, rows), "--learn", "--group", "queue", *files)
    assert run.returncode == 0, run.stderr
    assert re.findall(r"Calls that end verified +([\d.]+)", run.stdout) == ["60.0", "100.0", "0.0"]
    assert re.search(r"Calls accepted as another, like customer +0\.0% .* 5\n", run.stdout)
    assert "Never verified: <june>" in run.stdout
    assert "&lt;june&gt;" in (folder / "r.html").read_text()
    results = [json.loads(line) for line in (folder / "r").read_text().splitlines()]
    assert [result["trial"] for result in results] == list("12345")
    assert results[2]["llr"] > results[0]["llr"]
    assert results[3]["changes"][-1]["reason"] == "replay"
    assert (home / "voiceprints.db").read_bytes() == stored
