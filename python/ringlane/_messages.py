"""A peer's messages: a channel for each direction."""

from collections import OrderedDict, deque
from typing import NamedTuple

from . import _frames as frames
from ._channel import Channel, Received
from ._connection import Connection
from ._errors import RinglaneError, ViolationError

MOST_UNREAD_BYTES = 256 << 20


class Message(NamedTuple):
    """`data` is a memoryview if it was borrowed."""

    data: bytes | memoryview
    tag: int


class Outbox(Channel):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, frames.MESSAGES)
        # The connection's serial of the latest message.
        self.serial = 0
        self._pulls: set[int] = set()

    def on_note(self, frame: int, tag: int, value: int) -> None:
        if frame == frames.PULL:
            (self._pulls.add if value else self._pulls.discard)(tag)
        if len(self._pulls) > 65536:
            raise ViolationError("pulled tags without end")

    def on_cut(self, error: RinglaneError, reason: str | None) -> None:
        if reason is not None:
            raise ViolationError("takes no messages; is the address right?")

    def advance(self) -> None:
        connection, serial = self.connection, self.connection.serial
        # Each that waits here has a thread of its own, so none is owed an earlier place than one that is pulled.
        for send in [each for each in self.queue if each.tag in self._pulls] if self._pulls else ():
            if send.tag in self._pulls and connection.has_room and connection.write(self, send, connection.serial + 1):
                self._pulls.remove(send.tag)
                del self.queue[send]
                self.note(frames.DUE, 0, connection.serial + 1)
            elif send.tag in self._pulls:
                connection.due[self] = None
        super().advance()
        if connection.serial > serial:
            self.serial = connection.serial


class Inbox(Channel):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, frames.MESSAGES)
        connection.services[frames.MESSAGES] = self._on_open
        # By number: the data, tag and cost of each that has not been read. Then the numbers for each tag.
        self.unread: OrderedDict[int, tuple[Received, int, int]] = OrderedDict()
        self._by_tag: dict[int, deque[int]] = {}
        self._last_number = 0

    def has(self, tag: int | None) -> bool:
        """The message that is wanted may be waiting behind a window that is full of others, so that is widened."""
        found = bool(self.unread) if tag is None else tag in self._by_tag
        if not found and self.unread and self.charged >= self.window:
            if self.charged >= MOST_UNREAD_BYTES:
                raise RinglaneError("ERR_DEADLOCK", f"{self.charged} bytes with other tags than {tag} are unread")
            self.widen(self.charged + self.connection.settings.window)
            self.connection.link.flush()
        return found

    def take(self, tag: int | None) -> tuple[Received, int]:
        """Call only if it `has` one."""
        tag = next(iter(self.unread.values()))[1] if tag is None else tag
        data, _, cost = self.unread.pop(self._by_tag[tag].popleft())
        if not self._by_tag[tag]:
            del self._by_tag[tag]
        self.free(cost)
        return data, tag

    def _on_open(self, label: str, id: int) -> Channel:
        if self.id >= 0:
            raise ViolationError("opened a second channel for messages")
        self.id = id
        self.accept()
        return self

    def on_message(self, data: Received, tag: int, cost: int) -> None:
        self._last_number += 1
        self.unread[self._last_number] = (data, tag, cost)
        self._by_tag.setdefault(tag, deque()).append(self._last_number)
