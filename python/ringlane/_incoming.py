"""The channels on which the peer makes calls, and the lanes in which those wait."""

import math
from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from . import _frames as frames
from ._channel import Channel, Received
from ._connection import Connection
from ._dispatcher import Dispatcher, Lane
from ._errors import RinglaneError, ViolationError, parse_fields
from ._invocation import Context, Invocation
from ._progress import now

if TYPE_CHECKING:
    from ._peer import Peer
    from ._worker import Tickets

# How many of one peer's calls of a method run at once: ordinary ones, and those that stream or are nested.
CONCURRENCY, MOST_RUNNING = 64, 16384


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
                case [None | int() | float() as timeout, dict(meta)] if _is_request(timeout or 0, meta):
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


def _is_request(timeout: float, meta: dict[object, object]) -> bool:
    return abs(timeout) < 2**31 and all(isinstance(value, str) for value in meta.values())
