"""Who reads the sockets: a thread that waits for something, or the progress thread while none does.

One lock guards all of a runtime's state. It is never held while user code runs, or while a thread sleeps.
"""

import itertools
import math
import select
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ._errors import RinglaneError

# The progress thread takes over when no other has polled for so many seconds.
LEASE = 0.01
# A thread that always has work still polls this often.
POLL_INTERVAL = 0.001
LONGEST_SLEEP = 3600


def now() -> float:
    """Seconds, on the clock of the wire format."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Progress:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.scratch = memoryview(bytearray(256 * 1024))
        self.epoll = select.epoll()
        self.stopped = False
        # Does one thing that any thread may do while it waits. It returns false if there is none.
        self.work: Callable[[], bool] = lambda: False
        self._changed = threading.Condition(self.lock)
        self._bell, self._ringer = socket.socketpair()
        self._watchers: dict[int, Callable[[int], object]] = {}
        self._soon: deque[Callable[[], object]] = deque()
        # The id of the thread that is polling, or 0. Others that wait follow it.
        self._poller = self._followers = 0
        self._visited_at = 0.0
        self._parked = False
        self._resume = threading.Event()
        self.watch(self._bell, lambda _: self._clear_bell())
        threading.Thread(target=self._stand_in, name="ringlane progress", daemon=True).start()

    @property
    def interrupted(self) -> bool:
        """Call for user code. Whether that is a signal handler or a finalizer, inside code that has the lock."""
        if not self.lock._is_owned():  # type: ignore[attr-defined]
            return False
        ours = (frame.f_globals.get("__package__") == __package__ for frame, _ in traceback.walk_stack(sys._getframe()))
        if sum(is_ours for is_ours, _ in itertools.groupby(ours)) > 1:
            return True
        # In Python 3.14, a KeyboardInterrupt at the edge of a `with` leaves its lock held.
        self.lock.release()
        return self.interrupted

    @property
    def entry(self) -> "threading.RLock":
        """The lock, for user code."""
        if self.interrupted:
            raise RinglaneError(
                "ERR_DEADLOCK", "a signal handler or a finalizer has interrupted ringlane; only close works"
            )
        return self.lock

    def watch(self, sock: socket.socket, on_ready: Callable[[int], object]) -> None:
        self._watchers[sock.fileno()] = on_ready
        self.epoll.register(sock, select.EPOLLIN)

    def unwatch(self, sock: socket.socket) -> None:
        del self._watchers[sock.fileno()]
        if not self.stopped:
            self.epoll.unregister(sock)

    def soon(self, action: Callable[[], object]) -> None:
        """Runs `action` under the lock. Unlike all else, it is safe in a finalizer or a signal handler."""
        if not self.stopped:
            self._soon.append(action)
            if self._poller:
                self._ring()

    def wake(self) -> None:
        """Call after changing what another thread may be waiting for, unless that was while polling."""
        if self._followers:
            self._changed.notify_all()
        if self._poller:
            self._ring()

    def wait(self, done: Callable[[], object], deadline: float, work: Callable[[], bool] | None = None) -> bool:
        """Returns whether it is `done` in time. `work` is for a thread that may do more than any other."""
        late = False
        while not (finished := bool(done())) and not late:
            worked = (work or self.work)()
            late = (moment := now()) >= deadline
            if late or (worked and moment - self._visited_at > POLL_INTERVAL):
                self._visit(0)
            elif not worked:
                self._visit(min(deadline - moment, LONGEST_SLEEP))
        if self._poller == threading.get_ident():
            # This is a signal handler, which may have taken in what the poll that it interrupted is waiting for.
            self._ring()
        return finished

    def catch_up(self) -> None:
        """Takes in what has arrived, and runs what is due."""
        self._visit(0)
        self._run_soon()

    def disown(self) -> None:
        """In the child of a fork, where no other thread exists, and the epoll set is still the parent's."""
        self.lock._at_fork_reinit()  # type: ignore[attr-defined]
        self._poller = self._followers = 0
        self.stopped = True
        self.close_files()

    def stop(self) -> None:
        self.stopped = True
        self._resume.set()
        self.wake()
        if not self._poller:
            self.close_files()

    def close_files(self) -> None:
        for file in (self.epoll, self._bell, self._ringer):
            file.close()

    def _ring(self) -> None:
        with suppress(OSError):
            self._ringer.send(b"\0", socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _clear_bell(self) -> None:
        # A poll in a signal handler may have done so.
        with suppress(BlockingIOError):
            self._bell.recv(4096, socket.MSG_DONTWAIT)

    def _visit(self, timeout: float) -> None:
        self._visited_at = math.inf
        try:
            # The poller is this thread itself if a signal handler has interrupted it.
            if not self.stopped and self._poller in (0, threading.get_ident()):
                self._poll(timeout)
            elif timeout > 0:
                self._followers += 1
                try:
                    self._changed.wait(timeout)
                finally:
                    self._followers -= 1
        finally:
            self._visited_at = now()
            if self._parked:
                self._parked = False
                self._resume.set()

    def _poll(self, timeout: float) -> None:
        outer, self._poller = self._poller, threading.get_ident()
        try:
            self.lock.release()
            events = self.epoll.poll(0 if self._soon else timeout, 64)
        finally:
            try:
                self.lock.acquire()
            finally:
                # Even if a KeyboardInterrupt follows that call.
                self._poller = outer
            if not outer:
                self.wake()
            if self.stopped and not outer:
                self.close_files()
        for fd, mask in () if self.stopped else events:
            if fd in self._watchers:
                self._watchers[fd](mask)
        self._run_soon()

    def _run_soon(self) -> None:
        while self._soon:
            self._soon.popleft()()

    def _stand_in(self) -> None:
        while True:
            with self.lock:
                while not (self.stopped or self._poller or self._followers) and now() - self._visited_at > LEASE:
                    # Work lets go of the lock, so another thread may have come meanwhile.
                    if not self.work():
                        self._poll(LONGEST_SLEEP)
                if self.stopped:
                    return
                # While another thread sleeps in a poll, there is nothing to look at until that returns.
                self._parked = parked = self._poller != 0
                self._resume.clear()
            if parked:
                self._resume.wait()
            time.sleep(LEASE)
