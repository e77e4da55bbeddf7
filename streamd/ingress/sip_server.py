"""Answers SIP requests: finds each one's transaction and dialog, or refuses it (RFC 3261)."""

import asyncio
import logging
import secrets
import time

from streamd.base.errors import StreamdError
from streamd.calls.registry import Calls
from streamd.host.network import plain_address
from streamd.ingress.dialog import ALLOW, T1_S, TRANSACTION_S, Dialog, Flow
from streamd.ingress.ports import Ports
from streamd.ingress.recording import Session
from streamd.wire import sip
from streamd.wire.media import Malformed
from streamd.wire.metadata import has_sdp
from streamd.wire.siprec import NoCaller

log = logging.getLogger(__name__)

_MOST_TRANSACTIONS = 10_000  # of each kind: answered, waiting for ports, and our own BYEs
_SPARE_DIALOGS = 1000  # beyond max_calls, for persistent sessions that have no call just now
_USUAL_STREAMS = 2
_EXTENSIONS = {"siprec", "timer"}

_DialogKey = tuple[str, str, str]
"""The peer's address, the Call-ID and the From tag: no other peer can reach into a dialog."""
_TransactionKey = tuple[_DialogKey, tuple[str, str, int], str]
"""The dialog, the request's `transaction`, and its method."""


