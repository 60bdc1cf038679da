"""Messages in order, each way, under flow control. A subclass says what they are for."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _frames as frames
from ._errors import RinglaneError, ViolationError
from ._memory import Lease, Payload
from ._progress import Progress, now

if TYPE_CHECKING:
    from ._connection import Connection

# What has arrived: bytes that nothing else refers to, or a loan.
Received = bytearray | memoryview


@dataclass(slots=True, eq=False)
class Send:
    data: Payload
    tag: int
    head: str = ""
    # For a request with a timeout: when that began.
    time: float = 0
    sent: bool = False

    def discard(self) -> None:
        if isinstance(self.data, Lease):
            self.data.unqueue()
        self.data = b""


class Awaitable:
    """Something on which one coroutine may wait, in any event loop."""

    waker: Callable[[], object] | None = None

    def wake(self) -> None:
        if self.waker:
            # Its loop may have been closed.
            with suppress(RuntimeError):
                self.waker()

    async def until(self, progress: Progress, done: Callable[[], object], deadline: float = math.inf) -> None:
        if self.waker:
            raise RuntimeError("another coroutine is waiting for it")
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        self.waker = lambda: loop.call_soon_threadsafe(changed.set)
        try:
            while now() < deadline:
                with progress.lock:
                    changed.clear()
                    if done():
                        return
                timer = loop.call_later(min(deadline - now(), 2**31), changed.set)
                try:
                    await changed.wait()
                finally:
                    timer.cancel()
        finally:
            self.waker = None


class Channel(Awaitable):
    """It is opened with its first message, unless it has the `id` of one that the peer has opened."""

    def __init__(self, connection: "Connection", kind: int, label: str = "", id: int = -1) -> None:
        self.connection, self.kind, self.label, self.id = connection, kind, label, id
        self.queue: OrderedDict[Send, None] = OrderedDict()
        self.accepted = self.over = self.borrows = False
        self.head_sent = self.head = ""
        self.credit, self.window = connection.terms.first_window, connection.settings.window
        if kind == frames.STREAMING_CALL:
            self.credit = self.window = frames.STREAMING_WINDOW
        # The cost of what has arrived and has not been granted back, and how much of that has been read.
        self.charged = self.freed = 0

    def on_message(self, data: Received, tag: int, cost: int) -> None:
        """The subclass owes the window `free(cost)`."""
        raise ViolationError("sent a message against the direction of a channel")

    def on_note(self, frame: int, tag: int, value: int) -> None:
        """A Signal or a Pull."""

    def on_drained(self) -> None:
        """Nothing waits to be sent."""

    def on_cut(self, error: RinglaneError, reason: str | None) -> None:
        """The peer has reset it, with `reason`, or the connection has ended."""

    def on_frame(self, kind: int, tag: int, payload: bytearray) -> None:
        if kind == frames.HEAD:
            self.head = payload.decode(errors="replace")
        elif kind == frames.RESET:
            self.on_cut(
                RinglaneError("ERR_PEER_CLOSED", "the peer refused a channel"), payload.decode(errors="replace")
            )
            self.forget()
        elif kind == frames.CREDIT:
            self.credit += frames.number_in(payload)
        elif kind in (frames.SIGNAL, frames.PULL):
            self.on_note(kind, tag, frames.number_in(payload))
        if self.queue and kind in (frames.CREDIT, frames.PULL):
            self.connection.due[self] = None
        self.accepted |= kind == frames.ACCEPT and self.id & 1 != self.connection.terms.dialled

    def send(self, send: Send) -> None:
        """It may wait for credit. If so, it keeps a copy of memory that its owner may use again."""
        if self.over or self.connection.said_goodbye:
            send.discard()
            return
        self.queue[send] = None
        self.advance()
        if not send.sent and isinstance(send.data, memoryview):
            send.data = bytes(send.data)

    def advance(self) -> None:
        connection, queue = self.connection, self.queue
        try:
            is_open = self.id >= 0 or connection.open(self)
            while is_open and queue and self.credit > 0 and connection.has_room:
                if not (cost := connection.write(self, next(iter(queue)))):
                    break
                self.credit -= cost
                queue.popitem(last=False)
        except BaseException:
            connection.link.sever()
            raise
        if queue:
            connection.waiting.add(self)
            if is_open and self.credit > 0:
                connection.due[self] = None
        else:
            connection.waiting.discard(self)
            self.on_drained()
        connection.link.flush()

    def withdraw(self, send: Send) -> None:
        if send in self.queue:
            del self.queue[send]
            self.advance()
        send.discard()

    def note(self, frame: int, tag: int = 0, value: int = 0) -> None:
        if self.id >= 0 and not self.over:
            self.connection.note(frame, tag, value, self.id)

    def accept(self) -> None:
        if not self.accepted:
            self.accepted = True
            self.connection.accept(self.id, self.kind)

    def borrow(self) -> None:
        """Tells the peer that large messages are best sent as loans."""
        if not self.borrows and self.id >= 0 and self.connection.terms.shares_memory:
            self.borrows = True
            self.note(frames.BORROW)

    def charge(self, size: int, is_loan: bool) -> int:
        if self.charged >= self.window:
            raise ViolationError("ignored its window")
        cost = frames.cost_of(self.kind, size, self.head, is_loan)
        self.charged += cost
        self.free(0)
        return cost

    def free(self, cost: int) -> None:
        """Credit goes back in large steps, unless the sender is waiting for it."""
        self.freed += cost
        if self.freed * 4 >= self.window or self.charged >= self.window > self.charged - self.freed:
            self.note(frames.CREDIT, 0, self.freed)
            self.charged, self.freed = self.charged - self.freed, 0

    def widen(self, window: int) -> None:
        if window > self.window:
            self.note(frames.CREDIT, 0, window - self.window)
            self.window = window

    def reset(self, reason: str = "") -> None:
        if self.id >= 0 and not self.over:
            self.connection.frame(frames.RESET, 0, reason.encode(), self.id)
        self.forget()

    def forget(self) -> None:
        self.over = True
        self.connection.channels.pop(self.id, None)
        self.connection.waiting.discard(self)
        self.connection.due.pop(self, None)
        while self.queue:
            self.queue.popitem()[0].discard()
