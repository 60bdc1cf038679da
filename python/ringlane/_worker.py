"""The life of a process that Node's `runtime.spawn` has started. launch_worker.py calls `run`."""

import asyncio
import atexit
import ctypes
import importlib.util
import inspect
import json
import math
import mmap
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import _frames as frames
from ._channel import Channel
from ._connection import Terms
from ._errors import RinglaneError, describe, traceback_of
from ._memory import libc
from ._options import settings_of_parent
from ._peer import Peer
from ._runtime import Runtime

# The words of the dossier's header, and where its tickets begin.
TICKET_COUNT, BRIEFING_BYTES, DATA_BYTES, ARRIVED = range(4)
TICKETS_START = 131072
RUNNING = 1 << 31
SYS_FUTEX = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221}
# FUTEX_WAKE_OP, and its operation: or the word with 1 << 31.
WAKE_OP, SET_TOP_BIT = 5, (8 | 2) << 28 | 31 << 12


@dataclass(frozen=True)
class Worker:
    """What `setup` gets beside its runtime. `index` counts from 0, and a replacement keeps it."""

    parent: Peer
    data: Any
    index: int


class Tickets:
    """The words by which this process starts a call, or its parent takes that back. Only one of them can succeed."""

    def __init__(self, dossier: mmap.mmap, count: int) -> None:
        self._words = (ctypes.c_uint32 * count).from_buffer(dossier, TICKETS_START)
        self._futex = SYS_FUTEX[os.uname().machine]

    def claim(self, ticket: int) -> bool:
        words, index = self._words, ticket % len(self._words)
        if words[index] == ticket:
            # Python has no atomics, but the kernel does one on request. Should the word have just become a later
            # ticket's, that one is claimed early, and runs here in its turn.
            word = ctypes.byref(words, 4 * index)
            libc.syscall(self._futex, word, WAKE_OP, 0, None, word, SET_TOP_BIT)
        return bool(words[index] == ticket | RUNNING)

    def finish(self, ticket: int) -> None:
        """The parent leaves the word alone until it has the reply, or sees this."""
        self._words[ticket % len(self._words)] = 0


class Pulse(Channel):
    """Answers each of the parent's signals, once neither the serving thread nor the coroutines' is blocked."""

    def __init__(self, parent: Peer) -> None:
        super().__init__(parent._connection, frames.PULSE)
        self._dispatcher = parent._dispatcher

    def on_note(self, frame: int, tag: int, value: int) -> None:
        self._dispatcher.chores.append(self._pass_on)

    def _pass_on(self) -> None:
        if loop := self._dispatcher.loop:
            loop.call_soon_threadsafe(self._answer)
        else:
            self._answer()

    def _answer(self) -> None:
        with self.connection.progress.lock:
            self.note(frames.SIGNAL)
            self.connection.link.flush()


def run(sock: socket.socket, dossier: mmap.mmap, leave_last_words: Callable[[dict[str, Any]], None]) -> None:
    header = memoryview(dossier)[:64].cast("I")
    dossier.seek(start := TICKETS_START + 4 * header[TICKET_COUNT])
    briefing, data = (json.loads(dossier.read(header[part])) for part in (BRIEFING_BYTES, DATA_BYTES))
    if (start := start + -start % mmap.PAGESIZE) < len(dossier):
        dossier.madvise(mmap.MADV_REMOVE, start)
    header[ARRIVED] = 1
    runtime = Runtime(settings := settings_of_parent(briefing["settings"]))
    who = {"name": briefing["parent"].get("name"), "pid": briefing["parent"]["pid"], "uid": os.geteuid()}
    parent = runtime._adopt(
        sock, Terms("parent", True, settings.window, settings.window, settings.max_message_size, **who)
    )
    progress, incoming = runtime._progress, parent._incoming
    with progress.lock:
        incoming.tickets = Tickets(dossier, header[TICKET_COUNT])
        parent._connection.on_ended.append(runtime._refuse)
    _close_on_signals(runtime)
    try:
        _set_up(runtime, Path(briefing["source"]["path"]), Worker(parent, data, briefing["index"]), leave_last_words)
        with progress.lock:
            incoming.gate.limit = briefing["concurrency"]
            Pulse(parent).advance()
        with suppress(RinglaneError):
            runtime.serve_forever()
    finally:
        runtime.destroy()
        # No thread of the module's keeps it. Python waits for those before it calls what was registered with atexit.
        timer = threading.Timer(1, _exit_now)
        timer.daemon = True
        timer.start()
        atexit.register(timer.cancel)


def _close_on_signals(runtime: Runtime) -> None:
    """A signal for the whole group, from a terminal or from systemd, must leave the parent time to finish its calls."""

    def on_signal(*_: object) -> None:
        runtime._refuse()

    def restore() -> None:
        for number, handler in usual.items():
            if signal.getsignal(number) is on_signal:
                signal.signal(number, handler)
        unblock()

    usual = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    # The child of a fork ends by them as usual, even if one comes before it has run.
    block, unblock = (partial(signal.pthread_sigmask, how, usual) for how in (signal.SIG_BLOCK, signal.SIG_UNBLOCK))
    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore)


def _exit_now() -> None:
    atexit._run_exitfuncs()
    os._exit(0)


def _set_up(runtime: Runtime, path: Path, worker: Worker, leave_last_words: Callable[[dict[str, Any]], None]) -> None:
    dispatcher = runtime._dispatcher
    dispatcher.loading = True
    try:
        if inspect.iscoroutine(result := _load(path)(runtime, worker)):
            # On the handlers' event loop, so that they can use what it makes.
            future = asyncio.run_coroutine_threadsafe(result, dispatcher.event_loop())
            future.add_done_callback(lambda _: dispatcher.progress.soon(lambda: None))
            with dispatcher.progress.lock:
                dispatcher.wait(future.done, math.inf)
            future.result()
    except BaseException as error:
        if isinstance(error, SystemExit) and not isinstance(error.code, str):
            raise
        trace = traceback_of(error)
        leave_last_words({"thrown": describe(error), "stack": trace, "frames": f"\n{trace}"})
        sys.exit(1)
    dispatcher.loading = False


def _load(path: Path) -> Callable[[Runtime, Worker], object]:
    """As a module of its own name, beside its neighbours, so that `if __name__ == '__main__'` does not run."""
    name = "__worker__" if path.stem in sys.modules or path.stem in sys.stdlib_module_names else path.stem
    sys.argv[0] = str(path)
    sys.path.insert(0, str(path.parent))
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    setup: Callable[[Runtime, Worker], object] | None = getattr(module, "setup", None)
    if not callable(setup):
        raise RinglaneError("ERR_NO_HANDLER", "it has no function setup(runtime, worker)")
    return setup
