"""A runtime's handlers, and whose turn it is to run one.

Functions and generators run one at a time, on the serving thread. Coroutines run on an event loop in another.
"""

import asyncio
import contextvars
import itertools
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._codec import Coder
from ._errors import RinglaneError
from ._progress import Progress, now

if TYPE_CHECKING:
    from ._invocation import Invocation

# How many handlers may be on the stack, each waiting for a call of its own.
MOST_DEPTH = 40
# After so many seconds, a wait that keeps a nested call from starting is taken to be waiting for that.
DEADLOCK_SECONDS = 1


@dataclass
class Handler:
    function: Callable[[Any, Any], object]
    coder: Coder
    concurrency: int | None
    # Calling such a function runs none of its code, so any thread may do that.
    is_async: bool
    scope: contextvars.Context = field(default_factory=contextvars.copy_context)


@dataclass(eq=False)
class Lane:
    """Calls that wait for their turn in order, and how many of their kind may run at once."""

    limit: float
    running: int = 0
    waiting: OrderedDict["Invocation", None] = field(default_factory=OrderedDict)


class Dispatcher:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.handlers: dict[str, Handler] = {}
        self.running: set[Invocation] = set()
        # Whether a worker's `setup` is running, for which its parent may be waiting as for a handler.
        self.loading = False
        self.serials = itertools.count(1)
        # The id of the thread that is in `serve_forever` or in a handler. While it is 0, any thread that waits serves.
        self.thread = 0
        # For the serving thread, when it is in no handler.
        self.chores: deque[Callable[[], object]] = deque()
        self.loop: asyncio.AbstractEventLoop | None = None
        self._loop_thread: int | None = None
        self._lanes: OrderedDict[Lane, None] = OrderedDict()
        # For each handler on the stack, the serial before which no call can have been caused by it.
        self._floors: list[int] = []
        # How many of those are generators.
        self._stepping = 0
        progress.work = self._start_coroutine

    @property
    def in_handler(self) -> bool:
        return threading.get_ident() in (self.thread, self._loop_thread)

    def enqueue(self, lane: Lane, invocation: "Invocation") -> None:
        lane.waiting[invocation] = None
        self._lanes[lane] = None

    def wait(self, done: Callable[[], object], deadline: float) -> bool:
        """Like `Progress.wait`, and it runs handlers meanwhile if this thread may."""
        on_loop = threading.get_ident() == self._loop_thread
        if not on_loop and len(self._floors) < MOST_DEPTH:
            return self.progress.wait(done, deadline, self._work)
        held_up: set[Invocation] = set()
        while not self.progress.wait(done, min(deadline, now() + DEADLOCK_SECONDS)):
            if now() >= deadline:
                return False
            before, held_up = held_up, self._held_up(on_loop)
            for invocation in before & held_up:
                if on_loop:
                    problem = "a nested call cannot start while a coroutine blocks the event loop; use call_async"
                    raise RinglaneError("ERR_DEADLOCK", problem)
                invocation.refusal = ("ERR_OVERLOADED", f"{MOST_DEPTH} nested handlers are waiting for calls")
                del invocation.lane.waiting[invocation]
                invocation.run()
        return True

    def event_loop(self) -> asyncio.AbstractEventLoop:
        with self.progress.lock:
            if not self.loop:
                self.loop = loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_run_loop, args=(loop,), name="ringlane coroutines", daemon=True)
                thread.start()
                self._loop_thread = thread.ident
            return self.loop

    def stop(self) -> None:
        self._lanes.clear()
        if self.loop:
            self.loop.call_soon_threadsafe(self.loop.stop)

    def _held_up(self, on_loop: bool) -> set["Invocation"]:
        if on_loop:
            return {each for each in self.running if each.nested and each.awaits_loop}
        serving = self.thread == threading.get_ident()
        return {
            each for lane in self._lanes for each in lane.waiting if serving and self._may_nest(each)
        } - self.running

    def _may_nest(self, invocation: "Invocation") -> bool:
        return invocation.nested and invocation.serial > self._floors[-1]

    def _work(self) -> bool:
        owner, me = self.thread, threading.get_ident()
        if not (self._lanes or self.chores) or owner not in (0, me):
            return self._start_coroutine()
        if self.chores and not self._floors:
            self.chores.popleft()()
            return True
        if not (invocation := self._next(self._next_inside_handler if self._floors else _oldest)):
            return bool(self._floors) and self._start_coroutine()
        self.thread = me
        self._floors.append(next(self.serials))
        self._stepping += (is_step := invocation.started)
        try:
            invocation.run()
        finally:
            self._stepping -= is_step
            self._floors.pop()
            self.thread = owner
            if not owner:
                self.progress.wake()
        return True

    def _start_coroutine(self) -> bool:
        if invocation := self._lanes and self._next(_oldest_if_async):
            invocation.run()
        return bool(invocation)

    def _next_inside_handler(self, lane: Lane) -> "Invocation | None":
        """Only what the handler may be waiting for starts. Other generators go on too, but do not pile up."""
        if (oldest := _oldest(lane)).started and not self._stepping:
            return oldest
        newest_first = reversed(lane.waiting)
        recent = itertools.takewhile(lambda each: each.started or each.serial > self._floors[-1], newest_first)
        return next(filter(self._may_nest, recent), None)

    def _next(self, choose: Callable[[Lane], "Invocation | None"]) -> "Invocation | None":
        """Lanes take turns."""
        for lane in list(self._lanes):
            if not lane.waiting:
                del self._lanes[lane]
            elif lane.running < lane.limit and (invocation := choose(lane)) and invocation.has_room:
                del lane.waiting[invocation]
                self._lanes.move_to_end(lane)
                return invocation
        return None


def _oldest(lane: Lane) -> "Invocation":
    return next(iter(lane.waiting))


def _oldest_if_async(lane: Lane) -> "Invocation | None":
    return oldest if (oldest := _oldest(lane)).is_async else None


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    loop.run_forever()
    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.cancel()
    loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
    loop.close()
