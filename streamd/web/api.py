"""The API: a thin view of the control operations, with the same roles."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import IO, Any, TypeVar

import msgspec
from aiohttp import web

from streamd.base.errors import StreamdError
from streamd.calls.feed import Feed
from streamd.calls.operations import Operations
from streamd.host.access import Keys, Sender
from streamd.web.downloads import download
from streamd.web.routes import ROUTES, openapi
from streamd.web.uploads import Uploads
from streamd.wire import requests
from streamd.wire.events import Event, Heartbeat
from streamd.wire.requests import Reply

_STATUSES = {
    400: ("bad_request", "bad_audio"),
    401: ("unauthorized",),
    403: ("forbidden",),
    404: ("unknown_call", "unknown_speaker", "not_found"),
    409: (
        "speaker_exists",
        "conflict",
        "opted_out",
        "not_accepted",
        "needs_enrolment",
        "not_confirmed",
    ),
    413: ("too_large",),
    429: ("rate_limited",),
    500: ("internal",),
    503: ("overloaded", "store"),
}
_STATUS_OF = {code: status for status, codes in _STATUSES.items() for code in codes}
_BACKLOG_EVENTS, _MOST_STREAMS, _GATHER_S, _BODY_S = 20_000, 1000, 0.02, 120
_NOT_FIELDS = ("channel", "filename", "format")
_R = TypeVar("_R", bound=requests.Request)


class Api:
    def __init__(self, operations: Operations, feed: Feed, keys: Keys) -> None:
        self._operations, self._feed, self._keys = operations, feed, keys
        self._uploads = Uploads()

    def routes(self) -> list[web.RouteDef]:
        found = [
            web.route(
                method, path.replace("}", ":[^/]+}"), self._guarded(partial(self._answer, kind))
            )
            for method, path, kind in ROUTES
        ]
        return [
            *found,
            web.route("GET", "/v1/events", self._guarded(self._stream)),
            web.route("GET", "/v1/openapi.json", self._guarded(_describe)),
            web.route("*", "/v1/{rest:.*}", self._guarded(_unknown)),
        ]

    def _guarded(
        self, handle: Callable[[web.Request, Sender], Awaitable[web.StreamResponse]]
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def guarded(request: web.Request) -> web.StreamResponse:
            try:
                return await handle(request, self._sender(request))
            except Exception as error:
                return _respond(self._operations.refusal(error))

        return guarded

    def _sender(self, request: web.Request) -> Sender:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (sender := self._keys.by_token(token.strip())):
            return sender
        raise StreamdError("this needs a Bearer token from `streamd keys add`", "unauthorized")

    async def _answer(
        self, kind: type[requests.Request], http: web.Request, sender: Sender
    ) -> web.StreamResponse:
        sender.permit(kind)  # before a body is read
        if issubclass(kind, requests.VoiceRequest) and http.content_type != "application/json":
            return await self._answer_with_file(kind, http, sender)
        await _read(http, body := io.BytesIO(), requests.MOST_JSON_BYTES)
        request = _request(kind, http, body.getvalue())
        self._operations.admit(request, sender)
        if isinstance(request, requests.Search) and "format" in http.query:
            return await download(
                http, request, lambda page: self._ask(page, [], self._sender(http))
            )
        return _respond(await self._ask(request, [], sender))

    async def _answer_with_file(
        self, kind: type[requests.VoiceRequest], http: web.Request, sender: Sender
    ) -> web.Response:
        asked = time.time()  # a deletion during the upload must stop the enrolment too
        with self._uploads.scratch_file() as file:
            await _read(http, file, requests.MOST_AUDIO_BYTES)
            request = _request(kind, http, b"")
            self._operations.admit(request, sender)
            filename = http.query.get("filename", "")
            if not file.tell():
                if requests.takes_audio(request):
                    raise StreamdError(f"{filename or 'the body'} is empty", "bad_audio")
                return _respond(await self._ask(request, [], sender))
            async with self._uploads.decoded(file, filename, _channel(http)) as audio:
                return _respond(await self._ask(request, [audio], sender, asked))

    async def _ask(
        self,
        request: requests.Request,
        audio: list[bytes],
        sender: Sender,
        asked: float | None = None,
    ) -> Reply:
        requests.check_audio(request, audio)
        answer = self._operations.perform(request, audio, sender, asked=asked)
        return answer if isinstance(answer, Reply) else await answer

    async def _stream(self, http: web.Request, sender: Sender) -> web.StreamResponse:
        """A reader that falls behind, or whose token is revoked, is cut off."""
        self._operations.admit(requests.State(), sender)
        if len(self._feed.taps) >= _MOST_STREAMS:
            raise StreamdError(f"{_MOST_STREAMS} streams are open already", "rate_limited")
        call_id, arrived = http.query.get("call_id"), asyncio.Event()
        lines: list[bytes] = []

        def tap(event: Event, body: bytes) -> None:
            if len(lines) >= _BACKLOG_EVENTS and http.transport:
                http.transport.abort()
            elif not call_id or isinstance(event, Heartbeat) or event.call_id == call_id:
                lines.append(b"data: %s\n\n" % body)
                arrived.set()

        first: list[Event] = [self._operations.status()]
        first += [call.latest for call in self._operations.calls.live.values()]
        for event in [*first, *self._operations.enrolments.latest()]:
            tap(event, msgspec.json.encode(event))
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        )
        self._feed.taps.add(tap)
        try:
            await response.prepare(http)
            while await arrived.wait() and self._sender(http):
                data = b"".join(lines)
                lines.clear()
                arrived.clear()
                await response.write(data)
                await asyncio.sleep(_GATHER_S)
        except (ConnectionError, StreamdError):
            pass
        finally:
            self._feed.taps.discard(tap)
        return response


async def _describe(_http: web.Request, _sender: Sender) -> web.Response:
    return web.json_response(openapi())


async def _unknown(_http: web.Request, _sender: Sender) -> web.Response:
    raise StreamdError("no such route or method; /v1/openapi.json lists them", "not_found")


def _request(kind: type[_R], http: web.Request, json: bytes) -> _R:
    given = {**http.match_info, **http.query}
    fields = {name: value for name, value in given.items() if name not in _NOT_FIELDS}
    try:
        if json:
            fields = msgspec.json.decode(json, type=dict[str, Any]) | fields
    except (ValueError, RecursionError) as error:
        raise StreamdError(str(error)) from None
    return requests.built(kind, fields)


def _channel(http: web.Request) -> int | None:
    try:
        return msgspec.convert(http.query.get("channel"), int | None, strict=False)
    except ValueError:
        raise StreamdError("channel must be a whole number: 1 is left, 2 is right") from None


async def _read(http: web.Request, into: IO[bytes], most_bytes: int) -> None:
    size = f"{most_bytes >> 20} MiB" if most_bytes >> 20 else f"{most_bytes >> 10} KiB"
    too_large = StreamdError(f"this request's body may hold {size}", "too_large")
    if (http.content_length or 0) > most_bytes:
        raise too_large
    try:
        async with asyncio.timeout(_BODY_S):
            async for chunk in http.content.iter_any():
                if into.tell() + len(chunk) > most_bytes:
                    raise too_large
                into.write(chunk)
    except (ConnectionError, TimeoutError, web.RequestPayloadError):
        raise StreamdError("the body did not arrive whole") from None


def _respond(reply: Reply) -> web.Response:
    status = _STATUS_OF.get(reply.error, 422) if reply.error else 200
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return web.Response(
        body=msgspec.json.encode(reply),
        status=status,
        headers=headers,
        content_type="application/json",
    )
