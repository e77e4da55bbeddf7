"""Finds a profile's files: the site's own in the state folder, or else those in the package."""

import io
import logging
import zipfile
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.base.settings import Settings
from streamd.models.arrays import pack, unpack
from streamd.models.formats import FORMAT, upgraded
from streamd.models.large import large_path, load_large
from streamd.models.networks import damaged, read_network
from streamd.shipped import SHIPPED
from streamd_pipeline.frontend.detector import Detector
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.scoring.networks import Embedder, LargeNetwork, SmallNetwork
from streamd_pipeline.units import Arrays

log = logging.getLogger(__name__)

# Larcher's scaling. gmm-minimal would save next to nothing more, as the daemon's own work stays.
# A profile with a network has no cheaper one that finds fraud as well, so its calls are refused.
_CHEAPER = {"gmm-reference": ("gmm-compromise",)}


def profile_name(settings: Settings) -> str:
    if settings.profile != "auto":
        return settings.profile
    return "accurate" if settings.model or large_path(settings).exists() else "embedded"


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
    parts = _with_closer_look(name, read_parts(path))
    profile = assemble(name, parts, settings, folder)
    for kind, network in profile.networks.items():
        if str(parts.get("networks", {}).get(kind)) != network.fingerprint:
            if not to_calibrate:
                which = (
                    large_path(settings)
                    if kind == LargeNetwork.name
                    else find("speaker.onnx", folder)
                )
                raise StreamdError(
                    f"{path} was calibrated for another network than {which}. If you did not "
                    "change that file, it is damaged and must be restored; if you did, "
                    f"run `streamd calibrate --profile {name}` on labelled calls"
                )
            stale = [f"{kind}_backend", f"{kind}_prior", "identity", "change"]
            parts = {name: part for name, part in parts.items() if name not in stale}
            profile = replace(profile, parts=parts)
    return profile


def _with_closer_look(name: str, parts: dict[str, Arrays]) -> dict[str, Arrays]:
    """A profile of format 1 has none. The shipped one serves, if it is for the same networks."""
    if "closer_look" in parts or SmallNetwork.name not in parts.get("networks", {}):
        return parts
    shipped = read_parts(SHIPPED / f"{name}.npz")
    networks = parts["networks"].items()
    if all(np.array_equal(shipped["networks"].get(key, ""), value) for key, value in networks):
        return parts | {"closer_look": shipped["closer_look"]}
    return parts


def assemble(name: str, parts: Parts, settings: Settings, folder: Path) -> Profile:
    networks: list[Embedder] = []
    if name in ("embedded", "accurate"):
        networks.append(SmallNetwork(read_network(find("speaker.onnx", folder))))
    if name == "accurate":
        networks.append(load_large(settings, parts.get("networks")))
    return Profile(name, parts, _detector(folder), {network.name: network for network in networks})


def _detector(folder: Path) -> Detector:
    """One that a site trained with the first release cannot tell unusable speech."""
    detector = Detector(read_network(path := find("speech.onnx", folder)))
    if detector.is_complete:
        return detector
    log.warning("%s does not check whether speech is usable, so the shipped one is used", path)
    return Detector(read_network(SHIPPED / path.name))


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
        return upgraded(parts)
    except Exception as error:  # zipfile and NumPy raise many kinds, depending on what is damaged
        raise damaged(path, str(error)) from None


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
    if isinstance(large := profile.networks.get(LargeNetwork.name), LargeNetwork):
        networks["probe"] = large.probe
    parts = {**profile.parts, "networks": networks, "format": {"version": np.array(FORMAT)}}
    flat = {f"{part}/{name}": array for part in parts for name, array in parts[part].items()}
    return write_whole(folder / f"{profile.name}.npz", pack(flat))
