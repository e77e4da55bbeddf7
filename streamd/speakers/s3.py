"""Recordings that are named by S3 URIs, from S3 itself or from a copy on disk."""

import re
import shutil
import tempfile
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO, Any

from streamd.audio import read_audio
from streamd.base.errors import StreamdError
from streamd.host import aws
from streamd_pipeline.units import Pcm

# A bucket's name becomes part of a host's name, so nothing else may pass for one.
_URI = re.compile(r"(?i:s3)://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])/([^\x00\ud800-\udfff]{1,1024})")
_MOST_BYTES = 256 << 20
_OBJECT_ERRORS = "NoSuchKey", "NoSuchBucket", "AccessDenied", "InvalidObjectState", "404", "403"


def bucket_of(uri: str) -> str | None:
    return match[1] if (match := _URI.fullmatch(uri.strip())) else None


@dataclass(frozen=True)
class Buckets:
    copy: Path | None
    """Holds a folder for each bucket. Without it, S3 is asked."""
    is_one: bool
    """Whether all URIs name one bucket, so that `copy` may be the bucket itself."""

    def check(self) -> None:
        if not self.copy:
            _client()
        elif not self.copy.is_dir():
            raise StreamdError(f"{self.copy}: no such folder")

    def read(self, uri: str, channel: int) -> Pcm:
        if not (match := _URI.fullmatch(uri.strip())):
            raise StreamdError(f"{uri[:200]!r} is not of the form s3://BUCKET/KEY", "bad_audio")
        bucket, key = match.groups()
        if self.copy:
            return read_audio(self._in_copy(self.copy, bucket, key), channel)
        with tempfile.NamedTemporaryFile(prefix="streamd-") as file:
            try:
                _download(bucket, key, file)
                file.flush()
                return read_audio(Path(file.name), channel)
            except StreamdError as error:
                cause = str(error).removeprefix(f"{file.name}: ")
                raise StreamdError(f"{uri}: {cause}", error.code) from None

    def _in_copy(self, copy: Path, bucket: str, key: str) -> Path:
        parts = PurePosixPath(key.lstrip("/")).parts
        if ".." in parts:
            raise StreamdError(f"the key {key!r} leads out of {copy}", "bad_audio")
        is_the_bucket = self.is_one and not (copy / bucket).is_dir()
        return Path(copy if is_the_bucket else copy / bucket, *parts)


@cache
def _client() -> Any:
    return aws.client("s3", retries={"mode": "standard"})[0]


def _download(bucket: str, key: str, into: IO[bytes]) -> None:
    """A missing or forbidden object is `bad_audio`. Any other failure would meet every object."""
    client = _client()
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        found = client.get_object(Bucket=bucket, Key=key)
        with closing(found["Body"]) as body:
            if found.get("ContentLength", 0) > _MOST_BYTES:
                raise StreamdError(f"it is larger than {_MOST_BYTES >> 20} MiB", "bad_audio")
            shutil.copyfileobj(body, into)
    except ClientError as error:
        is_its_own = error.response["Error"].get("Code") in _OBJECT_ERRORS
        raise StreamdError(str(error), "bad_audio" if is_its_own else "internal") from None
    except BotoCoreError as error:
        raise StreamdError(str(error), "internal") from None
