"""Listens for Twilio, SignalWire, FreeSWITCH and jambonz."""

import asyncio
import base64
import binascii
import hmac
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl

from websockets import ConnectionClosed, Headers, Request, Response, Subprotocol
from websockets.asyncio.server import ServerConnection, serve
from websockets.frames import CloseCode

from streamd.daemon.calls import Calls
from streamd.errors import StreamdError
from streamd.ingress.leg import Leg
from streamd.ingress.network import OPENING_S, Door
from streamd.settings import Settings
from streamd.wire.media import Malformed
from streamd.wire.websocket import AnyStream, twilio_signatures

_MOST_BYTES = 256 * 1024

# At its own levels the library logs whole frames, key presses included, and a trace per scanner.
_LIBRARY_LOG = logging.Logger("websockets", logging.CRITICAL)


@asynccontextmanager
async def listen(door: Door, calls: Calls) -> AsyncIterator[None]:
    door.require(_check_twilio)
    door.require_guard("websocket_token", "twilio_auth_token")
    with door.binding():
        server = await serve(
            partial(_handle, door, calls),
            door.address.host,
            door.address.ports[0],
            ssl=door.tls() if door.settings.websocket_tls else None,
            create_connection=_counted(door),
            process_request=partial(_authorise, door),
            select_subprotocol=_any_subprotocol,
            open_timeout=OPENING_S,
            close_timeout=1,
            ping_interval=None,  # a silent stream is timed out by its leg
            max_size=_MOST_BYTES,
            max_queue=64,
            server_header=None,
            logger=_LIBRARY_LOG,
            backlog=1024,
        )
    async with server:
        yield


def _check_twilio(settings: Settings) -> None:
    if bool(settings.twilio_auth_token) != bool(settings.twilio_url):
        raise StreamdError("twilio_auth_token and twilio_url are needed together")


def _counted(door: Door) -> type[ServerConnection]:
    class Counted(ServerConnection):
        is_counted = False

        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            self.is_counted = bool(self.remote_address) and door.enter(self.remote_address[0])
            if not self.is_counted:
                transport.close()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            if self.is_counted:
                door.leave()

    return Counted


def _authorise(door: Door, connection: ServerConnection, request: Request) -> Response | None:
    settings, headers, pairs = door.settings, request.headers, []
    if settings.websocket_token:
        pairs += [(token, settings.websocket_token.encode()) for token in _tokens(headers)]
    if settings.twilio_auth_token:
        right = twilio_signatures(settings.twilio_auth_token, settings.twilio_url)
        pairs += [
            (_raw(given), r) for given in headers.get_all("X-Twilio-Signature") for r in right
        ]
    if settings.websocket_token or settings.twilio_auth_token:
        if any(hmac.compare_digest(*pair) for pair in pairs):
            return None
        cause = "a wrong or missing credential"
    elif "Origin" in headers and any("Mozilla" in a for a in headers.get_all("User-Agent")):
        cause = "a web page may not send calls"  # any site can make a browser dial loopback
    else:
        return None
    door.complain(connection.remote_address[0], cause)
    return connection.respond(HTTPStatus.UNAUTHORIZED, f"{cause}\n")


def _tokens(headers: Headers) -> list[bytes]:
    """Bearer tokens, and the passwords of Basic authentication."""
    tokens = []
    for scheme, _, value in (given.partition(" ") for given in headers.get_all("Authorization")):
        if scheme.lower() == "bearer":
            tokens.append(_raw(value.strip()))
        elif scheme.lower() == "basic":
            with suppress(binascii.Error):
                tokens.append(base64.b64decode(_raw(value)).partition(b":")[2])
    return tokens


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _any_subprotocol(_: ServerConnection, offered: Sequence[Subprotocol]) -> Subprotocol | None:
    return offered[0] if offered else None


async def _handle(door: Door, calls: Calls, connection: ServerConnection) -> None:
    assert connection.request is not None
    parser = AnyStream(dict(parse_qsl(connection.request.path.partition("?")[2])))
    host, leg = connection.remote_address[0], Leg(calls, "websocket")
    try:
        await leg.pump(connection.transport, connection.recv, parser.push)
    except ConnectionClosed as closed:
        if closed.sent and not closed.rcvd_then_sent and closed.sent.code != CloseCode.GOING_AWAY:
            door.complain(host, leg.fail(Malformed(f"WebSocket error {closed.sent}")))
        leg.take(parser.finish())
    except Exception as error:
        door.complain(host, cause := leg.fail(error))
        reason = cause.encode("ascii", "replace")[-120:].decode()  # the frame holds no more
        await connection.close(CloseCode.POLICY_VIOLATION, reason)
