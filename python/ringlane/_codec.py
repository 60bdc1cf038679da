"""Between a user's values and the bytes of a message."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from ._channel import Received
from ._errors import RinglaneError, invalid
from ._memory import Payload, payload_of

Codec = Literal["json"] | None
# How the messages of Node's default codec begin.
CLONE = b"\xc1\x72\x6c\x01"


@dataclass(slots=True)
class Coder:
    method: str
    borrow: bool
    codec: Codec

    def __post_init__(self) -> None:
        if not isinstance(self.method, str) or not 0 < len(self.method.encode(errors="replace")) <= 256:
            raise invalid("method", self.method, "a str of 1 to 256 bytes")
        if self.codec not in (None, "json"):
            raise RinglaneError("ERR_UNSUPPORTED", f"Python has no codec {self.codec!r:.80}; it has only 'json'")
        if self.codec and self.borrow:
            raise invalid("borrow", self.borrow, "False if there is a codec")

    def encode(self, value: object, what: str) -> Payload:
        if not self.codec:
            return payload_of(value, what)
        try:
            return json.dumps(value, allow_nan=False, separators=(",", ":"), default=_to_list).encode()
        except (TypeError, ValueError, RecursionError) as cause:
            raise RinglaneError("ERR_CODEC", f"cannot encode {what} of '{self.method}': {cause}") from cause

    def decode(self, data: Received, what: str) -> Any:
        """An empty message is Node's `undefined`."""
        if not self.codec:
            return shaped(data, self.borrow)
        try:
            return json.loads(str(data, "utf-8")) if len(data) else None
        except (ValueError, RecursionError) as cause:
            why = (
                "Python lacks the default codec; give the service codec: 'json'" if bytes(data[:4]) == CLONE else cause
            )
            raise RinglaneError("ERR_CODEC", f"cannot decode {what} of '{self.method}': {why}") from None


def shaped(data: Received, borrow: bool) -> bytes | memoryview:
    return bytes(data) if not borrow else data if isinstance(data, memoryview) else memoryview(data)


def _to_list(value: Any) -> object:
    """For the arrays and the scalars of numpy and its like."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON has no {type(value).__name__}")
    return value.tolist()
