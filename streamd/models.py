"""Finds a profile's files: the site's own in the state folder, or else those in the package."""

import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from streamd.arrays import pack, unpack
from streamd.errors import StreamdError
from streamd.hub import PULLED_FILE
from streamd.settings import Settings
from streamd_pipeline.decision.state import Policy
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.scoring.networks import GuestNetwork, OwnNetwork
from streamd_pipeline.units import Arrays

SHIPPED = Path(__file__).with_name("shipped")


def policy_of(settings: Settings) -> Policy:
    return Policy(
        settings.false_accept, settings.false_reject, settings.stale_after_s, settings.speech_gate
    )


def profile_name(settings: Settings) -> str:
    if settings.profile != "auto":
        return settings.profile
    return "accurate" if settings.model or _guest_path(settings).exists() else "embedded"


def load_profile(settings: Settings, *, to_calibrate: bool = False) -> Profile:
    """Refuses a calibration that was measured on other networks, unless it is to be redone."""
    name, folder = profile_name(settings), settings.folder.models
    path = find(f"{name}.npz", folder)
    parts = read_parts(path)
    profile = assemble(name, parts, settings, folder)
    for kind, network in profile.networks.items():
        if str(parts["networks"][kind]) != network.fingerprint:
            if not to_calibrate:
                which = _guest_path(settings) if kind == "guest" else find("speaker.onnx", folder)
                raise StreamdError(
                    f"{path} was calibrated for another network than {which}; "
                    f"run `streamd calibrate --profile {name}` on labelled calls"
                )
            for part in (
                f"{kind}_backend",
                f"{kind}_prior",
                "identity",
                *(["change"] if kind == "voice" else []),
            ):
                parts.pop(part, None)
    return profile


def assemble(name: str, parts: Parts, settings: Settings, folder: Path) -> Profile:
    networks: dict[str, OwnNetwork | GuestNetwork] = {}
    if name in ("embedded", "accurate"):
        networks["voice"] = OwnNetwork(find("speaker.onnx", folder).read_bytes())
    if name == "accurate":
        networks["guest"] = _guest(_guest_path(settings), parts.get("networks"))
    return Profile(name, parts, Network(find("speech.onnx", folder).read_bytes()), networks)


def find(name: str, folder: Path) -> Path:
    return folder / name if (folder / name).exists() else SHIPPED / name


def read_parts(path: Path) -> dict[str, Arrays]:
    parts: dict[str, dict[str, np.ndarray]] = {}
    try:
        for key, array in unpack(path.read_bytes()).items():
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = array
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StreamdError(f"{path} is not a streamd model: {error}") from None
    return dict(parts)


def save_profile(profile: Profile, folder: Path) -> Path:
    networks = {kind: np.array(network.fingerprint) for kind, network in profile.networks.items()}
    if isinstance(guest := profile.networks.get("guest"), GuestNetwork):
        networks["probe"] = guest.probe
    parts = {**profile.parts, "networks": networks}
    flat = {f"{part}/{name}": array for part in parts for name, array in parts[part].items()}
    return write_whole(folder / f"{profile.name}.npz", pack(flat))


def write_whole(path: Path, data: bytes) -> Path:
    """A crash leaves the old file or the new one. Only the owner can read it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return Path(file.name).replace(path)


def _guest_path(settings: Settings) -> Path:
    return (
        Path(settings.model).expanduser()
        if settings.model
        else settings.folder.models / PULLED_FILE
    )


def _guest(path: Path, known: Arrays | None) -> GuestNetwork:
    if not path.is_file():
        raise StreamdError(
            f"the accurate profile needs a network, and there is none at {path}; "
            "run `streamd models pull`, or name a file in STREAMD_MODEL"
        )
    try:
        return GuestNetwork(path.read_bytes(), known)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise StreamdError(f"{path} is not a usable speaker network: {error}") from None
