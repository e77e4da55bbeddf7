"""Follows docs/tutorial.md, with the bundled voices as the reader's recordings."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.testing import CliRunner

from streamd.cli import app
from streamd.demo.launch import launched
from support import ROOT, free_ports, needs, voice, write

RECORDINGS = {
    "enrol/alice.wav": ("allison-enrol",),
    "enrol/bob.wav": ("carlo", 0, 25),
    "calls/alice-1.wav": ("allison-call", 12, 24),
    "calls/alice-2.wav": ("allison-call", 36, 46),
    "calls/bob-1.wav": ("carlo", 30, 45),
}


class Reader:
    """Saves the page's files, and runs its blocks of commands in order."""

    def __init__(self, page, home):
        blocks = re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.S)
        for before, language, text in blocks:
            if language != "sh":  # a file, which the text before it names
                name = re.findall(rf"`(\w+\.{language[:2]}\w*)`", before)[0]
                (home / name if language == "toml" else Path(name)).write_text(text)
        self.blocks = [text for _, language, text in blocks if language == "sh"]

    def expect(self, words):
        """Takes a block that the test carries out in its own way."""
        block = self.blocks.pop(0)
        assert words in block
        return block

    def run(self, exits=None):
        """The output of each command. They run in this process, which has the libraries loaded."""
        results = []
        for line in self.blocks.pop(0).splitlines():
            program, *arguments = shlex.split(line)
            assert program == "streamd"
            results.append(CliRunner().invoke(app, arguments, catch_exceptions=False))
        assert [result.exit_code for result in results] == (exits or [0] * len(results))
        return [result.stdout for result in results]

    def run_in_a_shell(self, program):
        needs(program)
        script = 'streamd() { python -m streamd "$@"; }\n' + self.expect(program)
        return subprocess.check_output(["bash", "-ec", script], text=True, timeout=120)


@pytest.fixture
def reader(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr("streamd.host.cores.cores", lambda: 1)  # each process loads the models
    for name, part in RECORDINGS.items():
        write(tmp_path / name, voice(*part))
    page = (ROOT / "docs/tutorial.md").read_text().replace(":8080", f":{free_ports(1)[0]}")
    return Reader(page.replace("24000-24099", "29400-29499"), home)


def ending(output):
    return output.splitlines()[-1].split()[2:4]


def test_the_tutorial(reader, home):
    reader.expect("pip install .")
    assert reader.run() == ["enrolled: 2; see enrolled.csv\n"]
    assert [*map(ending, reader.run(exits=[0, 1]))] == [["accept", "match"], ["reject", "mismatch"]]

    (pilot,) = reader.run()
    assert re.search(r"Calls that end verified +100.0%", pilot)
    assert re.search(r"Calls accepted as another, like customer +0.0%", pilot)
    assert "phone = mobile" in pilot and Path("pilot.html").stat().st_size

    with ExitStack() as running:
        reader.expect("streamd serve")
        running.enter_context(launched(home))
        status, *calls = reader.run()
        assert status.startswith("ready")
        assert [*map(ending, calls)] == [["accept", "match"], ["reject", "replay"]]

        command = reader.expect("crm.py").split()
        crm = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        running.callback(crm.kill)
        assert crm.stdout.readline() == "listening\n"
        assert reader.run() == ["the claim waits for call c-3\n"]
        reader.run_in_a_shell("ffmpeg")
        assert any(line == "c-3: verified as alice\n" for line in crm.stdout)
        assert "has learnt" in reader.run()[0]

        replies = json.loads(f"[{reader.run_in_a_shell('curl').replace('}{', '},{')}]")
        assert [reply["call"]["final"] for reply in replies] == [False, False, True]
        assert replies[-1]["call"]["summary"]["first_accept_s"]
        assert "c-3: ended\n" in crm.stdout

        records, alice = reader.run()
        assert re.search(r"c-2 +bob +reject +replay", records)
        assert "c-3" in alice
    assert not reader.blocks
