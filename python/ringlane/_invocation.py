"""One call from the peer, from its turn to its reply."""

import asyncio
import contextvars
import inspect
import math
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _frames as frames
from ._channel import Received, Send
from ._connection import Connection
from ._dispatcher import Dispatcher, Handler
from ._errors import RinglaneError, describe, to_json, traceback_of
from ._memory import Lease, Payload
from ._progress import now

if TYPE_CHECKING:
    from ._incoming import IncomingCalls, Skeleton
    from ._peer import Peer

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


class Invocation:
    """Its public methods are called under the lock. The rest run user code, and take the lock for what follows."""

    def __init__(self, channel: "Skeleton", id: int, tag: int, data: Received, cost: int, context: Context) -> None:
        self.channel, self.id, self.tag, self.cost, self.context = channel, id, tag, cost, context
        incoming, connection = channel.incoming, channel.connection
        self.incoming: IncomingCalls = incoming
        self.connection: Connection = connection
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
        self._task_cancelled = False
        connection.running += 1
        incoming.dispatcher.enqueue(self.lane, self)

    @property
    def has_room(self) -> bool:
        """No handler runs while its result would have to wait behind others."""
        return self.context._given_up or (not self.channel.queue and self.connection.has_room)

    @property
    def is_async(self) -> bool:
        """A program that has only coroutines may have no serving thread, even to refuse an unknown method."""
        handlers = self.incoming.dispatcher.handlers
        possible = [handlers[self.channel.method]] if self.channel.method in handlers else list(handlers.values())
        return not self.started and bool(possible) and all(each.is_async for each in possible)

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
            self._task.get_loop().call_soon_threadsafe(self._cancel_task)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self.incoming.dispatcher.enqueue(self.incoming.steps, self)

    def run(self) -> None:
        """Starts the handler, or takes its generator's next item."""
        if not self.started and not self._start():
            return
        lock = self.connection.progress.lock
        try:
            lock.release()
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
            self.refusal = (
                "ERR_NO_HANDLER",
                f"the peer has no handler for '{method}'{' that takes items' * bool(handler)}",
            )
        elif self.context.cancelled:
            self.refusal = ("ERR_TIMEOUT", f"the call of '{method}' expired before its turn")
        elif not self.refusal:
            self._handler, self._scope = handler, handler.scope.copy()
            if channel.streams:
                channel.note(frames.SIGNAL)
            elif handler.coder.borrow:
                channel.borrow()
            self.connection.link.flush()
            return True
        self._finish(b"", to_json([self.refusal[0], {"message": self.refusal[1]}]))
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

    def _cancel_task(self) -> None:
        """Only once, or the caller's word of a deadline would cut short the clean-up that the deadline began."""
        if self._task and not self._task_cancelled:
            self._task_cancelled = self._task.cancel()

    async def _run_coroutine(self, result: list[Any]) -> None:
        loop, context = asyncio.get_running_loop(), self.context
        with self.connection.progress.lock:
            self.awaits_loop, self._task = False, asyncio.current_task()
            seconds = 0 if context.cancelled else min(context._expiry - now(), 2**31)
        timer = loop.call_later(seconds, self._cancel_task)
        try:
            if inspect.isawaitable(result[0]):
                result.append(await result.pop())
            if isinstance(result[0], AsyncIterator):
                await self._stream(result.pop())
            elif isinstance(result[0], Iterator):
                self._items = result.pop()
                await self._stream(_asynchronously(self._items))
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
        if not self.refusal and self.context.cancelled:
            # What a handler gives after its deadline is no answer. A unary caller's own timer reports that.
            reply.discard()
            head = to_json(["ERR_TIMEOUT", {"message": f"the call of '{channel.method}' ran past its deadline"}])
        elif whole or not channel.streams:
            channel.send(reply)
        if channel.streams:
            channel.outcome = head or "ok"
            channel.advance()


async def _asynchronously(items: Iterator[object]) -> AsyncIterator[object]:
    for item in items:
        yield item