class SipServer:
    def __init__(self, calls: Calls, ports: Ports) -> None:
        self._calls, self._ports = calls, ports
        self._dialogs: dict[_DialogKey, Dialog] = {}
        self._responses: dict[_TransactionKey, tuple[float, bytes]] = {}  # with expiry, in order
        self._waiting: dict[_TransactionKey, asyncio.Task[None]] = {}  # INVITEs, for quiet ports
        self._byes: dict[str, asyncio.Task[None]] = {}  # by branch, oldest first

    def receive(self, message: bytes, flow: Flow) -> None:
        try:
            request = sip.parse_request(message)
        except Malformed as error:
            return flow.log_refusal(error)
        if request:
            self._take(request.received_from(plain_address(flow.host), flow.port), flow)
        elif bye := self._byes.get(sip.finished_branch(message) or ""):
            bye.cancel()

    def uses(self, flow: Flow) -> bool:
        return any(dialog.flow is flow for dialog in self._dialogs.values())

    def tick(self) -> None:
        for key, dialog in list(self._dialogs.items()):
            if not dialog.session.is_over and dialog.session.is_silent:
                dialog.flow.log_refusal(dialog.session.fail(TimeoutError()))
            if dialog.session.is_over:
                dialog.session.close()
                if not dialog.awaits_ack:  # a BYE must not overtake the 200 (section 15)
                    self._hang_up(key)
        now = time.monotonic()
        while self._responses and next(iter(self._responses.values()))[0] < now:
            del self._responses[next(iter(self._responses))]

    async def close(self) -> None:
        """Ends every dialog, and waits long enough to repeat a lost BYE once."""
        for key in list(self._dialogs):
            self._hang_up(key)
        if self._byes:
            await asyncio.wait(self._byes.values(), timeout=2 * T1_S)
        tasks = [*self._byes.values(), *self._waiting.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _take(self, request: sip.Request, flow: Flow) -> None:
        key = flow.host, request.header("call-id"), request.tag("from")
        transaction = key, request.transaction, request.method
        if request.method == "ACK":
            if (dialog := self._dialogs.get(key)) and request.tag("to") == dialog.tag:
                dialog.acknowledge(request)
        elif transaction in self._responses:
            flow.send_response(self._responses[transaction][1])
        elif transaction in self._waiting:
            pass  # it is about to be answered
        elif self._must_wait(request):
            wait = self._respond_when_quiet(request, flow, transaction)
            self._waiting[transaction] = asyncio.create_task(wait)
        else:
            self._respond(request, flow, transaction)

    def _must_wait(self, request: sip.Request) -> bool:
        is_new = request.method == "INVITE" and not request.tag("to")
        has_room = len(self._waiting) < _MOST_TRANSACTIONS
        return is_new and has_room and self._ports.must_wait_for(_USUAL_STREAMS)

    async def _respond_when_quiet(
        self, request: sip.Request, flow: Flow, transaction: _TransactionKey
    ) -> None:
        await self._ports.wait_for(_USUAL_STREAMS)
        del self._waiting[transaction]
        self._respond(request, flow, transaction)

    def _respond(self, request: sip.Request, flow: Flow, transaction: _TransactionKey) -> None:
        response = self._response(request, flow, transaction[0])
        self._responses[transaction] = time.monotonic() + TRANSACTION_S, response
        if len(self._responses) > _MOST_TRANSACTIONS:
            del self._responses[next(iter(self._responses))]
        flow.send_response(response)

    def _response(self, request: sip.Request, flow: Flow, key: _DialogKey) -> bytes:
        method, dialog = request.method, self._dialogs.get(key)

        def reply(status: int, *headers: tuple[str, str]) -> bytes:
            tag = dialog.tag if dialog else secrets.token_hex(8)
            return sip.response(request, status, tag, headers)

        if method == "CANCEL":  # it changes nothing: the client ends a 200 that crosses it by BYE
            invite = key, request.transaction, "INVITE"
            return reply(200 if invite in self._responses or invite in self._waiting else 481)
        if method not in ("INVITE", "UPDATE", "BYE", "OPTIONS"):
            return reply(405, ALLOW)
        if unknown := request.options("require") - _EXTENSIONS:
            return reply(420, ("Unsupported", ", ".join(sorted(unknown))))
        capabilities = ALLOW, ("Supported", "siprec, timer")
        if not request.tag("to") and method == "OPTIONS":  # as an INVITE would be (section 11.2)
            return reply(200 if self._is_taking_calls() else 503, *capabilities)
        if not request.tag("to") and method == "INVITE" and not dialog:
            return self._open(request, flow, key)
        if not request.tag("to") and dialog and request.sequence == dialog.first_sequence:
            return reply(482)  # the same INVITE, which came by a second path (section 8.2.2.2)
        if not dialog or request.tag("to") != dialog.tag:
            return reply(481)
        if dialog.session.is_over and method != "BYE":
            return reply(481)
        if method == "OPTIONS":
            return reply(200, *capabilities)
        if request.sequence <= dialog.sequence:
            return reply(500, sip.warning("the CSeq is out of order"))
        if method == "BYE":
            self._forget(key)
            return reply(200)
        dialog.sequence, dialog.flow = request.sequence, flow
        try:
            if method == "UPDATE" and dialog.awaits_answer and has_sdp(request):
                return reply(491)  # two offers have crossed (RFC 3311, section 5.2)
            return dialog.accept(request)
        except Exception as error:  # the switch keeps its session, and so do we (section 14.1)
            return _refusal(request, dialog, error)

    def _open(self, invite: sip.Request, flow: Flow, key: _DialogKey) -> bytes:
        dialog = Dialog(invite, flow, Session(self._calls, self._ports, flow.host))
        try:
            if len(self._dialogs) >= self._calls.settings.max_calls + _SPARE_DIALOGS:
                raise StreamdError(f"{len(self._dialogs)} sessions are open", "overloaded")
            response = dialog.accept(invite)
        except Exception as error:
            dialog.session.close()
            return _refusal(invite, dialog, error)
        self._dialogs[key] = dialog
        return response

    def _is_taking_calls(self) -> bool:
        return self._calls.is_taking_calls and self._ports.has_any

    def _forget(self, key: _DialogKey) -> Dialog:
        dialog = self._dialogs.pop(key)
        dialog.stop_repeating()
        dialog.session.close()
        return dialog

    def _hang_up(self, key: _DialogKey) -> None:
        """Without a BYE the switch would go on sending the call's audio."""
        dialog = self._forget(key)
        if len(self._byes) >= _MOST_TRANSACTIONS:
            self._byes.pop(next(iter(self._byes))).cancel()
        task = self._byes[dialog.bye_branch] = asyncio.create_task(dialog.send_bye())
        task.add_done_callback(lambda _: self._byes.pop(dialog.bye_branch, None))


def _refusal(request: sip.Request, dialog: Dialog, error: Exception) -> bytes:
    if isinstance(error, NoCaller):
        status = 488
    elif isinstance(error, StreamdError):
        status = {"call_exists": 486, "overloaded": 503}.get(error.code, 400)
    else:
        log.error("a SIP request failed", exc_info=error)
        status = 500
    dialog.flow.log_refusal(f"{request.method} for {request.header('call-id')!r}: {error}")
    return sip.response(request, status, dialog.tag, [sip.warning(str(error))])
