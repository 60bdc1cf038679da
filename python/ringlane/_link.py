"""Packets over one socket that never blocks."""

import array
import os
import select
import socket
import struct
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ._errors import ViolationError
from ._progress import Progress

DATA, BULK, FLUSH, GOODBYE, ACK, OFFER, MAPPED, HANGUP, BLOCKED = 1, 2, 3, 4, 5, 8, 9, 14, 15
PACKET_BYTES = 256 * 1024
HEADER = struct.Struct("<IBBBx")
MOST_DESCRIPTORS = 4
# Messages wait while there is so much that the socket has not taken.
BACKLOG_BYTES = 1 << 20
_CONTROL_BYTES = socket.CMSG_SPACE(4 * MOST_DESCRIPTORS)
# As plain numbers, since an enum's operators are slow.
_CLOEXEC, _NOSIGNAL = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_NOSIGNAL)


class File:
    """A descriptor, which is closed when nothing refers to it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        weakref.finalize(self, os.close, fd)


def receive(sock: socket.socket, into: memoryview, files: deque[File]) -> int:
    """Like `recv_into`. It adds any descriptors that come to `files`."""
    size, control, _, _ = sock.recvmsg_into([into], _CONTROL_BYTES, _CLOEXEC)
    for _, kind, numbers in control:
        files.extend(map(File, array.array("i", numbers) if kind == socket.SCM_RIGHTS else ()))
    return size


class Link:
    def __init__(self, progress: Progress, sock: socket.socket, on_ready: Callable[[int], None]) -> None:
        self.progress, self.socket, self._on_ready = progress, sock, on_ready
        self.files: deque[File] = deque(maxlen=MOST_DESCRIPTORS)
        # Those that the next packet will carry.
        self.frames = bytearray()
        self.unsent_bytes = 0
        self._unsent: deque[tuple[bytes | bytearray | memoryview, File | None]] = deque()
        self._unread = bytearray()
        self._full = False
        self._marks_heard = 0
        sock.setblocking(False)
        progress.watch(sock, on_ready)

    def read(self, on_packet: Callable[[int, int, int, int, bytearray], None]) -> bool:
        """Calls `on_packet(kind, length, slot, end, body)` for what has come. Returns false at the socket's end."""
        scratch, unread = self.progress.scratch, self._unread
        try:
            size = receive(self.socket, scratch, self.files)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        unread += scratch[:size]
        while len(unread) >= 8:
            length, kind, slot, end = HEADER.unpack_from(unread)
            stop = 8 + length if kind in (DATA, BULK) else 8
            if stop > 8 + PACKET_BYTES:
                raise ViolationError("sent a malformed packet")
            if stop > len(unread):
                break
            body = unread[8:stop]
            del unread[:stop]
            on_packet(kind, length, slot, end, body)
        return size > 0

    def packet(self, kind: int, number: int = 0, slot: int = 0, file: File | None = None) -> None:
        """Queues one that has no body."""
        self._seal()
        self._queue(HEADER.pack(number, kind, slot, 0), file)

    def acknowledge(self) -> None:
        self._marks_heard += 1
        self.packet(ACK, self._marks_heard % 2**32)

    def bulk(self, data: bytes) -> None:
        """Queues all of a large message at once, so one slot is enough."""
        self._seal()
        for at in range(0, len(data), PACKET_BYTES):
            part = memoryview(data)[at : at + PACKET_BYTES]
            self._queue(HEADER.pack(len(part), BULK, 0, at + len(part) == len(data)))
            self._queue(part)

    def flush(self) -> None:
        backed_up, unsent = self.unsent_bytes >= BACKLOG_BYTES, self._unsent
        self._seal()
        try:
            while unsent:
                data, file = unsent[0]
                control = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [file.fd]))] if file else ()
                sent = self.socket.sendmsg([data], control, _NOSIGNAL)
                self.unsent_bytes -= sent
                unsent.popleft()
                if sent < len(data):
                    unsent.appendleft((memoryview(data)[sent:], None))
        except BlockingIOError:
            pass
        except BaseException as error:
            self.sever()
            if not isinstance(error, OSError) or error.errno is None:
                raise
        if self._full != bool(unsent):
            self._full = bool(unsent)
            self.progress.epoll.modify(self.socket, select.EPOLLIN | select.EPOLLOUT * self._full)
        if backed_up and self.unsent_bytes < BACKLOG_BYTES:
            self.progress.soon(lambda: self._on_ready(select.EPOLLOUT))

    def sever(self) -> None:
        """Sends no more, since a KeyboardInterrupt in mid-write could repeat or drop a part.

        What the peer said last is still to be read, and then both ends find a loss.
        """
        self._unsent.clear()
        self.frames.clear()
        self.unsent_bytes = 0
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.progress.unwatch(self.socket)
        self.socket.close()
        self._full = False
        for held in (self._unsent, self._unread, self.files, self.frames):
            held.clear()

    def _seal(self) -> None:
        try:
            while self.frames:
                part = self.frames[:PACKET_BYTES]
                del self.frames[:PACKET_BYTES]
                self._queue(HEADER.pack(len(part), DATA, 0, 0) + part)
        except BaseException:
            self.sever()
            raise

    def _queue(self, data: bytes | bytearray | memoryview, file: File | None = None) -> None:
        self._unsent.append((data, file))
        self.unsent_bytes += len(data)
