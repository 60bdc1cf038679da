"""The loans of one connection: this end's pool for that peer, and the peer's segments that are mapped here."""

import mmap
from contextlib import suppress
from typing import TYPE_CHECKING

from . import _frames as frames
from ._errors import ViolationError
from ._link import MAPPED, OFFER
from ._memory import Lease, Segment, sealed_file

if TYPE_CHECKING:
    from ._connection import Connection

MOST_SEGMENTS, MOST_SPARES = 1024, 64
SPENT, REUSABLE, EXCUSED = 0, 1, 2


class Loans:
    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        # All by id. Of the peer's segments: those that are mapped, and those that hold a message.
        self._imports: dict[int, Segment] = {}
        self._borrowed: set[int] = set()
        # Of this end's: whether the peer has mapped each, or None until it has said; those that it holds; and how much
        # each of those counts for.
        self._mapped: dict[int, bool | None] = {}
        self._lent: dict[int, Segment] = {}
        self._counted: dict[int, int] = {}
        self._spares: list[Segment] = []
        self._last_id = 0

    @property
    def lent_bytes(self) -> int:
        return sum(self._counted.values())

    def loan(self, size: int) -> memoryview:
        """Private memory stands in where none can be shared, and is sent as ordinary data."""
        # Sizes within an eighth of each other share their segments.
        step = 1 << max(12, size.bit_length() - 4)
        capacity = max(step, size + -size % step)
        spare = next((each for each in reversed(self._spares) if len(each.memory) == capacity and not each.pins), None)
        if spare:
            self._spares.remove(spare)
        if not (segment := spare or self._grow(capacity)):
            return memoryview(bytearray(size))
        return Lease(self, segment, size).show()

    def hand_over(self, lease: Lease) -> Lease | bytes | None:
        """Gives the lease if it now goes by reference, or else a copy. None says that the peer has yet to map it.

        One that an array still shows is copied, so that the array keeps its bytes, and changes nobody else's.
        """
        segment, here = lease.segment, lease.loans is self
        if segment.own and here and self._mapped.get(segment.id, False) is None:
            return None
        if segment.own and (view := lease.view()) is not None:
            with suppress(BufferError):
                view.release()
        passes = self._mapped.get(segment.id) if segment.own else not (segment.pins or segment.id & 1)
        if not (here and passes and lease.exporter() is None and not segment.forked):
            copy = segment.memory[: lease.size]
            lease.unqueue()
            return copy
        if segment.own:
            self._lent[segment.id], self._counted[segment.id] = segment, lease.size
        else:
            self._borrowed.remove(segment.id)
        return lease

    def excuse(self, lease: Lease) -> None:
        """For one that has outlived its call, and for which its pool should not wait."""
        if not lease.segment.own and lease.exporter() is not None:
            self.connection.note(frames.RETURN, lease.segment.id, EXCUSED)

    def take_back(self, segment: Segment) -> None:
        if not segment.own:
            if segment.id & 1:
                # A page that was written here would hide the next frame's.
                segment.memory.madvise(mmap.MADV_DONTNEED)
            self._borrowed.discard(segment.id)
            self.connection.note(frames.RETURN, segment.id, SPENT if segment.forked else REUSABLE)
            if segment.forked:
                self._imports.pop(segment.id, None)
        elif self._mapped.get(segment.id, False) is False:
            self._mapped.pop(segment.id, None)
        else:
            self._spares.append(segment)
        self.connection.link.flush()

    def on_offer(self, id: int, descriptors: int) -> None:
        link, mapped = self.connection.link, False
        file = link.files.popleft() if descriptors and link.files else None
        if file and id not in self._imports and len(self._imports) < 2 * MOST_SEGMENTS:
            with suppress(OSError, ValueError):
                self._imports[id], mapped = Segment(file, id, own=False), True
        link.packet(MAPPED, id, mapped)

    def on_mapped(self, id: int, mapped: bool) -> None:
        if self._mapped.get(id, True) is not None:
            raise ViolationError("mapped memory that was never offered")
        self._mapped[id] = mapped

    def on_loan(self, size: int, id: int, is_own: bool) -> memoryview:
        segment = self._end_loan(id) if is_own else self._idle_import(id)
        if size > len(segment.memory):
            raise ViolationError("sent a loan that is larger than its memory")
        if not is_own:
            self._borrowed.add(id)
        return Lease(self, segment, size).show()

    def on_return(self, id: int, how: int) -> None:
        segment = self._end_loan(id)
        if how == EXCUSED:
            self._lent[id], self._counted[id] = segment, 0
        else:
            self._mapped[id] = how == REUSABLE
            self.take_back(segment)

    def on_forget(self, id: int) -> None:
        del self._imports[self._idle_import(id).id]

    def close(self) -> None:
        """What is borrowed at either end stays as it is."""
        for held in (self._imports, self._mapped, self._lent, self._spares):
            held.clear()

    def _grow(self, capacity: int) -> Segment | None:
        connection, spares = self.connection, self._spares
        room = connection.settings.max_loan_bytes - self.lent_bytes - capacity
        while spares and (len(spares) > MOST_SPARES or sum(len(each.memory) for each in spares) > room):
            if self._mapped[spares[0].id] is None:
                break
            if self._mapped.pop(id := spares.pop(0).id):
                connection.note(frames.FORGET, id)
        if connection.terms.shares_memory and len(self._mapped) < MOST_SEGMENTS:
            with suppress(OSError, ValueError):
                self._last_id = id = (self._last_id + 2) % 2**32
                segment, self._mapped[id] = Segment(file := sealed_file(capacity), id, own=True), None
                # Now, so that the peer maps it while the user fills it.
                connection.link.packet(OFFER, id, 1, file)
                connection.link.flush()
                return segment
        return None

    def _end_loan(self, id: int) -> Segment:
        if id not in self._lent:
            raise ViolationError("gave back a loan that it did not have")
        del self._counted[id]
        return self._lent.pop(id)

    def _idle_import(self, id: int) -> Segment:
        if id not in self._imports or id in self._borrowed:
            raise ViolationError("named memory that it had not shared, or that had not been given back")
        return self._imports[id]
