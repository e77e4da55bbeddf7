"""Coverage-guided fuzzing of one parser. It needs the `fuzz` extra.

python tests/fuzz.py NAME -max_total_time=60, where NAME is one of `wires.examples()`
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streamd"]):
    import wires

BREAK = b"\xfe\xfd\xfc"

if __name__ == "__main__":
    driver, chunks = wires.examples()[sys.argv.pop(1)]
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "seed").write_bytes(BREAK.join(chunks))
        atheris.Setup([*sys.argv, corpus], lambda data: wires.survives(driver, data.split(BREAK)))
        atheris.Fuzz()
