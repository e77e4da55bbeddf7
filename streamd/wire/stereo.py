"""Two legs in one frame of 16-bit audio: a sample of the caller's, then one of the agent's."""

from streamd.base.errors import StreamdError


def join(caller: bytes, agent: bytes) -> bytes:
    both = bytearray(2 * len(caller))
    both[0::4], both[1::4] = caller[0::2], caller[1::2]
    both[2::4], both[3::4] = agent[0::2], agent[1::2]
    return bytes(both)


def split(both: bytes | memoryview) -> tuple[bytes, bytes]:
    if len(both) % 4:
        raise StreamdError("a frame with both legs must be a multiple of 4 bytes", "bad_audio")
    import numpy as np  # a client only joins legs, and starts sooner without NumPy

    samples = np.frombuffer(both, np.int16)
    return samples[0::2].tobytes(), samples[1::2].tobytes()
