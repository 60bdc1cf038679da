"""The public face of a connection."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

from . import _frames as frames
from ._channel import Send
from ._codec import Codec, Coder, shaped
from ._connection import Connection
from ._dispatcher import Dispatcher
from ._errors import LackError, RinglaneError, invalid, to_json
from ._incoming import IncomingCalls
from ._memory import payload_of
from ._messages import Inbox, Message, Outbox
from ._outgoing import Call, Items, StreamingCall, Stub, deadline_of, request_head
from ._progress import now

Meta = Mapping[str, str] | None
# How long a close waits for the goodbye of a peer that has not said that it is closing. Its application may be busy.
GRACE_SECONDS = 0.25
LACKED = {
    "topic subscribe": "topics",
    "open_stream accept_stream": "byte streams; use call_stream",
    "alloc expose attach": "remote memory",
    "join": "groups",
    "loan": "pool for the whole runtime; use peer.loan",
    "spawn": "workers of its own",
    "client": "clients; use connect",
    "intercept": "interceptors",
    "serve use": "service objects; give handle or call 'service.method' and codec='json'",
}


def refuse_member(owner: object, name: str) -> NoReturn:
    for members, what in LACKED.items():
        if name in members.split():
            raise LackError("ERR_UNSUPPORTED", f"{name}: ringlane for Python has no {what}")
    raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}", name=name, obj=owner)


def _check_word(name: str, value: int) -> int:
    if not isinstance(value, (int, Integral)) or not 0 <= value < 2**32:
        raise invalid(name, value, "an int from 0 to 2**32 - 1")
    return int(value)


class Peer:
    """A connection to another runtime. Any thread may use it. Times are seconds."""

    def __init__(self, connection: Connection, dispatcher: Dispatcher) -> None:
        terms = connection.terms
        self.address, self.transport, self.shares_memory = terms.address, terms.transport, terms.shares_memory
        self.name, self.uid, self.pid = terms.name, terms.uid, terms.pid
        self._connection, self._dispatcher, self._progress = connection, dispatcher, connection.progress
        self._inbox, self._outbox = Inbox(connection), Outbox(connection)
        self._incoming = IncomingCalls(connection, dispatcher, self)
        self._stubs: dict[tuple[str, bool], Stub] = {}
        self._outbox.advance()

    if not TYPE_CHECKING:
        __getattr__ = refuse_member

    @property
    def closed(self) -> bool:
        return self._connection.ended

    def call(
        self,
        method: str,
        data: object = None,
        *,
        timeout: float | None = None,
        meta: Meta = None,
        borrow: bool = False,
        codec: Codec = None,
    ) -> Any:
        """Runs the peer's handler, and returns its answer: bytes, a borrowed memoryview, or the codec's value."""
        call = self._start(Coder(method, borrow, codec), data, timeout, meta, streams=False)
        with self._progress.entry:
            try:
                self._dispatcher.wait(call.is_ready, call.deadline)
                answer = call.take()
            finally:
                call.cancel()
        return call.coder.decode(bytearray() if answer is None else answer, "the result")

    async def call_async(
        self,
        method: str,
        data: object = None,
        *,
        timeout: float | None = None,
        meta: Meta = None,
        borrow: bool = False,
        codec: Codec = None,
    ) -> Any:
        """Like `call`, in any asyncio event loop. Cancelling its task cancels the call."""
        call = self._start(Coder(method, borrow, codec), data, timeout, meta, streams=False)
        try:
            await call.until(self._progress, call.is_ready, call.deadline)
            with self._progress.entry:
                answer = call.take()
        finally:
            with self._progress.entry:
                call.cancel()
        return call.coder.decode(bytearray() if answer is None else answer, "the result")

    def call_stream(
        self,
        method: str,
        data: object = None,
        *,
        timeout: float | None = None,
        meta: Meta = None,
        borrow: bool = False,
        codec: Codec = None,
    ) -> Items:
        """Starts a call whose handler yields its answer item by item. `timeout` covers the whole stream."""
        return Items(
            self._start(Coder(method, borrow, codec), data, timeout, meta, streams=True), self._dispatcher.wait
        )

    def send(self, data: object, *, tag: int = 0, timeout: float | None = None) -> None:
        """Returns when `data` may be reused, which is not yet delivery. It waits while the peer's window is full."""
        connection, deadline = self._connection, deadline_of(timeout)
        send = Send(tag=_check_word("tag", tag), data=payload_of(data, "data"))
        with self._progress.entry:
            connection.checked(send.data)
            try:
                if not connection.refusal:
                    self._outbox.send(send)
                    self._dispatcher.wait(lambda: send.sent or connection.said_goodbye, deadline)
            finally:
                self._outbox.withdraw(send)
            if not send.sent:
                late = RinglaneError("ERR_TIMEOUT", f"send waited {timeout} s for the peer to read; nothing was sent")
                raise (connection.refusal or late).copy()

    def recv(self, *, tag: int | None = None, timeout: float | None = None, borrow: bool = False) -> Message:
        """Returns the oldest message that matches. What arrived before the connection ended can still be read."""
        connection, inbox, deadline = self._connection, self._inbox, deadline_of(timeout)
        _check_word("tag", tag or 0)
        with self._progress.entry:
            if borrow:
                inbox.borrow()
            if not self._dispatcher.wait(lambda: connection.ended or inbox.has(tag), deadline):
                raise RinglaneError("ERR_TIMEOUT", f"recv waited {timeout} s for a message")
            if not inbox.has(tag):
                raise connection.loss.copy()
            data, tag = inbox.take(tag)
            connection.link.flush()
        return Message(shaped(data, borrow), tag)

    def __iter__(self) -> Iterator[Message]:
        """Yields messages until a clean close, and raises if the peer is lost."""
        try:
            while True:
                yield self.recv()
        except RinglaneError:
            if self._connection.failure or not self.closed:
                raise

    def loan(self, size: int, *, timeout: float | None = None) -> memoryview:
        """Memory to fill, and then to send, pass to a call or return. It reaches this peer without a copy."""
        size = _check_word("size", size)
        connection, loans, deadline = self._connection, self._connection.loans, deadline_of(timeout)
        most = connection.settings.max_loan_bytes
        with self._progress.entry:
            self._progress.catch_up()
            # Those that are held here do not count, since their holders may be waiting for this thread.
            if not self._dispatcher.wait(lambda: connection.ended or loans.lent_bytes <= max(most - size, 0), deadline):
                problem = f"while the peer held {loans.lent_bytes} bytes (max_loan_bytes is {most})"
                raise RinglaneError("ERR_TIMEOUT", f"loan waited {timeout} s, {problem}")
            if connection.ended:
                raise connection.loss.copy()
            return loans.loan(size)

    def flush(self, *, timeout: float | None = None) -> None:
        """Returns once all that has been sent has reached the other process."""
        connection, deadline = self._connection, deadline_of(timeout)
        with self._progress.entry:
            serial = connection.serial
            connection.mark()
            connection.link.flush()
            if not self._dispatcher.wait(lambda: connection.confirmed >= serial or connection.ended, deadline):
                raise RinglaneError("ERR_TIMEOUT", f"flush waited {timeout} s for the peer")
            if connection.confirmed < serial:
                raise connection.loss.copy()

    def close(self) -> None:
        """Lets running calls finish, and says goodbye. It raises if a message may not have arrived.

        In a handler, it only begins that, since the handler's own call is among those.
        """
        if self._progress.interrupted:
            self._progress.soon(self._connection.begin_close)
        else:
            self._close(now() + self._connection.settings.close_timeout)

    def destroy(self) -> None:
        """Drops the connection now. What is pending raises ERR_CLOSED."""
        with self._progress.lock:
            self._connection.fail("ERR_CLOSED", f"the connection to {self.address} was destroyed")

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        with suppress(RinglaneError) if raised else nullcontext():
            self.close()

    def _close(self, deadline: float) -> None:
        connection, wait = self._connection, self._dispatcher.wait
        with self._progress.entry:
            connection.begin_close()
            if self._dispatcher.in_handler or (connection.failure and connection.failure.code == "ERR_CLOSED"):
                return
            if not wait(lambda: connection.ended or (connection.said_goodbye and not connection.marks), deadline):
                problem = f"took over {connection.settings.close_timeout} s (close_timeout); data may be lost"
                connection.fail("ERR_TIMEOUT", f"closing {self.address} {problem}")
                raise connection.loss.copy()
            wait(lambda: connection.ended, deadline if connection.peer_is_closing else now() + GRACE_SECONDS)
            connection.end()
            if self._outbox.serial > connection.confirmed:
                self._outbox.serial = 0
                raise connection.loss.copy()

    def _start(self, coder: Coder, data: object, timeout: float | None, meta: Meta, streams: bool) -> Call:
        connection, deadline, head = self._connection, deadline_of(timeout), request_head(timeout, meta)
        request = Send(time=now() if deadline < math.inf else 0, data=coder.encode(data, "data"), tag=0, head=head)
        with self._progress.entry:
            connection.checked(request.data)
            if connection.refusal or connection.peer_is_closing:
                request.discard()
                raise connection.loss.copy(may_have_run=False)
            nested = self._dispatcher.loading or bool(self._dispatcher.running)
            if streams:
                channel = StreamingCall(connection, frames.STREAMING_CALL, to_json([coder.method]))
                channel.call = call = Call(channel, coder, request, deadline)
                request.tag = frames.TAKES_STREAM + frames.NESTED_STREAM * nested
            else:
                stub = self._stubs.get((coder.method, nested)) or Stub(connection, coder.method, self._stubs, nested)
                stub.add(call := Call(stub, coder, request, deadline))
            call.start()
            return call
