"""Thévenaz's experiment (sections 5 and 6), with the scorers that serve live calls.

    python benchmarks/thevenaz.py CORPUS/single-session

Every utterance is a reference and is tested against all the others. As in the paper there is no
gate, and each reference gets a threshold and a discriminant fitted afterwards, which flatters.
The two distances on the residual, which the paper only proposes, are tried in the same way.
"""

import argparse
from pathlib import Path

import numpy as np

from streamd.offline.lists import read_clip, read_recordings
from streamd_pipeline.calibration.fitting import fit_fisher
from streamd_pipeline.frontend.lpc import lpc_cepstra
from streamd_pipeline.metrics import ErrorCurve
from streamd_pipeline.scoring.extractor import Extractor
from streamd_pipeline.scoring.residual import RESIDUAL_SCORES, WithResidual
from streamd_pipeline.scoring.thevenaz import FUSED, fit_codebooks
from streamd_pipeline.units import to_float

PAPER = {
    "mean_cepstrum": 4.7,
    "vq_error": 2.5,
    "differential_vq_error": 42.6,
    "histogram": 3.0,
    "fisher": 0.2,
}
FISHERS = {
    "fisher": FUSED,
    "fisher_of_residual": RESIDUAL_SCORES,
    "fisher_of_all": FUSED + RESIDUAL_SCORES,
}
METHODS = list(dict.fromkeys([*PAPER, *RESIDUAL_SCORES, *FISHERS]))


def distances(utterances):
    """Each method's matrix of [reference, test]."""
    cepstra = [lpc_cepstra(to_float(pcm)) for pcm in utterances]
    scorer = WithResidual(fit_codebooks(cepstra, with_differential=True))
    seen = [
        [block.observations["lpc"] for block in Extractor({"lpc": scorer}, None).whole(pcm)]
        for pcm in utterances
    ]
    references = [scorer.reference(scorer.enrol(blocks)) for blocks in seen]
    scores = [[r.scores(scorer.sums_of(blocks), blocks) for blocks in seen] for r in references]
    return {name: np.array([[s[name] for s in row] for row in scores]) for name in scores[0][0]}


def experiment(table):
    entries = read_recordings(table)
    speakers = np.unique([entry.speaker for entry in entries], return_inverse=True)[1]
    impostor = speakers[:, None] != speakers
    genuine = ~impostor & ~np.eye(len(speakers), dtype=bool)
    matrices = distances([read_clip(entry.clip) for entry in entries])
    scores = {name: -matrix for name, matrix in matrices.items()}
    for fisher, names in FISHERS.items():
        fused = np.stack([matrices[name] for name in names], axis=2)
        rows = zip(fused, genuine, impostor, strict=True)
        scores[fisher] = np.array([row @ fit_fisher(row[g], row[i]) for row, g, i in rows])

    rates, members = {}, np.eye(speakers.max() + 1, dtype=int)[speakers]
    for name in METHODS:
        rows = zip(scores[name], genuine, impostor, strict=True)
        curves = [ErrorCurve.between(row[g], row[i]) for row, g, i in rows]
        accepted = scores[name] >= np.array([[curve.equal_error_threshold] for curve in curves])
        accepts, rejects = accepted & impostor, ~accepted & genuine
        rates[name] = 50 * (accepts.sum() / impostor.sum() + rejects.sum() / genuine.sum())
        print(f"\n{table.name}, {name}: false accepts in {impostor.sum()} tests")
        print("(a row for each speaker tested, a column for each reference's speaker)")
        for speaker, counts in enumerate(members.T @ accepts.T @ members):
            print(f"{speaker:13}", *(f"{count:4}" for count in [*counts, counts.sum()]))
        counts = rejects.sum(1) @ members
        print("false rejects", *(f"{n:4}" for n in [*counts, counts.sum()]), "in", genuine.sum())
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    found = {t.name: experiment(t) for t in sorted(parser.parse_args().folder.glob("*.tsv"))}
    print(f"\n| EER | Paper | {' | '.join(found)} |\n{'|---' * (len(found) + 2)}|")
    for name in METHODS:
        paper = f"{PAPER[name]}%" if name in PAPER else ""
        print(f"| {name} | {paper} |", *(f"{rates[name]:.1f}% |" for rates in found.values()))


if __name__ == "__main__":
    main()
