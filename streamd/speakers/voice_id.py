"""Takes the batch files of Amazon Connect Voice ID, and writes their outcome in its form."""

import hashlib
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec

from streamd.base.errors import StreamdError
from streamd.base.files import write_whole
from streamd.offline.progress import track
from streamd.speakers.bulk import Job, Store, store_each
from streamd.speakers.s3 import Buckets, bucket_of
from streamd.wire.requests import Enroll, Reply, Watch
from streamd_pipeline.units import Pcm

log = logging.getLogger(__name__)

_VERSION = "1.0"
_SAVE_EVERY_S = 30
_Row = dict[str, Any]
_T = TypeVar("_T")


class _Audio(msgspec.Struct, rename="pascal", frozen=True):
    channel_id: Annotated[int, msgspec.Meta(ge=0, le=1)]
    s3_uri: str = ""
    s3_uri_in_capitals: str = msgspec.field(default="", name="S3URI")  # Amazon's guide has both

    @property
    def uri(self) -> str:
        return self.s3_uri or self.s3_uri_in_capitals


class _Request(msgspec.Struct, rename="pascal"):
    request_id: str
    speaker_id: str | int | None = None
    audio_specifications: Any = None
    """It is checked later, so that a mistake in it refuses this request alone."""

    @property
    def speaker(self) -> str:
        return "" if self.speaker_id is None else str(self.speaker_id).strip()

    def audio(self) -> list[_Audio]:
        if not (found := _convert(self.audio_specifications, list[_Audio], "AudioSpecifications")):
            raise StreamdError("AudioSpecifications is empty")
        return list(dict.fromkeys(found))

    def uris(self) -> list[tuple[str, int]]:
        try:
            return sorted((audio.uri, audio.channel_id) for audio in self.audio())
        except StreamdError:
            return []


class _Kind(NamedTuple):
    """The words of one of the two kinds of batch."""

    requests: str
    successes: str
    ids: tuple[str, ...]
    status: str
    new: str
    counted_as: str


_SPEAKERS = _Kind(
    "SpeakerEnrollmentRequests",
    "SuccessfulEnrollments",
    ("GeneratedSpeakerId", "CustomerSpeakerId"),
    "EnrollmentStatus",
    "NEW_ENROLLMENT",
    "enrolled",
)
_FRAUDSTERS = _Kind(
    "FraudsterRegistrationRequests",
    "SuccessfulRegistrations",
    ("GeneratedFraudsterId",),
    "RegistrationStatus",
    "NEW_REGISTRATION",
    "listed",
)


def is_batch(source: Path) -> bool:
    """By its name or its first character, in any of JSON's encodings."""
    if not source.is_file():
        return source.suffix.lower() == ".json" and not source.is_dir()
    with source.open("rb") as file:
        start = file.read(1000).lstrip(b"\xef\xbb\xbf\xfe\xff\x00 \t\r\n")
    return source.suffix.lower() == ".json" or start.startswith(b"{")


def enrol_batch(
    api: Store,
    source: Path,
    results: Path,
    copy: Path | None,
    replace: bool = False,
    override: str | None = None,
    consent: str | None = None,
) -> Counter[str]:
    """Counts each kind of result. The audio is in S3, unless there is a `copy`."""

    def make(name: str, _: _Request) -> Callable[[], Enroll]:
        return partial(Enroll, name, replace, consent=consent, override=override, by=api.by)

    named = [(request.speaker, request) for request in _read(source, _SPEAKERS)]
    known = {record.id for record in api.speakers() if record.status == "enrolled"}
    return _Import(_SPEAKERS, named, known, results).run(api, make, copy, replace)


def register_batch(api: Store, source: Path, results: Path, copy: Path | None) -> Counter[str]:
    def make(name: str, request: _Request) -> Callable[[], Watch]:
        return partial(Watch, name, f"Voice ID request {request.request_id}"[:200], by=api.by)

    named = [(_fraudster_id(request), request) for request in _read(source, _FRAUDSTERS)]
    known = {record.id for record in api.watchlist()}
    return _Import(_FRAUDSTERS, named, known, results).run(api, make, copy, replace=False)


def _fraudster_id(request: _Request) -> str:
    """In Voice ID's form. It comes from the audio's names, as request ids repeat between files."""
    return "id#" + hashlib.sha256(json.dumps(request.uris()).encode()).hexdigest()[:22]


