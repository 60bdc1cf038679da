"""Handlers, and the listeners and peers that they serve."""

import atexit
import inspect
import math
import os
import secrets
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar, overload

from ._codec import Codec, Coder
from ._connection import Connection, Terms
from ._dispatcher import Dispatcher, Handler
from ._errors import RinglaneError, invalid
from ._handshake import Handshake
from ._invocation import Context
from ._listener import Listener
from ._options import Settings, resolve_options
from ._outgoing import deadline_of
from ._peer import Peer, refuse_member
from ._progress import Progress, now
from ._sockets import dial, format_address, parse_address

Function = TypeVar("Function", bound=Callable[[Any, Context], object])
_open: set["Runtime"] = set()


class Runtime:
    """Its options are Node's, in snake case and in seconds: see docs/python.md. Any thread may use it."""

    def __init__(self, settings: Settings | None = None, /, **options: object) -> None:
        if not isinstance(settings, Settings | None):
            raise invalid("options", settings, "given by name")
        self._settings = settings or resolve_options(options)
        self._id = secrets.token_hex(12)
        self._progress = Progress()
        self._dispatcher = Dispatcher(self._progress)
        self._listeners: list[Listener] = []
        self._peers: set[Peer] = set()
        self._refusal: RinglaneError | None = None
        self._serving = False
        _open.add(self)

    if not TYPE_CHECKING:
        __getattr__ = refuse_member

    @overload
    def handle(
        self, method: str, *, borrow: bool = ..., codec: Codec = ..., concurrency: int | None = ...
    ) -> Callable[[Function], Function]: ...
    @overload
    def handle(
        self, method: str, function: Function, *, borrow: bool = ..., codec: Codec = ..., concurrency: int | None = ...
    ) -> Function: ...
    def handle(
        self,
        method: str,
        function: Any = None,
        *,
        borrow: bool = False,
        codec: Codec = None,
        concurrency: int | None = None,
    ) -> Any:
        """Answers every peer's calls of `method` with `function(data, context)`. Without one, it is a decorator."""
        coder = Coder(method, borrow, codec)
        if concurrency is not None and not (isinstance(concurrency, int) and concurrency > 0):
            raise invalid("concurrency", concurrency, "an int above 0")

        def add(function: Function) -> Function:
            if not callable(function):
                raise invalid("handler", function, "a function of data and context")
            is_async = any(map(_is_async, (function, type(function).__call__)))
            handler = Handler(function, coder, concurrency, is_async)
            if self._dispatcher.handlers.setdefault(method, handler) is not handler:
                raise RinglaneError("ERR_INVALID_ARGUMENT", f"'{method}' already has a handler")
            return function

        return add if function is None else add(function)

    def listen(self, address: str | os.PathLike[str] = "127.0.0.1:0") -> Listener:
        """Takes a Unix socket's path, or a loopback address. Port 0 takes a free one."""
        place = parse_address(address)
        self._check_network()
        try:
            listener = Listener(place, self._dispatcher, self._admit)
        except (OSError, UnicodeError, RinglaneError) as error:
            raise RinglaneError("ERR_LISTEN", f"cannot listen on {format_address(place)}: {error}") from None
        self._listeners = [*(each for each in self._listeners if not each._closed), listener]
        return listener

    def connect(self, address: str | os.PathLike[str], *, retry: bool = False, timeout: float | None = None) -> Peer:
        """With `retry`, it backs off and tries again until `timeout`. A wrong secret or version is not tried again."""
        place, deadline, pause = parse_address(address), deadline_of(timeout), 0.01
        while True:
            self._check_network()
            try:
                end = min(deadline, now() + self._settings.connect_timeout)
                return self._shake_hands(Handshake(dial(place, max(end - now(), 0.001)), self._settings, True, end))
            except (OSError, UnicodeError, RinglaneError) as error:
                code = error.code if isinstance(error, RinglaneError) else "ERR_CONNECT"
                if not (retry and code == "ERR_CONNECT" and now() + pause < deadline):
                    raise RinglaneError(code, f"cannot connect to {format_address(place)}: {error}") from None
            time.sleep(pause)
            pause = min(2 * pause, 1)

    def serve_forever(self) -> None:
        """Runs handlers on this thread, until the runtime is closed."""
        dispatcher = self._dispatcher
        with self._progress.lock:
            if self._serving or dispatcher.in_handler or dispatcher.loading:
                raise RinglaneError("ERR_INVALID_ARGUMENT", "it is served already, or will be once setup has returned")
            self._serving = True
            try:
                self._progress.wait(lambda: not dispatcher.thread, math.inf)
                dispatcher.thread = threading.get_ident()
                dispatcher.wait(lambda: self._refusal, math.inf)
            finally:
                self._serving, dispatcher.thread = False, 0
        self.close()

    def close(self) -> None:
        """Closes every listener and peer, and raises if one of those did.

        In a handler, or in a signal handler that has interrupted ringlane, it only begins that.
        """
        self._refuse()
        if self._dispatcher.in_handler or self._progress.interrupted:
            return
        with self._progress.lock:
            peers, failures = list(self._peers), []
            self._begin_close()
        deadline = now() + self._settings.close_timeout
        for peer in peers:
            try:
                peer._close(deadline)
            except RinglaneError as error:
                failures.append(error)
        self.destroy()
        if failures:
            raise failures[0]

    def destroy(self) -> None:
        """Drops everything now. What is pending raises ERR_CLOSED."""
        with self._progress.lock:
            self._refusal = self._refusal or RinglaneError("ERR_CLOSED", "the runtime was destroyed")
            if self not in _open:
                return
            _open.remove(self)
            for listener in self._listeners:
                listener.close()
            for peer in list(self._peers):
                peer._connection.fail("ERR_CLOSED", "the runtime was destroyed")
            self._dispatcher.stop()
            self._progress.stop()

    def __enter__(self) -> "Runtime":
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        with suppress(RinglaneError) if raised else nullcontext():
            self.close()

    def _refuse(self) -> None:
        """Begins a close. This is safe in a signal handler."""
        self._refusal = self._refusal or RinglaneError("ERR_CLOSED", "the runtime is closed")
        self._progress.soon(self._begin_close)

    def _begin_close(self) -> None:
        for listener in self._listeners:
            listener.close()
        for peer in list(self._peers):
            peer._connection.begin_close()

    def _check_network(self) -> None:
        if self._refusal:
            raise self._refusal.copy()
        if self._settings.tls:
            fix = "leave out RINGLANE_TLS_CA and its like, or pass tls=False, to go by users or a secret"
            raise RinglaneError("ERR_UNSUPPORTED", f"TLS is asked for, and Python has none; {fix}")

    def _admit(self, sock: socket.socket, unaccepted: Callable[[], int]) -> Peer:
        def refusal() -> str:
            most = self._settings.max_peers
            return f"the runtime has {most} peers (max_peers)" if max(len(self._peers), unaccepted()) >= most else ""

        return self._shake_hands(
            Handshake(sock, self._settings, False, now() + self._settings.connect_timeout), refusal
        )

    def _shake_hands(self, handshake: Handshake, refusal: Callable[[], str] = str) -> Peer:
        try:
            terms = handshake.run(self._id, refusal)
            return self._adopt(handshake.socket, terms)
        except BaseException:
            handshake.socket.close()
            raise

    def _adopt(self, sock: socket.socket, terms: Terms) -> Peer:
        with self._progress.lock:
            if self._refusal:
                raise self._refusal.copy()
            peer = Peer(Connection(self._progress, sock, self._settings, terms), self._dispatcher)
            self._peers.add(peer)
            peer._connection.on_ended.append(lambda: self._peers.discard(peer))
            return peer

    def _disown(self) -> None:
        """In the child of a fork. Its copies of the sockets would hide the parent's death, and it must not use them."""
        self._refusal = RinglaneError("ERR_CLOSED", "the runtime belongs to the process that this one was forked from")
        self._progress.disown()
        for listener in self._listeners:
            listener._closed = True
            listener._socket.close()
        for peer in list(self._peers):
            peer._connection.fail("ERR_CLOSED", self._refusal.message)


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _close_at_exit() -> None:
    for runtime in list(_open):
        try:
            # After an uncaught exception, peers must not take what they have had for all that there was.
            (runtime.destroy if hasattr(sys, "last_value") else runtime.close)()
        except RinglaneError as error:
            warnings.warn(f"ringlane: data may have been lost at exit: {error}", RuntimeWarning, stacklevel=1)


def _disown_after_fork() -> None:
    while _open:
        _open.pop()._disown()


atexit.register(_close_at_exit)
os.register_at_fork(after_in_child=_disown_after_fork)
