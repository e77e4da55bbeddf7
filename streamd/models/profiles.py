"""Finds a profile's files: the site's own in the state folder, or else those in the package."""

import io
import logging
import zipfile
from pathlib import Path

import msgspec
import numpy as np

from streamd.arrays import pack, unpack
from streamd.errors import StreamdError
from streamd.files import write_whole
from streamd.models.guest import guest_path, load_guest
from streamd.models.networks import damaged, read_network
from streamd.settings import Settings
from streamd.shipped import SHIPPED
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.scoring.networks import GuestNetwork, OwnNetwork
from streamd_pipeline.units import Arrays

log = logging.getLogger(__name__)

# gmm-minimal would save next to nothing more, as the gate's and the daemon's work stay.
_CHEAPER = {
    "accurate": ("embedded", "gmm-compromise"),
    "embedded": ("gmm-compromise",),
    "gmm-reference": ("gmm-compromise",),
}


def profile_name(settings: Settings) -> str:
    if settings.profile != "auto":
        return settings.profile
    return "accurate" if settings.model or guest_path(settings).exists() else "embedded"


def load_ladder(settings: Settings) -> list[Profile]:
    """The profile in use, then those that calls may step down to.

    Where a site has its own calibration, a shipped one is not known to hold its limits.
    """
    ladder, folder = [load_profile(settings)], settings.folder.models
    is_own = (folder / f"{ladder[0].name}.npz").exists()
    if not is_own and ladder[0].name == "accurate" and (folder / "embedded.npz").exists():
        log.warning("your calibration is for embedded, but accurate is in use; calibrate it too")
    for name in _CHEAPER.get(ladder[0].name, ()) if settings.step_down else ():
        if (folder / f"{name}.npz").exists() or not is_own:
            ladder.append(load_profile(msgspec.structs.replace(settings, profile=name)))
    return ladder


def load_profile(settings: Settings, *, to_calibrate: bool = False) -> Profile:
    """Refuses a calibration that was measured on other networks, unless it is to be redone."""
    name, folder = profile_name(settings), settings.folder.models
    path = find(f"{name}.npz", folder)
    parts = read_parts(path)
    profile = assemble(name, parts, settings, folder)
    for kind, network in profile.networks.items():
        if str(parts.get("networks", {}).get(kind)) != network.fingerprint:
            if not to_calibrate:
                which = guest_path(settings) if kind == "guest" else find("speaker.onnx", folder)
                raise StreamdError(
                    f"{path} was calibrated for another network than {which}. If you did not "
                    "change that file, it is damaged and must be restored; if you did, "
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
        networks["voice"] = OwnNetwork(read_network(find("speaker.onnx", folder)))
    if name == "accurate":
        networks["guest"] = load_guest(settings, parts.get("networks"))
    return Profile(name, parts, Network(read_network(find("speech.onnx", folder))), networks)


def find(name: str, folder: Path) -> Path:
    return folder / name if (folder / name).exists() else SHIPPED / name


def read_parts(path: Path) -> dict[str, Arrays]:
    data = path.read_bytes()
    parts: dict[str, dict[str, np.ndarray]] = {}
    try:
        _check_archive(data)
        for key, array in unpack(data).items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise ValueError(f"{key} holds NaN")
            part, name = key.split("/")
            parts.setdefault(part, {})[name] = array
    except Exception as error:  # zipfile and NumPy raise many kinds, depending on what is damaged
        raise damaged(path, str(error)) from None
    return dict(parts)


def _check_archive(data: bytes) -> None:
    """NumPy may stop reading short of an array's CRC, and a damaged index can hide arrays."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        declared = int.from_bytes(data[-12:-10], "little")  # in the record that ends a zip file
        if not declared or len(archive.namelist()) != declared:
            raise ValueError("some arrays are missing")
        if name := archive.testzip():
            raise ValueError(f"the checksum of {name} is wrong")


def save_profile(profile: Profile, folder: Path) -> Path:
    networks = {kind: np.array(network.fingerprint) for kind, network in profile.networks.items()}
    if isinstance(guest := profile.networks.get("guest"), GuestNetwork):
        networks["probe"] = guest.probe
    parts = {**profile.parts, "networks": networks}
    flat = {f"{part}/{name}": array for part in parts for name, array in parts[part].items()}
    return write_whole(folder / f"{profile.name}.npz", pack(flat))
