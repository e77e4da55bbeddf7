"""Brings a profile that an earlier release wrote up to the present format. Its file stays as is."""

import re
from dataclasses import replace

import numpy as np

from streamd_pipeline.calibration.start import TUNING
from streamd_pipeline.profile import Parts
from streamd_pipeline.units import Arrays

FORMAT = 2

_RENAMED_IN_2 = {
    "voice": "small",
    "guest": "large",
    "_crowd": "_cohort",
    "anchor_shortness": "anchor_enrolled_shortness",
    "(mean_cepstrum|vq_error|histogram)_apart": r"log_\1",
}


def upgraded(parts: Parts) -> dict[str, Arrays]:
    version = int(parts["format"]["version"]) if "format" in parts else 1
    if version > FORMAT:
        raise ValueError(f"it has format {version}, and this streamd reads up to {FORMAT}")
    return _from_1(parts) if version == 1 else dict(parts)


def _from_1(old: Parts) -> dict[str, Arrays]:
    """Format 1 had other names, no tuning, and a second accept threshold."""
    parts = {
        _renamed(part): {
            _renamed(name): np.array([*map(_renamed, array)])
            if name in ("names", "kinds")
            else array
            for name, array in arrays.items()
        }
        for part, arrays in old.items()
    }
    for fusion in [arrays for arrays in parts.values() if "gains" in arrays]:
        fusion["scales"] = np.zeros_like(fusion["gains"])
    tables = parts["thresholds"]
    accept = np.maximum(tables["accept"], tables["accept_again"])
    return {
        **parts,
        "thresholds": {
            "accept": accept,
            "reject": tables["reject"],
            "reject_anchored": tables["reject_after_accept"],
        },
        # Those thresholds were measured with this allowance for the first looks.
        "tuning": replace(TUNING, early_nat_s=4.0).arrays(),
        "format": {"version": np.array(FORMAT)},
    }


def _renamed(name: str) -> str:
    for old, new in _RENAMED_IN_2.items():
        name = re.sub(old, new, name)
    return name
