"""Fetches CAM++ from the Hugging Face hub."""

import hashlib
import tempfile
import threading
from pathlib import Path

from streamd.base.errors import StreamdError

PULLED_FILE = "campplus.onnx"

REPOSITORY = "csukuangfj/speaker-embedding-models"
REVISION = "0743f301363dec56491a490f6d6cbc9d67f9a3bf"
FILE = "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
SHA256 = "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2"
SIZE_BYTES = 28_281_164
_PATIENCE_S = 3


def pull(folder: Path) -> Path:
    """Nothing is installed unless its checksum is right. `HF_ENDPOINT` names a mirror."""
    from huggingface_hub import hf_hub_download

    target = folder / PULLED_FILE
    if target.exists() and _checksum(target) == SHA256:
        return target
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        try:
            fetched = hf_hub_download(REPOSITORY, FILE, revision=REVISION, local_dir=scratch)
        except Exception as error:  # the hub's client lets several libraries' errors through
            raise StreamdError(
                f"could not fetch {FILE} from {REPOSITORY}: {error.__cause__ or error}\n"
                "Without access to the hub, copy the file here and name it in STREAMD_MODEL."
            ) from None
        if (found := _checksum(Path(fetched))) != SHA256:
            raise StreamdError(f"{FILE} has the checksum {found}, not {SHA256}; not installed")
        return Path(fetched).replace(target)


def check_reachable() -> None:
    """Fails within a few seconds, where a download would retry for minutes."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    cause: str | None = "it does not answer"

    def ask() -> None:
        nonlocal cause
        try:
            get_hf_file_metadata(hf_hub_url(REPOSITORY, FILE, revision=REVISION))
            cause = None
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]

    # In a thread, since no time-out of the client's covers the search for the host's address.
    (asking := threading.Thread(target=ask, daemon=True)).start()
    asking.join(_PATIENCE_S)
    if cause is not None:
        raise StreamdError(f"the hub cannot be reached: {cause}")


def is_damaged_copy(model: bytes) -> bool:
    """Other exports of CAM++ differ in size, so a file of this size should be the hub's."""
    return len(model) == SIZE_BYTES and hashlib.sha256(model).hexdigest() != SHA256


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
