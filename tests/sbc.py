"""A SIPREC client, as a session border controller is. Its headers name only its own sockets."""

import re
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import wires
from streamd.wire import sip
from support import HOST, eventually


class Sbc:
    """One dialog, from the recording client's side."""

    def __init__(self, connection, call_id):
        self.connection, self.call_id, self.tag, self.sequence = connection, call_id, "", 0
        self._splitter, self._unread = sip.Splitter(), []
        connection.settimeout(20)

    def read(self):
        while not self._unread:
            data = self.connection.recv(65536)
            assert data, "the connection has closed"
            self._unread += self._splitter.push(data)
        return self._unread.pop(0).decode()

    def ask(self, method, body=None, headers=(), acknowledge=True):
        self.sequence += 1
        self.sent = wires.request(method, self.call_id, self.sequence, self.tag, body, headers)
        self.connection.sendall(self.sent)
        while f"CSeq: {self.sequence} {method}" not in (answer := self.read()):
            pass
        if method == "INVITE" and " 200 " in answer[:12]:
            self.tag = re.search(r"To: .*tag=(\w+)", answer)[1]
            if acknowledge:
                self.acknowledge()
        return answer

    def acknowledge(self, body=None):
        self.connection.sendall(wires.request("ACK", self.call_id, self.sequence, self.tag, body))

    def read_bye(self):
        while not (message := self.read()).startswith("BYE "):
            pass
        return message

    def confirm(self, bye):
        self.connection.sendall(sip.response(sip.parse_request(bye.encode()), 200, ""))

    def close(self):
        self.connection.close()


def udp_socket(host=HOST):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind((host, 0))
    return udp


def over_udp(port, call_id, host=HOST):
    udp = udp_socket()
    udp.connect((host, port))
    return Sbc(udp, call_id)


def media_addresses(answer):
    """The agent's and the caller's."""
    host = re.search(r"c=IN IP4 (\S+)", answer)[1]
    return [(host, int(port)) for port in re.findall(r"m=audio (\d+)", answer)]


def send_udp(datagrams, address, udp=None):
    with ExitStack() as stack:
        udp = udp or stack.enter_context(udp_socket())
        for number, datagram in enumerate(datagrams, 1):
            udp.sendto(datagram, address)
            if number % 100 == 0:  # fewer than the smallest usual buffer holds
                wait_until_read("udp", address)


def wait_until_read(protocol, address):
    """Until the kernel holds nothing more for the sockets at this address."""
    host = int.from_bytes(socket.inet_aton(address[0]), sys.byteorder)

    def is_read():
        rows = map(str.split, Path("/proc/net", protocol).read_text().splitlines())
        queues = (row[4] for row in rows if row[1] == f"{host:08X}:{address[1]:04X}")
        return all(queue.endswith(":00000000") for queue in queues)

    eventually(is_read)