class _Import:
    """A request that succeeded in an earlier run with the same results is not made again."""

    def __init__(
        self, kind: _Kind, named: Sequence[tuple[str, _Request]], known: set[str], results: Path
    ) -> None:
        """Each request comes with the name of its voice. `known` are the names that are stored."""
        self._kind, self._named, self._known, self._results = kind, named, known, results
        self._successes, self._errors = self._earlier_successes(), list[_Row]()
        self._counts = +Counter({"done before": len(self._successes)})

    def run(
        self,
        api: Store,
        make: Callable[[str, _Request], Callable[[], Enroll | Watch]],
        copy: Path | None,
        replace: bool,
    ) -> Counter[str]:
        due = []
        for name, request in self._named:
            if request.request_id in self._successes:
                continue
            if name in self._known and not replace:
                self._note(name, request, StreamdError("", "speaker_exists"))
            else:
                due.append((name, request))
        due.sort(key=lambda each: each[0])
        names = {bucket_of(uri) for _, request in self._named for uri, _ in request.uris()}
        buckets = Buckets(copy, is_one=len(names - {None}) == 1)
        if due:
            buckets.check()
        jobs = [Job(name, make(name, r), partial(_recordings, buckets, r)) for name, r in due]
        saved_at = self._save()  # a file that cannot be written fails now, and not after the work
        try:
            with closing(store_each(api, jobs)) as outcomes:
                for index in track(range(len(due)), "importing"):
                    self._note(*due[index], next(outcomes))
                    if time.monotonic() - saved_at > _SAVE_EVERY_S:
                        saved_at = self._save()
        finally:
            self._save()
        return self._counts

    def _note(self, name: str, request: _Request, outcome: Reply | StreamdError) -> None:
        kind, row = self._kind, {"RequestId": request.request_id}
        if isinstance(outcome, Reply):
            status = "ENROLLMENT_OVERWRITE" if name in self._known else kind.new
            self._known.add(name)
            self._counts[kind.counted_as] += 1
            if outcome.warning:  # Voice ID's form has no place for it
                log.warning("request %r, id %r: %s", request.request_id, name, outcome.warning)
                self._counts[f"{kind.counted_as} with a warning"] += 1
        elif outcome.code == "speaker_exists":
            status = "DUPLICATE_SKIPPED"
            self._counts[f"already_{kind.counted_as}"] += 1
        else:
            code = 409 if outcome.code in ("opted_out", "conflict") else 400
            message = str(outcome).replace("--channel counts from 1", "ChannelId names channel 2")
            self._errors.append(row | {"ErrorCode": code, "ErrorMessage": message})
            self._counts[outcome.code] += 1
            return
        row |= dict.fromkeys(kind.ids, name) | {kind.status: status}
        self._successes[request.request_id] = row

    def _save(self) -> float:
        order = {request.request_id: place for place, (_, request) in enumerate(self._named)}
        lists = {"Errors": self._errors, self._kind.successes: list(self._successes.values())}
        whole = {"Version": _VERSION} | {
            key: sorted(rows, key=lambda row: order[row["RequestId"]])
            for key, rows in lists.items()
        }
        write_whole(self._results, f"{json.dumps(whole, indent=2)}\n".encode())
        return time.monotonic()

    def _earlier_successes(self) -> dict[str, _Row]:
        """They are kept even if the voice has gone since, so that nobody erased is stored again."""
        if not self._results.exists():
            return {}
        if not self._results.is_file():
            raise StreamdError(f"{self._results} must be an ordinary file")
        if not self._results.stat().st_size:
            return {}
        names = {request.request_id: name for name, request in self._named}
        with suppress(StreamdError):
            rows = _convert(_load(self._results).get(self._kind.successes), list[_Row], "")
            if all(names.get(str(r.get("RequestId"))) == r.get(self._kind.ids[0], 0) for r in rows):
                return {row["RequestId"]: row for row in rows}
        raise StreamdError(f"{self._results} is not the results of an earlier import of this batch")


def _recordings(buckets: Buckets, request: _Request) -> Iterator[Pcm]:
    return (buckets.read(audio.uri, audio.channel_id + 1) for audio in request.audio())


def _read(source: Path, kind: _Kind) -> list[_Request]:
    batch = _load(source)
    if kind.requests not in batch:
        raise StreamdError(
            f"{source} has no {kind.requests}; speakers are for `streamd speakers import`, "
            "and fraudsters for `streamd watchlist import`"
        )
    if str(batch.get("Version")) != _VERSION:
        raise StreamdError(f"{source}: Version is {batch.get('Version')!r}, but must be {_VERSION}")
    requests = _convert(batch[kind.requests], list[_Request], f"{source}: {kind.requests}")
    for request_id, count in Counter(request.request_id for request in requests).most_common(1):
        if count > 1:
            raise StreamdError(f"{source}: {count} requests have the RequestId {request_id!r}")
    return requests


def _load(path: Path) -> dict[str, Any]:
    try:
        return _convert(json.loads(path.read_bytes()), dict[str, Any], str(path))
    except (ValueError, RecursionError) as error:
        raise StreamdError(f"{path} is not JSON: {error}") from None


def _convert(value: object, kind: type[_T], what: str) -> _T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise StreamdError(f"{what}: {error}") from None
