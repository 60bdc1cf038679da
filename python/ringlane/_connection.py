"""Channels to one other process, and how they all end."""

import select
import socket
import struct
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from . import _frames as frames
from . import _link as packets
from ._channel import Channel, Received, Send
from ._errors import RinglaneError, ViolationError
from ._link import Link
from ._loans import Loans
from ._memory import Lease, Payload
from ._options import Settings
from ._progress import Progress

# No honest peer lets the link's backlog grow further beyond the largest message.
SLACK_BYTES = 16 << 20
SLOTS = 8


@dataclass
class Terms:
    """What the two ends have settled. The windows are the peer's."""

    address: str
    dialled: bool
    window: int
    first_window: int
    max_message_size: int
    # What to add to a time of the peer's.
    clock_offset: float = 0
    transport: str = "unix"
    shares_memory: bool = True
    name: str | None = None
    uid: int | None = None
    pid: int | None = None


class Connection:
    def __init__(self, progress: Progress, sock: socket.socket, settings: Settings, terms: Terms) -> None:
        self.progress, self.settings, self.terms = progress, settings, terms
        self.link = Link(progress, sock, self._on_ready)
        self.loans = Loans(self)
        self.channels: dict[int, Channel] = {}
        # The channels that have something to send, and in order, those of them that have credit.
        self.waiting: set[Channel] = set()
        self.due: OrderedDict[Channel, None] = OrderedDict()
        # For each kind that this end serves, what makes a channel of the peer's from its label and its id.
        self.services: dict[int, Callable[[str, int], Channel]] = {}
        self.on_ended: list[Callable[[], object]] = []
        # When the peer sent what is arriving, by `now()`.
        self.arrival = 0.0
        # The calls that a close waits for.
        self.running = 0
        # Why new work is refused; and what ended the connection, unless that was a clean close.
        self.refusal: RinglaneError | None = None
        self.failure: RinglaneError | None = None
        self.peer_is_closing = self.said_goodbye = self.heard_goodbye = self.ended = False
        # How many messages have been sent, and are known to have arrived; and the first of these at each open mark.
        self.serial = self.confirmed = 0
        self.marks: deque[int] = deque()
        self._acknowledged = self._received = self._taken = self._largest_sent = 0
        self._share, self._peer_share = max(settings.window, 1 << 20), max(terms.window, 1 << 20)
        self._credit = 4 * self._peer_share
        self._last_id = 0 if terms.dialled else 1
        self._selected_here = self._selected_there = -1
        # By kind, the unaccepted channels that this end has opened, and that the peer has.
        self._opened: Counter[int] = Counter()
        self._offered: Counter[int] = Counter()
        self._unopened: defaultdict[int, OrderedDict[Channel, None]] = defaultdict(OrderedDict)
        self._frames = bytearray()
        # By slot, the large messages that are on their way: the channel, tag, size, cost, time and bytes of each.
        self._transfers: dict[int, tuple[Channel | None, int, int, int, float, bytearray]] = {}

    @property
    def has_room(self) -> bool:
        return self._credit > 0 and self.link.unsent_bytes < packets.BACKLOG_BYTES and not self.said_goodbye

    @property
    def loss(self) -> RinglaneError:
        closed = f"the peer at {self.terms.address} closed the connection"
        return self.failure or self.refusal or RinglaneError("ERR_PEER_CLOSED", closed)

    def checked(self, data: Payload) -> Payload:
        if (size := len(data)) > (most := self.terms.max_message_size):
            Send(data, 0).discard()
            end = "max_message_size here" if most == self.settings.max_message_size else "maxMessageSize at the peer"
            raise RinglaneError("ERR_MESSAGE_TOO_LARGE", f"the message has {size} bytes, and {end} is {most}", False)
        return data

    def frame(self, kind: int, tag: int, payload: bytes | memoryview, channel: int = -1) -> None:
        """Nothing leaves until the link is flushed."""
        if self.ended or self.said_goodbye:
            return
        header = frames.FRAME_HEADER.pack(kind << 24 | len(payload), tag)
        selected = self._selected_here if channel < 0 else channel
        if selected != self._selected_here:
            header, self._selected_here = frames.FRAME_HEADER.pack(frames.SELECT << 24, channel) + header, -1
        # In one step, so that no interrupt leaves a part of it.
        self.link.frames += b"".join((header, payload, bytes(-len(payload) % 8)))
        self._selected_here = selected

    def note(self, kind: int, tag: int = 0, value: int = 0, channel: int = -1) -> None:
        self.frame(kind, tag, frames.DOUBLE.pack(value), channel)

    def open(self, channel: Channel) -> bool:
        if self._opened[channel.kind] >= frames.MOST_UNACCEPTED:
            self._unopened[channel.kind][channel] = None
            return False
        self._opened[channel.kind] += 1
        while channel.id < 0 or channel.id in self.channels:
            channel.id = self._last_id = (self._last_id + 2) % 2**30
        self.channels[channel.id] = channel
        self.frame(frames.OPEN, channel.kind, channel.label.encode(), channel.id)
        return True

    def accept(self, id: int, kind: int) -> None:
        self._offered[kind] -= 1
        self.note(frames.ACCEPT, kind, 0, id)

    def write(self, channel: Channel, send: Send, order: int = 0) -> int:
        """Returns what it costs its channel, or 0 if it must wait for a mapping. One that was pulled has an `order`."""
        data, id = self.loans.hand_over(send.data) if isinstance(send.data, Lease) else send.data, channel.id
        if data is None:
            return 0
        size, is_loan = len(data), isinstance(data, Lease)
        if send.time:
            self.note(frames.TIME, 0, int(send.time * 1e6) + 1)
        if order:
            channel.note(frames.PULLED, 0, order)
        if send.head != channel.head_sent:
            channel.head_sent, head = send.head, send.head.encode()
            self._credit -= len(head) + frames.OVERHEAD
            self.frame(frames.HEAD, 0, head, id)
        if isinstance(data, Lease):
            self.frame(frames.LOAN, send.tag, struct.pack("<3d", size, data.segment.id, not data.segment.own), id)
        elif size > frames.INLINE_BYTES:
            self.frame(frames.BEGIN, send.tag, struct.pack("<2d", size, 0), id)
            self.link.bulk(bytes(data))
            self._largest_sent = max(self._largest_sent, size)
        else:
            self.frame(frames.MESSAGE, send.tag, data, id)
        self._credit -= min((0 if is_loan else size) + frames.OVERHEAD, self._peer_share)
        self.serial += 1
        send.sent, send.data = True, b""
        return frames.cost_of(channel.kind, size, send.head, is_loan)

    def mark(self, kind: int = packets.FLUSH) -> None:
        """Asks the peer to confirm all that has been written."""
        if not self.ended and not self.said_goodbye:
            self.marks.append(self.serial)
            self.link.packet(kind)

    def begin_close(self) -> None:
        if not self.refusal:
            self.refusal = RinglaneError("ERR_CLOSED", f"the connection to {self.terms.address} was closed here")
            self.note(frames.CLOSING)
        self.settle()
        self.progress.wake()

    def settle(self) -> None:
        """Takes the next step of a close, if one is due, and sends what has been written."""
        if (self.refusal or self.heard_goodbye) and not self.said_goodbye:
            # Once the peer has gone quiet, only messages are still of use to it.
            messages = any(channel.kind == frames.MESSAGES for channel in self.waiting)
            if not (messages and self.refusal if self.heard_goodbye else self.running or self.waiting):
                self.refusal = self.loss
                self.note(frames.FAREWELL, 0, self._received)
                self.mark(packets.GOODBYE)
                self.said_goodbye = True
        self.link.flush()
        if self.said_goodbye and self.heard_goodbye and not self.marks:
            self.end()

    def fail(self, code: str, problem: str) -> None:
        if not self.ended:
            self.failure = RinglaneError(code, problem)
            self.end()

    def end(self) -> None:
        if self.ended:
            return
        self.ended = self.said_goodbye = True
        self.refusal = self.loss
        self.link.close()
        self._transfers.clear()
        self._frames.clear()
        for channel in {*self.waiting, *self.channels.values()}:
            channel.forget()
            channel.on_cut(self.refusal, None)
        self.loans.close()
        for observer in self.on_ended:
            observer()
        self.progress.wake()

    def _on_ready(self, events: int) -> None:
        address = self.terms.address
        try:
            if events != select.EPOLLOUT and not self.link.read(self._on_packet):
                if self.heard_goodbye or (self.said_goodbye and not self.marks):
                    self.end()
                self.fail("ERR_PEER_LOST", f"lost the peer at {address}: it went away without a goodbye")
            self.link.flush()
            for _ in range(len(self.due)):
                if self.due and self.has_room:
                    self.due.popitem(last=False)[0].advance()
            self.settle()
            if self.link.unsent_bytes > self._largest_sent + SLACK_BYTES:
                raise ViolationError("asks for answers, and does not read them")
        except ViolationError as violation:
            self.fail("ERR_PROTOCOL", f"dropped the peer at {address}: it {violation}")
        except BaseException as error:
            # Such as a KeyboardInterrupt in mid-frame, after which nothing that follows can be trusted.
            self.fail("ERR_PEER_LOST", f"could not receive from {address}: {error!r}")
            if not isinstance(error, Exception):
                raise

    def _on_packet(self, kind: int, number: int, slot: int, end: int, body: bytearray) -> None:
        if kind == packets.DATA:
            self._frames += body
            self._parse(self._frames)
        elif kind == packets.BULK:
            self._on_bulk(slot, end, body)
        elif kind in (packets.FLUSH, packets.GOODBYE) and number == 0:
            self.heard_goodbye |= kind == packets.GOODBYE
            self.link.acknowledge()
        elif kind == packets.ACK and (count := (number - self._acknowledged) % 2**32) <= len(self.marks):
            self._acknowledged = number
            self.confirmed = max([self.confirmed, *(self.marks.popleft() for _ in range(count))])
        elif kind == packets.OFFER and self.terms.shares_memory:
            self.loans.on_offer(number, slot)
        elif kind == packets.MAPPED:
            self.loans.on_mapped(number, slot > 0)
        elif kind == packets.HANGUP:
            self.fail("ERR_PEER_LOST", f"lost the peer at {self.terms.address}: it hung up")
        elif kind != packets.BLOCKED:
            raise ViolationError("sent a malformed packet")

    def _parse(self, data: bytearray) -> None:
        while len(data) >= 8:
            word, tag = frames.FRAME_HEADER.unpack_from(data)
            kind, length = word >> 24, word & 0xFFFFFF
            if length > frames.INLINE_BYTES:
                raise ViolationError(f"sent a frame of {length} bytes")
            if len(data) < (stop := length + 15 & -8):
                break
            payload = data[8 : 8 + length]
            del data[:stop]
            channel = self.channels.get(self._selected_there)
            if kind == frames.MESSAGE:
                self._deliver(channel, payload, tag, self._admit(channel, length))
            elif kind == frames.SELECT:
                self._selected_there = tag
            elif kind == frames.TIME:
                self.arrival = frames.number_in(payload) / 1e6 + self.terms.clock_offset
            elif kind <= frames.DUE or kind in (frames.LOAN, frames.BORROW):
                self._on_channel_frame(channel, kind, tag, payload)
            else:
                self._on_note(kind, tag, frames.number_in(payload))

    def _on_channel_frame(self, channel: Channel | None, kind: int, tag: int, payload: bytearray) -> None:
        if kind == frames.LOAN:
            size, id, is_own = (frames.number_in(payload, index) for index in range(3))
            self._deliver(channel, self.loans.on_loan(size, id, is_own > 0), tag, self._admit(channel, size, True))
        elif kind == frames.BEGIN:
            size, slot = frames.number_in(payload), frames.number_in(payload, 1)
            if slot >= SLOTS or slot in self._transfers:
                raise ViolationError(f"began a message in slot {slot}, which is not free")
            self._transfers[slot] = (channel, tag, size, self._admit(channel, size), self.arrival, bytearray())
        elif kind == frames.OPEN:
            self._on_open(self._selected_there, tag, payload.decode(errors="replace"))
        elif kind == frames.ACCEPT:
            if self._opened[tag] == 0:
                raise ViolationError("accepted a channel that was never opened")
            self._opened[tag] -= 1
            while self._unopened[tag] and self._opened[tag] < frames.MOST_UNACCEPTED:
                if not (waiting := self._unopened[tag].popitem(last=False)[0]).over:
                    waiting.advance()
        elif kind == frames.HEAD:
            self._take(len(payload))
        self._received += kind == frames.END
        if channel:
            channel.on_frame(kind, tag, payload)

    def _on_note(self, kind: int, tag: int, value: int) -> None:
        match kind:
            case frames.TAKEN:
                self._credit += value
            case frames.PING:
                self.note(frames.PONG)
            case frames.CLOSING:
                self.peer_is_closing = True
            case frames.FAREWELL:
                self.confirmed = max(self.confirmed, value)
            case frames.RETURN:
                self.loans.on_return(tag, value)
            case frames.FORGET:
                self.loans.on_forget(tag)
            case _ if kind != frames.ABANDONED:
                raise ViolationError(f"sent a frame of kind {kind}")

    def _on_open(self, id: int, kind: int, label: str) -> None:
        if id < 0 or id in self.channels or id & 1 == self._last_id & 1:
            raise ViolationError("opened a channel with a bad id")
        if kind not in self.services:
            self.note(frames.ACCEPT, kind, 0, id)
            self.frame(frames.RESET, 0, b"", id)
            return
        self._offered[kind] += 1
        if self._offered[kind] > frames.MOST_UNACCEPTED:
            raise ViolationError("opened channels without end")
        self.channels[id] = self.services[kind](label, id)

    def _on_bulk(self, slot: int, end: int, body: bytearray) -> None:
        if slot not in self._transfers:
            raise ViolationError("sent part of a message that it had not announced")
        channel, tag, size, cost, arrival, data = self._transfers[slot]
        data += body
        if len(data) > size or end > 2 or (end == 1 and len(data) < size):
            raise ViolationError("sent a message of another size than it announced")
        if end:
            del self._transfers[slot]
        if end == 1:
            # Later frames may have overtaken it, and a request's deadline runs from its own time.
            latest, self.arrival = self.arrival, arrival
            self._deliver(channel, data, tag, cost)
            self.arrival = latest
        elif end and channel:
            channel.free(cost)

    def _admit(self, channel: Channel | None, size: int, is_loan: bool = False) -> int:
        """A message without a channel has crossed its reset, and is counted and dropped."""
        if size > self.terms.max_message_size:
            raise ViolationError(f"sent a message of {size} bytes, above the limit of {self.terms.max_message_size}")
        self._take(0 if is_loan else size)
        return channel.charge(size, is_loan) if channel else 0

    def _deliver(self, channel: Channel | None, data: Received, tag: int, cost: int) -> None:
        self._received += 1
        if channel and not channel.over:
            channel.on_message(data, tag, cost)

    def _take(self, size: int) -> None:
        self._taken += min(size + frames.OVERHEAD, self._share)
        if self._taken >= self._share:
            self.note(frames.TAKEN, 0, self._taken)
            self._taken = 0
