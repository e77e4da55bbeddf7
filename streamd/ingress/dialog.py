"""One SIP dialog with a recording client: our 200s, their ACKs, and our BYE (RFC 3261)."""

import asyncio
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from streamd.base.errors import StreamdError
from streamd.host.network import Listener
from streamd.ingress.recording import Session
from streamd.wire import sip

log = logging.getLogger(__name__)

T1_S, T2_S = 0.5, 4.0  # the first and the longest pause between repeats (section 17.1.1.1)
TRANSACTION_S = 64 * T1_S
ALLOW = ("Allow", "INVITE, ACK, BYE, CANCEL, OPTIONS, UPDATE")


@dataclass(frozen=True)
class Flow:
    """The connection, or the pair of UDP addresses, over which a request came."""

    listener: Listener
    transport: str
    """UDP, TCP or TLS."""
    host: str
    port: int
    own_address: str
    """HOST:PORT, at which that peer reaches us."""
    send_response: Callable[[bytes], object]
    send_request: Callable[[bytes, sip.Hop | None], Awaitable[None]]
    """Always goes to `host`, so no header can make us send elsewhere. The hop may give the port."""

    def log_refusal(self, cause: object) -> None:
        self.listener.log_refusal(self.host, cause)


class Dialog:
    def __init__(self, invite: sip.Request, flow: Flow, session: Session) -> None:
        self.session, self.flow, self.tag = session, flow, secrets.token_hex(8)
        self.sequence = self.first_sequence = invite.sequence
        self.bye_branch = f"z9hG4bK{secrets.token_hex(12)}"
        self.awaits_answer = False
        """Whether our last 200 made an SDP offer, which its ACK has yet to answer."""
        self._return_path = sip.ReturnPath(invite)
        self._unacknowledged: tuple[int, asyncio.Task[None]] | None = None

    @property
    def awaits_ack(self) -> bool:
        return self._unacknowledged is not None

    def accept(self, request: sip.Request) -> bytes:
        """Applies an INVITE or UPDATE, and returns its 200."""
        has_offer, is_invite = self.session.update(request), request.method == "INVITE"
        self._return_path.refresh(request)
        if self.session.no_caller:
            log.info("SIP call %r is paused: %s", request.header("call-id"), self.session.no_caller)
        transport = "" if self.flow.transport == "UDP" else f";transport={self.flow.transport}"
        contact = f"<sip:streamd@{self.flow.own_address}{transport.lower()}>;+sip.srs"
        headers, body = [("Contact", contact), ALLOW, *_session_timer(request)], b""
        if has_offer or is_invite:
            headers.append(("Content-Type", "application/sdp"))
            body = self.session.describe(as_offer=not has_offer)
        response = sip.response(request, 200, self.tag, headers, body)
        if is_invite:
            self.stop_repeating()
            self._unacknowledged = request.sequence, asyncio.create_task(self._repeat(response))
            self.awaits_answer = not has_offer
        return response

    def acknowledge(self, ack: sip.Request) -> None:
        if not self._unacknowledged or self._unacknowledged[0] != ack.sequence:
            return
        self.stop_repeating()
        is_answer, self.awaits_answer = self.awaits_answer and ack.body, False
        if is_answer and not self.session.is_over:
            try:
                self.session.update(ack)
            except Exception as error:  # an ACK cannot be refused, so the dialog has to end
                self.flow.log_refusal(self.session.fail(error))

    def stop_repeating(self) -> None:
        if self._unacknowledged:
            self._unacknowledged[1].cancel()
            self._unacknowledged = None

    async def send_bye(self) -> None:
        """Runs until it is cancelled, which is for whoever sees the response to do."""
        flow, hop = self.flow, self._return_path.next_hop
        via = f"SIP/2.0/{flow.transport} {flow.own_address};branch={self.bye_branch};rport"
        bye = self._return_path.bye(self.tag, via)
        try:
            async with asyncio.timeout(TRANSACTION_S):
                await flow.send_request(bye, hop)
                for pause_s in _pauses():
                    await asyncio.sleep(pause_s)
                    if flow.transport == "UDP":
                        await flow.send_request(bye, hop)
                raise TimeoutError
        except (OSError, ValueError) as error:  # TLS refuses a bad host name with ValueError
            call_id = self._return_path.invite.header("call-id")
            flow.log_refusal(f"our BYE for {call_id!r} failed: {str(error) or 'no response came'}")

    async def _repeat(self, response: bytes) -> None:
        """A 200 to an INVITE is sent until its ACK comes, over TCP too (section 13.3.1.4)."""
        for pause_s in _pauses():
            await asyncio.sleep(pause_s)
            self.flow.send_response(response)
        self._unacknowledged = None
        if not self.session.is_over:
            self.flow.log_refusal(self.session.fail(StreamdError("no ACK came")))


def _pauses() -> Iterator[float]:
    """The pauses between the repeats of a message, until its transaction times out."""
    waited_s, pause_s = 0.0, T1_S
    while waited_s < TRANSACTION_S:
        yield pause_s
        waited_s, pause_s = waited_s + pause_s, min(2 * pause_s, T2_S)


def _session_timer(request: sip.Request) -> list[tuple[str, str]]:
    """We send no refreshes, so we agree to a timer only if the client will (RFC 4028)."""
    interval = re.match("[0-9]+", expires := request.header("session-expires").lower())
    knows_timers = "timer" in request.options("supported") | request.options("require")
    if not interval or not knows_timers or "uas" in expires:
        return []
    return [("Session-Expires", f"{interval[0]};refresher=uac"), ("Require", "timer")]
