"""A listening socket, and its peers until they are accepted."""

import os
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress

from ._dispatcher import Dispatcher
from ._errors import RinglaneError
from ._outgoing import deadline_of
from ._peer import Peer
from ._sockets import Address, bind, format_address

# Each has a thread. Past this many, the oldest gives way once it has had a second, and the rest wait in the kernel.
MOST_HANDSHAKES = 128


class Listener:
    """Its peers are served whether or not they are accepted."""

    def __init__(self, address: Address, dispatcher: Dispatcher, admit: Callable[[socket.socket, int], Peer]) -> None:
        self._dispatcher, self._admit, self._socket = dispatcher, admit, bind(address)
        self.address = format_address(self._socket.getsockname())
        self._file = (address, os.lstat(address)) if isinstance(address, str) and address[0] != "\0" else None
        self._greeting: dict[socket.socket, float] = {}
        self._peers: OrderedDict[Peer, None] = OrderedDict()
        self._closed = False
        threading.Thread(target=self._take_arrivals, name="ringlane listener", daemon=True).start()

    def accept(self, timeout: float | None = None) -> Peer:
        with self._dispatcher.progress.lock:
            if not self._dispatcher.wait(lambda: self._peers or self._closed, deadline_of(timeout)):
                raise RinglaneError("ERR_TIMEOUT", f"no peer came within {timeout} s")
            if not self._peers:
                raise RinglaneError("ERR_CLOSED", "the listener is closed")
            return self._peers.popitem(last=False)[0]

    def __iter__(self) -> Iterator[Peer]:
        while True:
            with self._dispatcher.progress.lock:
                self._dispatcher.wait(lambda: self._peers or self._closed, deadline_of(None))
                if not self._peers:
                    return
                peer = self.accept()
            yield peer

    def close(self) -> None:
        """Its peers stay open."""
        with self._dispatcher.progress.lock:
            if self._closed:
                return
            self._closed = True
            # A successor may have taken the name meanwhile.
            with suppress(OSError):
                if self._file and os.path.samestat(os.lstat(self._file[0]), self._file[1]):
                    os.unlink(self._file[0])
            for sock in (self._socket, *self._greeting):
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
            self._socket.close()
            self._dispatcher.progress.wake()

    def _take_arrivals(self) -> None:
        while not self._closed:
            try:
                if len(crowd := list(self._greeting.items())) >= MOST_HANDSHAKES:
                    if time.monotonic() - crowd[0][1] > 1:
                        crowd[0][0].shutdown(socket.SHUT_RDWR)
                    time.sleep(0.001)
                    continue
                sock = self._socket.accept()[0]
                threading.Thread(target=self._greet, args=(sock,), name="ringlane handshake", daemon=True).start()
            except (OSError, RuntimeError):
                # It may be short of descriptors or threads.
                time.sleep(0.01)

    def _greet(self, sock: socket.socket) -> None:
        self._greeting[sock] = time.monotonic()
        progress = self._dispatcher.progress
        try:
            peer = self._admit(sock, len(self._peers))
        except (RinglaneError, OSError):
            return
        finally:
            del self._greeting[sock]

        def forget() -> None:
            if not peer._inbox.unread:
                self._peers.pop(peer, None)

        with progress.lock:
            self._peers[peer] = None
            peer._connection.on_ended.append(forget)
            if peer._connection.ended:
                forget()
            progress.wake()
