"""Errors, and how they cross to another process."""

import base64
import errno
import json
import os
import traceback
from contextlib import suppress
from typing import Any

MOST_CAUSES = 64
# Of JSON. Beyond it, an error's causes are left out, so that its head fits in one frame.
MOST_BYTES = 40 * 1024


class RinglaneError(Exception):
    """Every error that ringlane raises. `code` is one of Node's, such as 'ERR_TIMEOUT'."""

    remote_name: str | None = None
    remote_code: str | int | None = None
    details: Any = None
    errors: list["RinglaneError"] | None = None

    def __init__(self, code: str, message: str, may_have_run: bool | None = None) -> None:
        super().__init__(code, message)
        self.code, self.message, self.may_have_run = code, message, may_have_run

    def __str__(self) -> str:
        return self.message

    def copy(self, may_have_run: bool | None = None) -> "RinglaneError":
        """A connection's error is raised many times, and each needs its own traceback."""
        return RinglaneError(self.code, self.message, may_have_run)


class LackError(RinglaneError, AttributeError):
    """For a member that only Node has, so that `hasattr` works too."""


class ViolationError(Exception):
    """The peer broke the protocol. The message completes 'it ...'."""


def invalid(name: str, value: object, allowed: str) -> RinglaneError:
    return RinglaneError("ERR_INVALID_ARGUMENT", f"{name} must be {allowed}, but is {value!r:.80}")


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def parse_fields(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ViolationError("sent fields that are not JSON") from None


def describe(error: BaseException) -> dict[str, Any]:
    """The wire's form of an error and its causes. It has no traceback."""
    sizes: list[int] = []

    def walk(each: BaseException) -> dict[str, Any]:
        own = _describe_alone(each)
        sizes.append(len(to_json(own).encode()))
        if len(sizes) > MOST_CAUSES or (len(sizes) > 1 and sum(sizes) > MOST_BYTES):
            return {"message": "further causes were left out"}
        if cause := each.__cause__ or (None if each.__suppress_context__ else each.__context__):
            own["cause"] = walk(cause)
        group = each.errors if isinstance(each, RinglaneError) else getattr(each, "exceptions", None)
        if isinstance(group, list | tuple):
            own["errors"] = [walk(e) for e in group if isinstance(e, BaseException) and len(sizes) <= MOST_CAUSES]
        return own

    return walk(error)


def _describe_alone(error: BaseException) -> dict[str, Any]:
    own: dict[str, Any] = {"message": type(error).__name__, "name": type(error).__name__[:256]}
    # Its __str__ and its properties may raise in their turn.
    with suppress(Exception):
        own["message"] = str(error)[:4096] or own["message"]
        code = errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else getattr(error, "code", None)
        if isinstance(error, RinglaneError) and code == "ERR_REMOTE":
            own["name"], code = error.remote_name or "Error", error.remote_code
        if isinstance(code, str | int) and not isinstance(code, bool):
            own["code"] = code if isinstance(code, int) and abs(code) < 2**53 else str(code)[:256]
        if (details := getattr(error, "details", None)) is not None:
            own["details"] = base64.b64encode(_pack(details)).decode()
    return own


def traceback_of(error: BaseException) -> str:
    """As Python prints it, without the frames that led to the user's code. The end of a long one is kept."""
    frames, own = error.__traceback__, (os.path.dirname(__file__), "<frozen importlib")
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(own):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()[-8000:]
    while len(to_json(text).encode()) > 12 * 1024:
        text = text[len(text) // 2 :]
    return text


def rebuild(described: object, code: str = "ERR_REMOTE", depth: int = 0) -> RinglaneError:
    """The reverse of `describe`. A cause that is no error becomes one, with the value as its `details`."""
    if isinstance(described, str) and depth:
        error = RinglaneError(code, "a value that is no error")
        error.details = _unpack(described)
        return error
    if not isinstance(described, dict) or not isinstance(described.get("message"), str) or depth > MOST_CAUSES + 1:
        raise ViolationError("sent a malformed error")
    error = RinglaneError(code, described["message"], None if depth else code == "ERR_REMOTE")
    error.remote_name, error.remote_code = described.get("name"), described.get("code")
    if "details" in described:
        error.details = _unpack(described["details"])
    if "cause" in described:
        error.__cause__ = rebuild(described["cause"], depth=depth + 1)
    if isinstance(described.get("errors"), list):
        error.errors = [rebuild(each, depth=depth + 1) for each in described["errors"]]
    return error


def _pack(value: object) -> bytes:
    """What JSON cannot hold, or is too large, goes as a short text."""
    with suppress(TypeError, ValueError, RecursionError):
        if len(packed := json.dumps(value, allow_nan=False, default=str).encode()) <= 16 * 1024:
            return packed
    return json.dumps(repr(value)[:1024]).encode()


def _unpack(packed: str) -> object:
    try:
        return json.loads(base64.b64decode(packed))
    except Exception as problem:
        return f"a value that cannot be decoded: {problem}"
