"""The Python client: send calls to the daemon, and follow its decisions.

Audio is 8 kHz mono, signed 16-bit little-endian. Use each object from one thread at a time.
"""

from streamd.base.errors import StreamdError
from streamd.client.connection import Client
from streamd.client.subscription import Subscription
from streamd.wire.events import DecisionEvent, EnrolmentEvent

__all__ = ["Client", "DecisionEvent", "EnrolmentEvent", "StreamdError", "Subscription"]
