"""The calls that the peer makes, from their requests to their replies."""

import asyncio
import contextvars
import inspect
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from . import _frames as frames
from ._channel import Channel, Received, Send
from ._connection import Connection
from ._dispatcher import Dispatcher, Handler, Lane
from ._errors import RinglaneError, ViolationError, describe, parse_fields, to_json, traceback_of
from ._memory import Lease, Payload
from ._progress import now

if TYPE_CHECKING:
    from ._peer import Peer
    from ._worker import Tickets

# How many of one peer's calls of a method run at once: ordinary ones, and those that stream or are nested.
CONCURRENCY, MOST_RUNNING = 64, 16384
_END = object()


class Context:
    """What a handler knows about its call."""

    def __init__(self, peer: "Peer", meta: Mapping[str, str], expiry: float, dispatcher: Dispatcher) -> None:
        self.peer, self.meta = peer, meta
        self._expiry, self._dispatcher, self._given_up = expiry, dispatcher, False

    @property
    def deadline(self) -> float | None:
        """When the caller gives up, by `time.time()`."""
        return None if self._expiry == math.inf else time.time() + self._expiry - now()

    @property
    def cancelled(self) -> bool:
        """Whether the caller has aborted, the deadline has passed, or the peer is lost."""
        return self._given_up or now() >= self._expiry

    def wait(self, timeout: float | None = None) -> bool:
        """Sleeps until the call is cancelled, or for `timeout` seconds. Returns `cancelled`."""
        with (progress := self._dispatcher.progress).lock:
            progress.wait(lambda: self._given_up, min(self._expiry, math.inf if timeout is None else now() + timeout))
        return self.cancelled


class IncomingCalls:
    def __init__(self, connection: Connection, dispatcher: Dispatcher, peer: "Peer") -> None:
        self.connection, self.dispatcher, self.peer = connection, dispatcher, peer
        # These two are set in a worker, for its parent. The pool's calls wait in one lane.
        self.tickets: Tickets | None = None
        self.gate = Lane(0)
        # For the generators that are due another item.
        self.steps = Lane(math.inf)
        self.abandoned = 0
        self.attached: Counter[str] = Counter()
        self._lanes: dict[tuple[str | None, bool], Lane] = {}
        connection.services[frames.CALLS] = lambda label, id: Skeleton(self, frames.CALLS, label, id)
        connection.services[frames.STREAMING_CALL] = lambda label, id: Skeleton(self, frames.STREAMING_CALL, label, id)

    def lane_of(self, method: str, passes: bool) -> Lane:
        """Unknown methods share theirs. Without a concurrency, ordinary calls hold up none that `passes`."""
        handler = self.dispatcher.handlers.get(method)
        limit = handler.concurrency if handler else None
        if (key := (method if handler else None, passes and not limit)) not in self._lanes:
            self._lanes[key] = Lane(limit or (MOST_RUNNING if passes else CONCURRENCY))
        return self._lanes[key]

    def count_abandoned(self, change: int) -> None:
        self.abandoned += change
        self.connection.note(frames.ABANDONED, 0, self.abandoned)


class Skeleton(Channel):
    """The answering end of a method's unary calls, or of one streaming call."""

    def __init__(self, incoming: IncomingCalls, kind: int, label: str, id: int) -> None:
        super().__init__(incoming.connection, kind, label, id)
        self.incoming, self.streams = incoming, kind == frames.STREAMING_CALL
        self.calls: dict[int, Invocation] = {}
        # For a streaming call: the reason for its reset, once all its items have left.
        self.outcome: str | None = None
        self._parsed: tuple[str, float, Mapping[str, str]] = ("", math.inf, MappingProxyType({}))
        match parse_fields(label):
            case [str(method)]:
                self.method, self.ticket = method, -1
            case [str(method), int(ticket)] if incoming.tickets and 0 <= ticket < frames.NESTED_CALL:
                self.method, self.ticket = method, ticket
            case _:
                raise ViolationError("sent a malformed label")
        incoming.attached[self.method] += not self.streams
        if incoming.attached[self.method] > 3:
            raise ViolationError("opened too many channels for one method")

    def on_message(self, data: Received, tag: int, cost: int) -> None:
        id = 0 if self.streams else tag % frames.NESTED_CALL
        if id in self.calls or self.outcome is not None:
            raise ViolationError("reused the id of a call")
        if self.head != self._parsed[0]:
            match parse_fields(self.head or "[null,{}]"):
                case [None | int() | float() as timeout, dict(meta)] if abs(timeout or 0) < 2**31 and all(
                    isinstance(v, str) for v in meta.values()
                ):
                    self._parsed = (self.head, math.inf if timeout is None else timeout / 1000, MappingProxyType(meta))
                case _:
                    raise ViolationError("sent a malformed request")
        incoming, (_, seconds, strings) = self.incoming, self._parsed
        context = Context(incoming.peer, strings, min(self.connection.arrival, now()) + seconds, incoming.dispatcher)
        self.calls[id] = Invocation(self, id, tag, data, cost, context)

    def on_note(self, frame: int, tag: int, value: int) -> None:
        if frame == frames.SIGNAL and not self.streams and tag in self.calls:
            self.calls.pop(tag).give_up()

    def on_drained(self) -> None:
        self.wake()
        if self.outcome is not None:
            self.reset(self.outcome)
        elif self.streams and self.calls:
            self.calls[0].resume()

    def on_cut(self, error: RinglaneError, reason: str | None) -> None:
        self.accept()
        while self.calls:
            self.calls.popitem()[1].give_up()
        self.wake()

    def forget(self) -> None:
        attached = self.incoming.attached
        if not self.over:
            attached[self.method] -= not self.streams
            if not attached[self.method]:
                del attached[self.method]
        super().forget()


