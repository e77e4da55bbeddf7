"""The one error that users see."""


class StreamdError(Exception):
    """The message names the cause. `code` is for programs, and listed in docs/protocol.md."""

    def __init__(self, message: str, code: str = "bad_request") -> None:
        super().__init__(message)
        self.code = code  # pickled along with the message
