"""One SIPREC recording session: its ports, and the call that its caller's stream feeds."""

import ipaddress
import time
from contextlib import suppress

from streamd.daemon.calls import Calls
from streamd.errors import StreamdError
from streamd.ingress.leg import Leg
from streamd.ingress.rtp import Inlet, Port, Ports
from streamd.wire import sdp
from streamd.wire.requests import check_id
from streamd.wire.sip import Request
from streamd.wire.siprec import NoCaller, Recording


class Session:
    def __init__(self, calls: Calls, ports: Ports, host: str) -> None:
        self._settings, self._calls, self._range, self._host = calls.settings, calls, ports, host
        self.leg = Leg(calls, "siprec")
        self._recording = Recording()
        self._ports: dict[int, Port] = {}  # by the index of the m-line
        self._inlet: Inlet | None = None
        self._claimed: str | None = None
        self._answer, self._version, self._signalled = b"", 0, time.monotonic()
        self.pause: NoCaller | None = None
        """Why there is no caller to score just now."""

    @property
    def heard(self) -> float:
        return max(self._signalled, self._inlet.heard if self._inlet else 0)

    def update(self, request: Request) -> bytes:
        """Takes an INVITE or UPDATE, and returns the SDP for its 200, if that needs one."""
        self._signalled, recording = time.monotonic(), self._recording
        has_offer = recording.update(request)
        try:
            caller, self.pause = recording.caller(self._settings.siprec_caller), None
        except NoCaller as cause:
            # Some clients open a session with every stream inactive, and say more later.
            if not self.leg.call and any(
                s.is_sending and not s.is_removed for s in recording.streams
            ):
                raise
            caller, self.pause = None, cause
        self._lease_ports()
        self._name_call()
        self._follow(caller, has_offer)
        return self._sdp() if has_offer or request.method == "INVITE" else b""

    def close(self, ended_by: str) -> None:
        self.leg.close(ended_by)
        while self._ports:
            self._ports.popitem()[1].close()

    def _lease_ports(self) -> None:
        wanted = {index for index, stream in enumerate(self._recording.streams) if stream.formats}
        for index in self._ports.keys() - wanted:
            self._ports[index].drain()
            self._ports.pop(index).close()
        for index in sorted(wanted - self._ports.keys()):
            self._ports[index] = self._range.take()

    def _name_call(self) -> None:
        settings, recording = self._settings, self._recording
        claimed = recording.value(settings.siprec_claim) if settings.siprec_claim else None
        if not self.leg.call:
            call_id = recording.value(settings.siprec_call_id)
            if call_id is None:
                raise StreamdError(f"the INVITE lacks {settings.siprec_call_id}, the call id")
            self.leg.open(call_id, claimed)
        elif claimed and claimed != self._claimed:
            check_id("the speaker id", claimed)
            self._calls.claim(self.leg.call.latest.call_id, claimed, None, "siprec")
        self._claimed = claimed or self._claimed

    def _follow(self, caller: int | None, has_offer: bool) -> None:
        assert self.leg.call is not None
        port = None if caller is None else self._ports[caller]
        if self._inlet and self._inlet.port is not port:
            self._inlet.stop()
            self._inlet = None
        stream = None if caller is None else self._recording.streams[caller]
        if port and stream:
            peers = self._range.listener.peers or self._own_addresses(stream)
            if not self._inlet:
                self._inlet = Inlet(self.leg, port, stream.formats, peers, self._range.listener)
            elif has_offer:
                port.drain()
                self._inlet.renew(stream.formats, peers)
        self.leg.call.hold(not (stream and stream.is_sending), by="protocol")

    def _own_addresses(self, stream: sdp.Stream) -> set[str]:
        """Without rtp_peers, audio may come from where the INVITE did, or where its SDP says."""
        addresses = {self._host}
        with suppress(ValueError):
            addresses.add(str(ipaddress.ip_address(stream.address)))
        return addresses

    def _sdp(self) -> bytes:
        streams, host = self._recording.streams, self._range.host
        ports = [port.number if (port := self._ports.get(i)) else 0 for i in range(len(streams))]
        if sdp.answer(streams, ports, host, self._version) != self._answer:
            self._version += 1
            self._answer = sdp.answer(streams, ports, host, self._version)
        return self._answer