class Invocation:
    """Its public methods are called under the lock. The rest run user code, and take the lock for what follows."""

    def __init__(self, channel: Skeleton, id: int, tag: int, data: Received, cost: int, context: Context) -> None:
        self.channel, self.id, self.tag, self.cost, self.context = channel, id, tag, cost, context
        self.incoming, self.connection = incoming, connection = channel.incoming, channel.connection
        self.nested = bool(tag & (frames.NESTED_STREAM if channel.streams else frames.NESTED_CALL))
        self.ticket = 0 if channel.ticket < 0 else channel.ticket or id
        self.lane = incoming.gate if self.ticket else incoming.lane_of(channel.method, self.nested or channel.streams)
        self.serial = next(incoming.dispatcher.serials)
        self.started = self.awaits_loop = False
        # Arguments are popped from it, so that only the handler refers to its loan.
        self._data, self._lease = [data], Lease.behind(data) if isinstance(data, memoryview) else None
        # The code and the message for one that is not to run.
        self.refusal = ("ERR_PEER_CLOSED", "the peer is closing, and did not run it") if connection.refusal else None
        self._handler: Handler
        self._scope: contextvars.Context
        # A generator, and whether that waits for its latest item to leave.
        self._items: Iterator[object] | None = None
        self._paused = False
        self._task: asyncio.Task[Any] | None = None
        connection.running += 1
        incoming.dispatcher.enqueue(self.lane, self)

    @property
    def has_room(self) -> bool:
        """No handler runs while its result would have to wait behind others."""
        return self.context._given_up or (not self.channel.queue and self.connection.has_room)

    @property
    def is_async(self) -> bool:
        handler = self.incoming.dispatcher.handlers.get(self.channel.method)
        return handler is not None and handler.is_async and not self.started

    def give_up(self) -> None:
        self.context._given_up = True
        self.connection.running -= 1
        if not self.started:
            self.lane.waiting.pop(self, None)
            self.channel.free(self.cost)
            return
        self.incoming.count_abandoned(1)
        self.resume()
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self.incoming.dispatcher.enqueue(self.incoming.steps, self)

    def run(self) -> None:
        """Starts the handler, or takes its generator's next item."""
        if not self.started and not self._start():
            return
        lock = self.connection.progress.lock
        lock.release()
        try:
            self._scope.run(self._invoke if self._items is None else self._step)
        except (KeyboardInterrupt, SystemExit):
            # These are no answer, and go on to end the program.
            with lock:
                self.connection.fail("ERR_CLOSED", f"the handler of '{self.channel.method}' was interrupted")
            raise
        except BaseException as error:
            self._fail(error)
        finally:
            lock.acquire()

    def _start(self) -> bool:
        channel, incoming, method = self.channel, self.incoming, self.channel.method
        if self.ticket and incoming.tickets and not incoming.tickets.claim(self.ticket):
            # The pool has taken it back, and its cancellation is on its way.
            return False
        self.started = True
        self.lane.running += 1
        incoming.dispatcher.running.add(self)
        channel.free(self.cost)
        handler = incoming.dispatcher.handlers.get(method)
        if handler or channel.streams:
            channel.accept()
        if not handler or (channel.streams and self.tag & frames.STREAMED_INPUT):
            refusal = ("ERR_NO_HANDLER", f"the peer has no handler for '{method}'{' that takes items' * bool(handler)}")
        elif self.refusal:
            refusal = self.refusal
        elif self.context.cancelled:
            refusal = ("ERR_TIMEOUT", f"the call of '{method}' expired before its turn")
        else:
            self._handler, self._scope = handler, handler.scope.copy()
            if channel.streams:
                channel.note(frames.SIGNAL)
            elif handler.coder.borrow:
                channel.borrow()
            self.connection.link.flush()
            return True
        self._finish(b"", to_json([refusal[0], {"message": refusal[1]}]))
        return False

    def _invoke(self) -> None:
        handler = self._handler
        result = [handler.function(handler.coder.decode(self._data.pop(), "the argument"), self.context)]
        if type(result[0]) in (bytes, memoryview) or not self._await(result[0]):
            self._answer(result)

    def _await(self, result: object) -> bool:
        if not (inspect.isawaitable(result) or isinstance(result, AsyncIterator)):
            return False
        self.awaits_loop = True
        asyncio.run_coroutine_threadsafe(self._run_coroutine([result]), self.incoming.dispatcher.event_loop())
        return True

    def _answer(self, result: list[Any]) -> None:
        """Takes the result out of its list, since a loan can go back by reference only if nothing else refers to it."""
        if type(result[0]) is bytes or not isinstance(result[0], Iterator):
            self._finish(self._encode(result.pop(), "the result"))
            return
        self._items = result.pop()
        self._check_stream()
        with self.connection.progress.lock:
            self._paused = True
            self.resume()
            self.connection.progress.wake()

    def _check_stream(self) -> None:
        if not (self.channel.streams and self.tag & frames.TAKES_STREAM):
            raise RinglaneError(
                "ERR_INVALID_ARGUMENT", "the result is a stream, which only callStream or call_stream takes"
            )

    def _step(self) -> None:
        item = _END if self.context.cancelled or self._items is None else next(self._items, _END)
        if item is _END:
            self._close_items()
            self._finish(None)
            return
        payload = self._encode(item, "an item")
        with self.connection.progress.lock:
            self._paused = True
            self.channel.send(Send(payload, 0))
            if self.context._given_up:
                self.resume()

    def _close_items(self) -> None:
        items, self._items = self._items, None
        getattr(items, "close", lambda: None)()

    async def _run_coroutine(self, result: list[Any]) -> None:
        loop, context = asyncio.get_running_loop(), self.context
        with self.connection.progress.lock:
            self.awaits_loop, self._task = False, asyncio.current_task()
            seconds = 0 if context.cancelled else min(context._expiry - now(), 2**31)
        timer = loop.call_later(seconds, lambda: self._task and self._task.cancel())
        try:
            if inspect.isawaitable(result[0]):
                result.append(await result.pop())
            if isinstance(result[0], AsyncIterator):
                await self._stream(result.pop())
            else:
                self._answer(result)
        except BaseException as error:
            self._fail(error)
        finally:
            timer.cancel()
            self._task = None

    async def _stream(self, items: AsyncIterator[object]) -> None:
        channel, progress = self.channel, self.connection.progress
        try:
            self._check_stream()
            async for item in items:
                payload = self._encode(item, "an item")
                with progress.lock:
                    channel.send(Send(payload, 0))
                await (channel.until(progress, lambda: not channel.queue) if channel.queue else asyncio.sleep(0))
        finally:
            if hasattr(items, "aclose"):
                await items.aclose()
        self._finish(None)

    def _encode(self, value: object, what: str) -> Payload:
        return self.connection.checked(self._handler.coder.encode(value, what))

    def _fail(self, error: BaseException) -> None:
        with suppress(Exception):
            self._close_items()
        trace = [f"\n{traceback_of(error)}"] if self.incoming.tickets else []
        self._finish(b"", to_json(["ERR_REMOTE", describe(error), *trace]))

    def _finish(self, result: Payload | None, head: str = "") -> None:
        """`result` is None at the end of a stream, and `head` is an error's."""
        channel, incoming, connection, context = self.channel, self.incoming, self.connection, self.context
        with connection.progress.lock:
            self._data.clear()
            self.lane.running -= 1
            incoming.dispatcher.running.discard(self)
            if self.ticket and incoming.tickets:
                incoming.tickets.finish(self.ticket)
            reply = Send(
                b"" if result is None else result,
                frames.WHOLE if channel.streams else self.id,
                "" if channel.streams else head,
            )
            if context._given_up:
                reply.discard()
                incoming.count_abandoned(-1)
            else:
                del channel.calls[self.id]
                connection.running -= 1
                self._reply(reply, head, result is not None and not head)
            if self._lease is not None:
                connection.loans.excuse(self._lease)
            connection.settle()
            connection.progress.wake()

    def _reply(self, reply: Send, head: str, whole: bool) -> None:
        channel = self.channel
        if hasattr(self, "_handler") and self.context.cancelled:
            # What a handler gives after its deadline is no answer. A unary caller's own timer reports that.
            reply.discard()
            head = to_json(["ERR_TIMEOUT", {"message": f"the call of '{channel.method}' ran past its deadline"}])
        elif whole or not channel.streams:
            channel.send(reply)
        if channel.streams:
            channel.outcome = head or "ok"
            channel.advance()
