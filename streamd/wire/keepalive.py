"""How both ends of a ZeroMQ connection over TCP notice that the other has vanished.

ZeroMQ's own heartbeats must not be used: when one times out while the receiving queue is full,
libzmq fails an assertion and aborts the process (https://github.com/zeromq/libzmq/issues/3937).
"""

from typing import Any

import zmq

_PROBE_EVERY_S, _GIVE_UP_S = 5, 30


def keep_alive(socket: zmq.Socket[Any]) -> None:
    socket.tcp_keepalive, socket.tcp_keepalive_cnt = 1, _GIVE_UP_S // _PROBE_EVERY_S - 1
    socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = _PROBE_EVERY_S
    # Probes go out only while nothing is unacknowledged, so that wait needs a limit of its own.
    # The feed gets none, as it would also cut off a subscriber that has merely stopped reading.
    if socket.type != zmq.XPUB:
        socket.tcp_maxrt = 1000 * _GIVE_UP_S
