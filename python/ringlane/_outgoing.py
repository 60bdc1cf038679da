"""The calls that this end makes."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from . import _frames as frames
from ._channel import Awaitable, Channel, Received, Send
from ._codec import Coder
from ._connection import Connection
from ._errors import RinglaneError, ViolationError, invalid, parse_fields, rebuild, to_json
from ._progress import now

# Waits under the lock until its first argument returns true, or until its second. It returns which came first.
Wait = Callable[[Callable[[], object], float], bool]


def deadline_of(timeout: float | None) -> float:
    if timeout is not None and (
        isinstance(timeout, bool) or not isinstance(timeout, (float, int, Real)) or not timeout >= 0
    ):
        raise invalid("timeout", timeout, "seconds from 0, or None")
    return math.inf if timeout is None else now() + float(timeout)


def request_head(timeout: float | None, meta: Mapping[str, str] | None) -> str:
    if meta is not None:
        if not isinstance(meta, Mapping) or not all(isinstance(text, str) for pair in meta.items() for text in pair):
            raise invalid("meta", meta, "a dict of strings")
        if (size := sum(len((key + value).encode(errors="replace")) for key, value in meta.items())) > 8192:
            raise RinglaneError("ERR_INVALID_ARGUMENT", f"meta has {size} bytes, and may have 8192")
    milliseconds = None if timeout is None or timeout >= 2**31 / 1000 else math.ceil(timeout * 1000)
    return to_json([milliseconds, dict(meta)]) if meta else "" if milliseconds is None else f"[{milliseconds},{{}}]"


def parse_error(head: str) -> RinglaneError:
    match parse_fields(head):
        case [str(code), described, *_]:
            return rebuild(described, code)
    raise ViolationError("sent a malformed error")


class Call(Awaitable):
    """One call, on a method's Stub or on a channel of its own. It is given up by `cancel`."""

    def __init__(self, channel: Channel, coder: Coder, request: Send, deadline: float) -> None:
        self.channel, self.coder, self.request, self.deadline = channel, coder, request, deadline
        # The result or the items that have not been read, each with its cost.
        self.answers: deque[tuple[Received, int]] = deque()
        self.error: RinglaneError | None = None
        self.ended = self.started = False

    def start(self) -> None:
        self.channel.connection.running += 1
        self.channel.send(self.request)
        if self.coder.borrow:
            self.channel.borrow()

    def is_ready(self) -> bool:
        return self.ended or bool(self.answers)

    def end(self, error: RinglaneError | None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            self.channel.connection.running -= 1
            self.wake()

    def on_cut(self, error: RinglaneError) -> None:
        """A peer that closes cleanly has answered each call that it ran."""
        self.end(error.copy(self.started or (self.request.sent and self.channel.connection.failure is not None)))

    def cancel(self, late: bool = False) -> None:
        if self.ended:
            return
        channel, sent, what = self.channel, self.request.sent, f"the call of '{self.coder.method}'"
        code, problem = ("ERR_TIMEOUT", "ran past its timeout") if late else ("ERR_CLOSED", "was cancelled")
        self.end(RinglaneError(code, f"{what} {problem}", sent))
        if isinstance(channel, Stub):
            channel.give_up(self, late)
        else:
            channel.reset("late" if late else "")
        channel.connection.settle()
        channel.connection.progress.wake()

    def take(self) -> Received | None:
        """Call under the lock, once it is ready or late. None is the end of a stream."""
        if not self.answers:
            self.cancel(late=True)
            if self.error:
                raise self.error
            return None
        data, cost = self.answers.popleft()
        if cost:
            # A stream's window opens fully once the caller has shown that it reads.
            self.channel.widen(self.channel.connection.settings.window)
            self.channel.free(cost)
            self.channel.connection.link.flush()
        return data


class Stub(Channel):
    """One method's unary calls. A request's tag is its id, and so is its reply's."""

    def __init__(
        self, connection: Connection, method: str, stubs: dict[tuple[str, bool], "Stub"], nested: bool
    ) -> None:
        super().__init__(connection, frames.CALLS, to_json([method]))
        self._stubs, self._key = stubs, (method, nested)
        self._pending: dict[int, Call] = {}
        self._last_id = 0
        stubs[self._key] = self

    def add(self, call: Call) -> None:
        while (id := (self._last_id + 1) % frames.NESTED_CALL) in self._pending:
            self._last_id = id
        self._last_id, self._pending[id] = id, call
        call.request.tag = id + frames.NESTED_CALL * self._key[1]

    def give_up(self, call: Call, late: bool) -> None:
        id = call.request.tag % frames.NESTED_CALL
        if call.request.sent:
            self.note(frames.SIGNAL, id, late)
        self.withdraw(call.request)
        self._remove(id)

    def on_message(self, data: Received, tag: int, cost: int) -> None:
        error = parse_error(self.head) if self.head else None
        self.free(cost)
        if call := self._remove(tag):
            call.answers.extend(() if error else [(data, 0)])
            call.end(error)

    def on_cut(self, error: RinglaneError, reason: str | None) -> None:
        del self._stubs[self._key]
        while self._pending:
            self._pending.popitem()[1].on_cut(error)

    def _remove(self, id: int) -> Call | None:
        call = self._pending.pop(id, None)
        # The peer accepts only the channels of methods that it has. Those of other names must not pile up.
        if not self._pending and not self.accepted:
            del self._stubs[self._key]
            self.reset()
        return call


class StreamingCall(Channel):
    call: Call

    def on_note(self, frame: int, tag: int, value: int) -> None:
        self.call.started |= frame == frames.SIGNAL

    def on_message(self, data: Received, tag: int, cost: int) -> None:
        if tag != frames.WHOLE or len(data):
            self.call.answers.append((data, cost))
            self.call.wake()

    def on_cut(self, error: RinglaneError, reason: str | None) -> None:
        if not reason:
            self.call.on_cut(error)
        elif reason == "ok":
            self.call.end(None)
        else:
            error = parse_error(reason)
            error.may_have_run = error.may_have_run or self.call.started
            self.call.end(error)


class Items:
    """A streamed result, for `for` or `async for`. Closing it, or letting go of it, cancels the call."""

    def __init__(self, call: Call, wait: Wait) -> None:
        self._call, self._wait, self._progress = call, wait, call.channel.connection.progress

    def __iter__(self) -> "Items":
        return self

    def __next__(self) -> Any:
        return self._take(StopIteration)

    def __aiter__(self) -> "Items":
        return self

    async def __anext__(self) -> Any:
        await self._call.until(self._progress, self._call.is_ready, self._call.deadline)
        return self._take(StopAsyncIteration)

    def close(self) -> None:
        """Any thread may call it. The loop then ends."""
        with self._progress.lock:
            self._call.cancel()
            self._call.answers.clear()
            self._call.error = None

    def __enter__(self) -> "Items":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self._progress.soon(self._call.cancel)

    def _take(self, stop: type[Exception]) -> Any:
        with self._progress.entry:
            self._wait(self._call.is_ready, self._call.deadline)
            data = self._call.take()
        if data is None:
            raise stop
        return self._call.coder.decode(data, "an item")
