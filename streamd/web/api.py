"""The API: a thin view of the control operations, with the same roles."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import web

from streamd.access import Keys, Sender
from streamd.audio import SUFFIXES, read_audio
from streamd.daemon.feed import Feed
from streamd.daemon.operations import Operations
from streamd.errors import StreamdError
from streamd.web.routes import ROUTES, openapi
from streamd.wire import requests
from streamd.wire.events import Event, Heartbeat
from streamd.wire.requests import Reply
from streamd_pipeline.units import to_bytes

_STATUSES = {
    400: ("bad_request", "bad_audio"),
    401: ("unauthorized",),
    403: ("forbidden",),
    404: ("unknown_call", "unknown_speaker", "not_found"),
    409: ("speaker_exists", "conflict", "opted_out", "not_accepted", "needs_enrolment"),
    413: ("too_large",),
    429: ("rate_limited",),
    500: ("internal",),
    503: ("overloaded", "store"),
}
_STATUS_OF = {code: status for status, codes in _STATUSES.items() for code in codes}
_BACKLOG_EVENTS, _MOST_STREAMS, _GATHER_S, _BODY_S = 20_000, 1000, 0.02, 120


class Api:
    def __init__(self, operations: Operations, feed: Feed, keys: Keys) -> None:
        self._operations, self._feed, self._keys = operations, feed, keys
        self._decoding = asyncio.Semaphore(2)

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
    ) -> web.Response:
        sender.permit(kind)  # before a body is read
        fields: dict[str, Any] = {**http.match_info, **http.query}
        of_file = {name: fields.pop(name) for name in ("channel", "filename") if name in fields}
        is_file = issubclass(kind, requests.Listening) and http.content_type != "application/json"
        body = await _read(http, requests.MOST_AUDIO_BYTES if is_file else requests.MOST_JSON_BYTES)
        try:
            if body and not is_file:
                fields = msgspec.json.decode(body, type=dict[str, Any]) | fields
            request = msgspec.convert(fields, kind, strict=False)
            channel = msgspec.convert(of_file.get("channel"), int | None, strict=False)
        except (ValueError, RecursionError) as error:
            raise StreamdError(str(error)) from None
        self._operations.admit(request, sender)
        audio = []
        if is_file and body:
            async with self._decoding:
                audio = [
                    await asyncio.to_thread(_decode, body, of_file.get("filename", ""), channel)
                ]
        requests.check_audio(request, audio)
        answer = self._operations.perform(request, audio, sender)
        return _respond(answer if isinstance(answer, Reply) else await answer)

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
        for event in first + [call.latest for call in self._operations.calls.live.values()]:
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


async def _read(http: web.Request, most_bytes: int) -> bytes:
    too_large = StreamdError(f"this request's body may hold {most_bytes} bytes", "too_large")
    if (http.content_length or 0) > most_bytes:
        raise too_large
    try:
        return await asyncio.wait_for(http.clone(client_max_size=most_bytes + 1).read(), _BODY_S)
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (OSError, web.RequestPayloadError):
        raise StreamdError("the body did not arrive whole") from None


def _decode(body: bytes, filename: str, channel: int | None) -> bytes:
    """The name matters only for the formats that have no header."""
    suffix = Path(filename).suffix.lower()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"upload{suffix if suffix in SUFFIXES else ''}")
        path.write_bytes(body)
        try:
            return to_bytes(read_audio(path, channel))[: requests.MOST_AUDIO_BYTES]
        except StreamdError as error:
            cause = str(error).removeprefix(f"{path}: ").replace("--channel", "channel")
            raise StreamdError(f"{filename or 'the body'}: {cause}", error.code) from None


def _respond(reply: Reply) -> web.Response:
    status = _STATUS_OF.get(reply.error, 422) if reply.error else 200
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return web.Response(
        body=msgspec.json.encode(reply),
        status=status,
        headers=headers,
        content_type="application/json",
    )
