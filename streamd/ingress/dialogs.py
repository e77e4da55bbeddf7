"""The SIP side of the recording server: dialogs, repeated requests and repeated answers."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from streamd.daemon.calls import Calls
from streamd.errors import StreamdError
from streamd.ingress.network import Listener
from streamd.ingress.recording import Session
from streamd.ingress.rtp import Ports
from streamd.wire import sip
from streamd.wire.siprec import NoCaller

log = logging.getLogger(__name__)

_T1_S, _T2_S = 0.5, 4.0  # RFC 3261, section 17.1.1.1
_TRANSACTION_S = 64 * _T1_S
_MOST_ANSWERS = 10_000
_ALLOW = ("Allow", "INVITE, ACK, BYE, CANCEL, OPTIONS, UPDATE")
_EXTENSIONS = {"siprec", "timer"}


@dataclass(frozen=True)
class Link:
    """The way that a request came, and its answer goes."""

    listener: Listener
    host: str
    contact: str
    send: Callable[[bytes], object]


@dataclass
class _Dialog:
    session: Session
    link: Link
    tag: str
    sequence: int
    unacknowledged: tuple[int, asyncio.Task[None]] | None = None

    def stop_repeating(self) -> None:
        if self.unacknowledged:
            self.unacknowledged[1].cancel()
            self.unacknowledged = None


_Key = tuple[str, str, str]
"""The peer's address, the Call-ID and the From tag: no other peer can reach into a dialog."""


class Dialogs:
    def __init__(self, calls: Calls, ports: Ports) -> None:
        self._calls, self._ports = calls, ports
        self._dialogs: dict[_Key, _Dialog] = {}
        self._answers: dict[tuple[_Key, int, str], tuple[float, bytes]] = {}  # oldest first

    def receive(self, request: sip.Request, link: Link) -> None:
        key = link.host, request.header("call-id"), request.tag("from")
        dialog = self._dialogs.get(key)
        if request.method == "ACK":
            if dialog and dialog.unacknowledged and dialog.unacknowledged[0] == request.sequence:
                dialog.stop_repeating()
            return
        transaction = key, request.sequence, request.method
        if transaction not in self._answers:
            answer = self._answer(request, link, key, dialog)
            self._answers[transaction] = time.monotonic() + _TRANSACTION_S, answer
        link.send(self._answers[transaction][1])
        if len(self._answers) > _MOST_ANSWERS:
            del self._answers[next(iter(self._answers))]

    def uses(self, link: Link) -> bool:
        return any(dialog.link is link for dialog in self._dialogs.values())

    def tick(self) -> None:
        for key, dialog in list(self._dialogs.items()):
            leg = dialog.session.leg
            if leg.is_silent(dialog.session.heard):
                dialog.link.listener.log_refusal(dialog.link.host, leg.fail(TimeoutError()))
            if leg.is_over:
                self._end(key)
        now = time.monotonic()
        while self._answers and next(iter(self._answers.values()))[0] < now:
            del self._answers[next(iter(self._answers))]

    def close(self) -> None:
        for key in list(self._dialogs):
            self._end(key)

    def _answer(self, request: sip.Request, link: Link, key: _Key, dialog: _Dialog | None) -> bytes:
        method, tag = request.method, dialog.tag if dialog else secrets.token_hex(8)

        def reply(status: int, *headers: tuple[str, str]) -> bytes:
            return sip.response(request, status, tag, headers)

        if method == "OPTIONS":
            return reply(200, _ALLOW, ("Supported", "siprec, timer"))
        if method == "CANCEL":  # an INVITE is answered at once, so there is nothing left to stop
            return reply(200 if (key, request.sequence, "INVITE") in self._answers else 481)
        if method not in ("INVITE", "UPDATE", "BYE"):
            return reply(405, _ALLOW)
        if unknown := request.options("require") - _EXTENSIONS:
            return reply(420, ("Unsupported", ", ".join(sorted(unknown))))
        if method == "INVITE" and not dialog and not request.tag("to"):
            session = Session(self._calls, self._ports, link.host)
            dialog = self._dialogs[key] = _Dialog(session, link, tag, request.sequence)
        elif not dialog or request.tag("to") != tag or dialog.session.leg.is_over:
            return reply(481)
        elif request.sequence <= dialog.sequence:
            return reply(500, sip.warning("the CSeq is out of order"))
        if method == "BYE":
            self._end(key)
            return reply(200)
        dialog.sequence, dialog.link = request.sequence, link
        try:
            return self._accept(request, dialog)
        except Exception as error:
            link.listener.log_refusal(link.host, dialog.session.leg.fail(error))
            self._end(key)
            return reply(_status(error), sip.warning(str(error)))

    def _accept(self, request: sip.Request, dialog: _Dialog) -> bytes:
        body = dialog.session.update(request)
        if dialog.session.pause:
            log.info("SIP call %r is paused: %s", request.header("call-id"), dialog.session.pause)
        headers = [("Contact", f"<{dialog.link.contact}>;+sip.srs"), _ALLOW, *_timer(request)]
        if body:
            headers.append(("Content-Type", "application/sdp"))
        answer = sip.response(request, 200, dialog.tag, headers, body)
        if request.method == "INVITE":
            dialog.stop_repeating()
            dialog.unacknowledged = request.sequence, asyncio.create_task(_repeat(dialog, answer))
        return answer

    def _end(self, key: _Key) -> None:
        dialog = self._dialogs.pop(key)
        dialog.stop_repeating()
        dialog.session.close("stream_closed")


async def _repeat(dialog: _Dialog, answer: bytes) -> None:
    """A 200 to an INVITE is sent until its ACK comes, over TCP too (section 13.3.1.4)."""
    waited_s, pause_s = 0.0, _T1_S
    while waited_s < _TRANSACTION_S:
        await asyncio.sleep(pause_s)
        dialog.link.send(answer)
        waited_s, pause_s = waited_s + pause_s, min(2 * pause_s, _T2_S)
    dialog.link.listener.log_refusal(
        dialog.link.host, dialog.session.leg.fail(StreamdError("no ACK came"))
    )


def _timer(request: sip.Request) -> list[tuple[str, str]]:
    """We never send a request, so we agree to a session timer only if the client refreshes it."""
    interval = re.match("[0-9]+", expires := request.header("session-expires").lower())
    knows_timers = "timer" in request.options("supported") | request.options("require")
    if not interval or not knows_timers or "uas" in expires:
        return []
    return [("Session-Expires", f"{interval[0]};refresher=uac"), ("Require", "timer")]


def _status(error: Exception) -> int:
    if isinstance(error, NoCaller):
        return 488
    if isinstance(error, StreamdError):
        return {"call_exists": 486, "overloaded": 503}.get(error.code, 400)
    return 500
