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

from streamd.base.errors import StreamdError
from streamd.base.settings import Settings
from streamd.calls.registry import Calls
from streamd.host.network import OPENING_S, Listener
from streamd.ingress.leg import Leg
from streamd.wire.media import Malformed
from streamd.wire.websocket import AnyStream, twilio_signatures

_MOST_BYTES = 256 * 1024

# The library's log is silenced: it would hold whole frames, key presses included, and a traceback
# for every port scan.
_LIBRARY_LOG = logging.Logger("websockets", logging.CRITICAL)


@asynccontextmanager
async def listen(listener: Listener, calls: Calls) -> AsyncIterator[None]:
    listener.require(_check_twilio)
    listener.require_access_control("websocket_token", "twilio_auth_token")
    with listener.binding():
        server = await serve(
            partial(_handle, listener, calls),
            listener.address.host,
            listener.address.ports[0],
            ssl=listener.tls() if listener.settings.websocket_tls else None,
            create_connection=_counted(listener),
            process_request=partial(_authorise, listener),
            select_subprotocol=_any_subprotocol,
            open_timeout=OPENING_S,
            close_timeout=1,
            ping_interval=None,  # `Leg` times out a silent stream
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


def _counted(listener: Listener) -> type[ServerConnection]:
    class Counted(ServerConnection):
        is_counted = False

        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            super().connection_made(transport)
            self.is_counted = bool(self.remote_address) and listener.admit(self.remote_address[0])
            if not self.is_counted:
                transport.close()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            if self.is_counted:
                listener.release()

    return Counted


def _authorise(
    listener: Listener, connection: ServerConnection, request: Request
) -> Response | None:
    settings, headers, pairs = listener.settings, request.headers, []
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
        cause = "a web page may not send calls"  # any site can make a browser reach loopback
    else:
        return None
    listener.log_refusal(connection.remote_address[0], cause)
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


async def _handle(listener: Listener, calls: Calls, connection: ServerConnection) -> None:
    assert connection.request is not None
    parser = AnyStream(dict(parse_qsl(connection.request.path.partition("?")[2])))
    host, leg = connection.remote_address[0], Leg(calls, "websocket")
    try:
        await leg.read_connection(connection.transport, connection.recv, parser.push)
    except ConnectionClosed as closed:
        if closed.sent and not closed.rcvd_then_sent and closed.sent.code != CloseCode.GOING_AWAY:
            listener.log_refusal(host, leg.fail(Malformed(f"WebSocket error {closed.sent}")))
        leg.take(parser.finish())
    except Exception as error:
        listener.log_refusal(host, cause := leg.fail(error))
        reason = cause.encode("ascii", "replace")[-120:].decode()  # a close frame holds 123 bytes
        await connection.close(CloseCode.POLICY_VIOLATION, reason)
