"""The frames and the channels of docs/wire-format.md, as far as Python has them."""

import struct

from ._errors import ViolationError

MESSAGE, HEAD, OPEN, RESET, BEGIN, ACCEPT, CREDIT, SIGNAL, END, PULL, PULLED, DUE = range(12)
SELECT, TAKEN, CLOSING, FAREWELL, LOAN, RETURN, FORGET, BORROW, PING, PONG, ABANDONED = range(12, 23)
TIME = 66

MESSAGES, CALLS, STREAMING_CALL, PULSE = 0, 1, 7, 9
# In the tag of a unary call's request; in that of a streaming call's; and the tag of a result that is no stream.
NESTED_CALL = 1 << 30
STREAMED_INPUT, TAKES_STREAM, NESTED_STREAM = 1, 2, 4
WHOLE = 1

FRAME_HEADER = struct.Struct("<II")
DOUBLE = struct.Struct("<d")
INLINE_BYTES = 64 * 1024
OVERHEAD = 128
STREAMING_WINDOW = 16 * 1024
MOST_UNACCEPTED = 1024


def number_in(payload: bytearray, index: int = 0) -> int:
    value: float = DOUBLE.unpack_from(payload, 8 * index)[0] if len(payload) >= 8 * index + 8 else -1.0
    if not (0 <= value < 2**53 and value.is_integer()):
        raise ViolationError("sent a malformed frame")
    return int(value)


def cost_of(kind: int, size: int, head: str, is_loan: bool) -> int:
    """What a message takes of its channel's window."""
    units = len(head) if head.isascii() else len(head.encode("utf-16-le")) // 2
    return (min(size, 256 * 1024) if is_loan and kind == CALLS else size) + units + OVERHEAD
