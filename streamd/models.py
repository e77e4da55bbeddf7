"""Finds a profile's files: the site's own in the state folder, or else those in the package."""

import logging
import zipfile
from pathlib import Path

import msgspec
import numpy as np

from streamd.arrays import pack, unpack
from streamd.errors import StreamdError
from streamd.files import write_whole
from streamd.hub import PULLED_FILE
from streamd.settings import Settings
from streamd_pipeline.frontend.onnx import Network
from streamd_pipeline.profile import Parts, Profile
from streamd_pipeline.scoring.networks import GuestNetwork, OwnNetwork
from streamd_pipeline.scoring.scorer import fingerprint
from streamd_pipeline.units import Arrays

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).with_name("shipped")
# gmm-minimal would save next to nothing more, as the gate's and the daemon's work stay.
_CHEAPER = {
    "accurate": ("embedded", "gmm-compromise"),
    "embedded": ("gmm-compromise",),
    "gmm-reference": ("gmm-compromise",),
}


def profile_name(settings: Settings) -> str:
    if settings.profile != "auto":
        return settings.profile
    return "accurate" if settings.model or _guest_path(settings).exists() else "embedded"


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
        networks["guest"] = _guest(
            _guest_path(settings), parts.get("networks"), settings.folder.create() / "cache"
        )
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


def _guest_path(settings: Settings) -> Path:
    return (
        Path(settings.model).expanduser()
        if settings.model
        else settings.folder.models / PULLED_FILE
    )


def _guest(path: Path, known: Arrays | None, cache: Path) -> GuestNetwork:
    if not path.is_file():
        raise StreamdError(
            f"the accurate profile needs a network, and there is none at {path}; "
            "run `streamd models pull`, or name a file in STREAMD_MODEL"
        )
    model = path.read_bytes()
    faster = cache / f"{fingerprint('int8', model)}.onnx"
    try:
        guest = GuestNetwork(model, known)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise StreamdError(f"{path} is not a usable speaker network: {error}") from None
    if not faster.exists():
        from streamd.int8 import example_speech, quantised

        write_whole(faster, quantised(model, [guest.banks(pcm) for pcm in example_speech()]))
    guest.run_as(faster.read_bytes())
    return guest
