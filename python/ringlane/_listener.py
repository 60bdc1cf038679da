"""A listening socket, and its peers until they are accepted."""

import logging
import os
import socket
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from ._dispatcher import Dispatcher
from ._errors import RinglaneError
from ._outgoing import deadline_of
from ._peer import Peer
from ._sockets import Address, bind, format_address

# Each has a thread. Past this many, the oldest gives way once it has had a second, and the rest wait in the kernel.
MOST_HANDSHAKES = 128
# A server that has handlers and never accepts keeps no more of the peers that have gone and left messages.
MOST_GONE, MOST_GONE_BYTES = 128, 16 << 20


class Listener:
    """Its peers are served whether or not they are accepted."""

    def __init__(
        self, address: Address, dispatcher: Dispatcher, admit: Callable[[socket.socket, Callable[[], int]], Peer]
    ) -> None:
        self._dispatcher, self._admit, self._socket = dispatcher, admit, bind(address)
        self.address = format_address(self._socket.getsockname())
        self._file = (address, os.lstat(address)) if isinstance(address, str) and address[0] != "\0" else None
        self._greeting: dict[socket.socket, float] = {}
        self._peers: OrderedDict[Peer, None] = OrderedDict()
        self._gone: deque[Peer] = deque()
        self._closed = self._accepts = False
        threading.Thread(target=self._take_arrivals, name="ringlane listener", daemon=True).start()

    def accept(self, timeout: float | None = None) -> Peer:
        with self._dispatcher.progress.entry:
            self._accepts = True
            if not self._dispatcher.wait(lambda: self._gone or self._peers or self._closed, deadline_of(timeout)):
                raise RinglaneError("ERR_TIMEOUT", f"no peer came within {timeout} s")
            if not (self._gone or self._peers):
                raise RinglaneError("ERR_CLOSED", "the listener is closed")
            return self._gone.popleft() if self._gone else self._peers.popitem(last=False)[0]

    def __iter__(self) -> Iterator[Peer]:
        try:
            while True:
                yield self.accept()
        except RinglaneError:
            if not self._closed:
                raise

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
            peer = self._admit(sock, self._peers.__len__)
        except (RinglaneError, OSError):
            return
        finally:
            del self._greeting[sock]
        with progress.lock:
            self._peers[peer] = None
            peer._connection.on_ended.append(lambda: self._on_gone(peer))
            if peer._connection.ended:
                self._on_gone(peer)
            progress.wake()

    def _on_gone(self, peer: Peer) -> None:
        if peer._inbox.unread and (self._accepts or not self._dispatcher.handlers):
            return
        self._peers.pop(peer, None)
        if peer._inbox.unread:
            self._gone.append(peer)
        while len(self._gone) > MOST_GONE or sum(each._inbox.charged for each in self._gone) > MOST_GONE_BYTES:
            self._gone.popleft()
            logging.getLogger("ringlane").warning("dropped the messages of a peer that %s never accepted", self.address)
