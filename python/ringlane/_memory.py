"""Loans. Nothing can empty an array over one, so its memory is used again only once the last view has gone."""

import ctypes
import fcntl
import mmap
import os
import resource
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ._errors import RinglaneError, invalid
from ._link import File

if TYPE_CHECKING:
    from ._loans import Loans

# Builds of Python for old systems, such as conda's, have neither these nor os.memfd_create.
F_ADD_SEALS, F_GET_SEALS, SEAL_SEAL, SEAL_SHRINK, SEAL_GROW = 1033, 1034, 1, 2, 4
MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
libc = ctypes.CDLL(None)
_mapped: weakref.WeakSet["Segment"] = weakref.WeakSet()


class Segment:
    """A mapped file, which is unmapped when nothing refers to it. `id` is its owner's choice."""

    def __init__(self, file: File, id: int, own: bool) -> None:
        # Each mapping holds a descriptor, and most of those are left to the process's other work.
        if len(_mapped) >= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
            raise OSError("there is no descriptor to spare")
        # A touch beyond the end of a file would be fatal.
        if not fcntl.fcntl(file.fd, F_GET_SEALS) & SEAL_SHRINK:
            raise OSError("it is not sealed")
        self.memory = mmap.mmap(file.fd, 0, mmap.MAP_PRIVATE if id & 1 else mmap.MAP_SHARED)
        self.id, self.own, self.array = id, own, ctypes.c_ubyte * len(self.memory)
        # An entry for each of its loans' memoryview objects, released or not. Some libraries keep only that object.
        self.pins: list[None] = []
        self.exporter: Callable[[], object] = lambda: None
        self.forked = False
        _mapped.add(self)

    def unpin(self) -> None:
        self.pins.pop()


def _pin_for_child() -> None:
    """The child of a fork has the same arrays, and nothing here can tell when it has done with them."""
    for segment in list(_mapped):
        if segment.pins or segment.exporter() is not None:
            segment.forked = True
            segment.pins.append(None)


os.register_at_fork(before=_pin_for_child)


def sealed_file(size: int) -> File:
    if (fd := libc.memfd_create(b"ringlane", MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0:
        raise OSError("there is no descriptor to spare")
    file = File(fd)
    os.ftruncate(fd, size)
    fcntl.fcntl(fd, F_ADD_SEALS, SEAL_SEAL | SEAL_SHRINK | SEAL_GROW)
    return file


class Lease:
    """One message in a segment. It ends once nothing shows its bytes, unless it is `queued` to be sent."""

    view: Callable[[], memoryview | None]
    exporter: Callable[[], object]

    def __init__(self, loans: "Loans", segment: Segment, size: int) -> None:
        self.loans, self.segment, self.size = loans, segment, size
        self.queued = self.over = False

    def __len__(self) -> int:
        return self.size

    @staticmethod
    def behind(view: memoryview) -> "Lease | None":
        """A part of a loan is ordinary data."""
        lease: Lease | None = getattr(view.obj, "ringlane_lease", None)
        return lease if lease is not None and lease.view() is view else None

    def show(self) -> memoryview:
        """Every view and array that is made from the result keeps its exporter alive, which is how they are found."""
        exporter: Any = self.segment.array.from_buffer(self.segment.memory)
        exporter.ringlane_lease = self
        view = memoryview(exporter).cast("B")[: self.size]
        self.view, self.exporter = weakref.ref(view), weakref.ref(exporter)
        self.segment.exporter = self.exporter
        self.segment.pins.append(None)
        weakref.finalize(view, self.segment.unpin)
        weakref.finalize(exporter, self.review_soon)
        return view

    def unqueue(self) -> None:
        self.queued = False
        self.review_soon()

    def review_soon(self) -> None:
        if not self.queued:
            self.loans.connection.progress.soon(self._review)

    def _review(self) -> None:
        if not (self.queued or self.over or self.exporter() is not None):
            self.over = True
            self.loans.take_back(self.segment)


Payload = bytes | memoryview | Lease


def payload_of(value: Any, name: str) -> Payload:
    """What to send for a user's value. A Lease holds no view, so it tells whether the user still does."""
    if type(value) is bytes:
        return value
    if value is None or isinstance(value, str):
        return (value or "").encode(errors="replace")
    with suppress(TypeError, ValueError):
        view = value if isinstance(value, memoryview) else memoryview(value)
        if (lease := Lease.behind(view)) is not None and not lease.queued:
            lease.queued = True
            return lease
        # An array of objects holds only their addresses.
        if view.format != "O":
            with suppress(TypeError, ValueError):
                return view.cast("B")
            return view.tobytes()
    if isinstance(value, memoryview):
        raise RinglaneError("ERR_INVALID_ARGUMENT", f"{name} is a loan that has been sent or released")
    raise invalid(name, value, "bytes, a str, None or any buffer, unless there is codec='json'")
