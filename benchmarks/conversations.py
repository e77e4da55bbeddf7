"""Error rates on conversations with an agent, for each level of echo.

    python benchmarks/conversations.py FOLDER --model campplus.onnx

The folder has the lists two-legs.tsv and one-leg.tsv, with the further columns `claimed` (caller,
stranger or agent) and `echo_db`.
"""

import argparse
import csv
import math
from pathlib import Path

import numpy as np

from streamd.base.settings import Settings
from streamd.offline.figures import decision_at, first
from streamd.offline.lists import read_trials
from streamd.offline.trials import run_trials

FIGURES = {
    "Genuine calls not ending accepted": ("caller", lambda r: decision_at(r) != "accept"),
    "Genuine calls ever rejected": ("caller", lambda r: first(r, "reject") < math.inf),
    "A stranger ever accepted": ("stranger", lambda r: first(r, "accept") < math.inf),
    "The agent ever accepted": ("agent", lambda r: first(r, "accept") < math.inf),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    for name, channel in (("two-legs", 1), ("one-leg", None)):
        path = options.folder / f"{name}.tsv"
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file, delimiter="\t"))
        results = run_trials(read_trials(path), Settings(model=options.model), channel)[0]
        echoes = list(dict.fromkeys(row["echo_db"] for row in rows))
        print(f"\n| {name}, echo in dB | {' | '.join(echoes)} |\n{'|---' * (len(echoes) + 1)}|")
        for title, (claimed, counts) in FIGURES.items():
            found = {echo: [] for echo in echoes}
            for row, result in zip(rows, results, strict=True):
                if row["claimed"] == claimed:
                    found[row["echo_db"]].append(counts(result))
            print(f"| {title} |", *(f"{np.mean(v):.1%} |" for v in found.values()), flush=True)


if __name__ == "__main__":
    main()
